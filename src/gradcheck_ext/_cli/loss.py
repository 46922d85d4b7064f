"""The loss that the command line names."""

import ctypes
import os
import re
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from .._problem import native

_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")


class Loss:
    """It travels to a worker as its name, and is loaded there again."""

    def __init__(self, text: str, dtype: str) -> None:
        source, _, name = text.rpartition(":")
        if not source or not name:
            raise ValueError(
                f"the loss is {text!r}; write model.py:function, module:function or "
                "library.so:symbol"
            )
        self._where = (source, name, os.getcwd(), dtype)
        self.function = _load(*self._where)

    def __call__(self, x: Any) -> Any:
        return self.function(x)

    def __getstate__(self) -> tuple[str, ...]:
        return self._where

    def __setstate__(self, where: tuple[str, ...]) -> None:
        self.function = _load(*where)


def _load(source: str, name: str, folder: str, dtype: str) -> Callable[..., Any]:
    file, is_library = Path(folder, source), _LIBRARY.search(source)
    if (is_library or source.endswith(".py")) and not file.is_file():
        raise FileNotFoundError(f"{source}: No such file")
    if is_library and dtype not in ("float64", "float32"):
        raise TypeError(f"{source}:{name} reads float64 or float32, but --params holds {dtype}")
    if is_library:
        owner: Any = ctypes.CDLL(str(file))
    else:
        owner = _run(file) if source.endswith(".py") else _import(source, folder)
    try:
        function = reduce(getattr, name.split("."), owner)
    except AttributeError:
        hint = '; in C++, declare it extern "C"' if is_library else ""
        raise ValueError(f"{source} has no function named {name!r}{hint}") from None
    if not callable(function):
        raise TypeError(f"{name} in {source} is a {type(function).__name__}, not a function")
    return native(function, dtype=dtype) if is_library else function


def _run(file: Path) -> ModuleType:
    """As `python model.py` would, except that it is not __main__."""
    _search_in(str(file.parent))
    name = file.stem
    if name in sys.modules:  # such as random.py, or the last check's model.py on a worker
        name = f"_gradcheck_ext_{name}"
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import(name: str, folder: str) -> ModuleType:
    _search_in(folder)
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # of something that the module itself imports
        raise ValueError(f"there is no module named {name!r}; a file's name ends in .py") from None


def _search_in(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)


def blame(error: BaseException) -> str | None:
    """The place in the user's code where the error arose, if it did."""
    ours = {"gradcheck_ext", "numpy", "distributed", *sys.stdlib_module_names}
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ours:
            return f"{os.path.basename(frame.f_code.co_filename)}, line {line}"
    return None
