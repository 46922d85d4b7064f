"""A script that shows one op's failure, beside a safetensors file of its inputs."""

import ast
import keyword
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from .calls import Options, RecordedCall


class Code(str):
    """An expression, among values that are written as literals."""


class Script:
    """Whatever comes from the user is written as a literal, or is a Python name."""

    def __init__(self, call: RecordedCall, imports: Sequence[str]) -> None:
        self._call, self._imports, self._missing = call, list(imports), list[str]()
        self.body: list[str] = []

    def imported(self, definition: Any) -> str:
        """The expression for a class or function."""
        name = getattr(definition, "__qualname__", type(definition).__name__)
        is_global = hasattr(definition, "__qualname__") and all(map(_is_name, name.split(".")))
        is_found = is_global and self.import_module_of(definition)
        return f"module.{name}" if is_found else self._placeholder(name)

    def import_module_of(self, definition: Any) -> bool:
        module = sys.modules.get(definition.__module__)
        if module is None or not (file := getattr(module, "__file__", None)):
            return False
        path = Path(file).resolve()
        dotted = module.__spec__.name if module.__spec__ else path.stem
        root = path.parents[dotted.count(".") + (path.stem == "__init__")]
        self._imports += ["", f"sys.path.insert(0, {str(root)!r})"]
        tree = ast.parse(path.read_bytes())
        if module.__name__ == "__main__" and not any(map(_is_guard, tree.body)):
            self._imports += [
                "",
                "# The script's definitions alone, since to import it would run it.",
            ]
            self._imports += [ast.unparse(one) for one in tree.body if _is_definition(one)]
            self._imports.append("module = sys.modules[__name__]")
            return True
        self._imports.append(f"module = import_module({dotted!r})")
        return True

    def arguments(self, expressions: Mapping[str, str]) -> str:
        """Binds each array to a name, and returns what goes between the parentheses."""
        names = {name: Code(f"x[{name!r}]") for name in expressions}
        self.body += ["x = {", *(f"    {k!r}: {one}," for k, one in expressions.items()), "}"]
        args, kwargs = self._call.template.fill(names)
        return ", ".join(
            [*map(self._literal, args), *([f"**{self._literal(kwargs)}"] * bool(kwargs))]
        )

    def _literal(self, value: Any) -> str:
        if isinstance(value, Code):
            return value
        if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
            return repr(value if type(value).__name__ == "dtype" else str(value))
        if isinstance(value, np.generic):
            return self._literal(value.item())
        if isinstance(value, slice):
            return f"slice{self._literal((value.start, value.stop, value.step))}"
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        if value is None or type(value) in (bool, int, complex, str, bytes):
            return repr(value)
        if isinstance(value, list | tuple):
            items = ", ".join(map(self._literal, value))
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if isinstance(value, dict):
            pairs = (f"{self._literal(key)}: {self._literal(one)}" for key, one in value.items())
            return f"{{{', '.join(pairs)}}}"
        return self._placeholder(type(value).__name__)

    def _placeholder(self, what: str) -> str:
        self._missing.append(what)
        return "(...)"

    def write(self, folder: str, options: Options, save: Callable[[Path], None]) -> str:
        """Under a name that no file has yet. `body` has defined `step`."""
        if not find_spec("safetensors"):
            raise ImportError("saving an op's inputs needs safetensors: pip install safetensors")
        Path(folder).mkdir(parents=True, exist_ok=True)
        stem = "check_" + re.sub(r"\W+", "_", self._call.origin.name, flags=re.ASCII).strip("_")
        paths = (Path(folder, f"{stem}_{number}.py") for number in count(1))
        path = next(p for p in paths if not (p.exists() or p.with_suffix(".safetensors").exists()))
        save(path.with_suffix(".safetensors"))
        plain = {
            k: one
            for k, one in options.items()
            if k != "progress" and type(one) in (bool, int, float)
        }
        keywords = "".join(f", {key}={one!r}" for key, one in plain.items())
        lines = [
            "import sys",
            "from importlib import import_module",
            "from pathlib import Path",
            "",
            "import gradcheck_ext as gx",
            *self._imports,
            "",
            *(
                f"# Fill in the ... that stands for {one!r}, which could not be saved."
                for one in self._missing
            ),
            'saved = load_file(Path(__file__).with_suffix(".safetensors"))',
            *self.body,
            "",
            f"report = gx.check_ops(step{keywords})",
            "print(report)",
            "sys.exit(not report)",
        ]
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return str(path)


def _is_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


def _is_definition(statement: ast.stmt) -> bool:
    match statement:
        case ast.ImportFrom(module="__future__"):
            return False
        case ast.Import() | ast.ImportFrom() | ast.FunctionDef() | ast.ClassDef():
            return True
        case ast.Expr(ast.Call(ast.Attribute(attr=method))):
            return method.startswith(("defvjp", "defjvp", "register_autograd", "register_fake"))
        case ast.Assign(value=value):
            return not any(isinstance(one, ast.Name | ast.Call) for one in ast.walk(value))
    return False


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
