"""The loss that the command line names."""

import ctypes
import inspect
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .._problem import native

_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")

_loading = threading.Lock()  # each thread of a worker loads the loss
_searched: dict[str, set[str]] = {}  # the last loss's folder, and the modules from before it


class Loss:
    """It travels to a worker as its name and its data, and is loaded there again.

    It is called as `function(x, *args)`.
    """

    def __init__(self, text: str, dtype: str, data: Any) -> None:
        source, _, name = text.rpartition(":")
        if not source or not name:
            raise ValueError(
                f"the loss is {text!r}; write model.py:function, module:function or "
                "library.so:symbol"
            )
        self.__setstate__((source, name, os.getcwd(), dtype, data))
        _refuse_other_arguments(self.function, self.args, text)

    def __call__(self, x: Any) -> Any:
        return self.function(x, *self.args)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._state = state
        source, name, folder, dtype, data = state
        with _loading:
            self.function = _load(source, name, folder, dtype)
        self.args = () if data is None else (data,)
        if _LIBRARY.search(source):
            if not (data is None or isinstance(data, np.ndarray)):
                raise TypeError(
                    f"{source}:{name} takes one pointer to data; give --data one .npy file"
                )
            pointed = None if data is None else np.ascontiguousarray(data)
            self.function, self.args = native(self.function, pointed, dtype=dtype), ()


def _refuse_other_arguments(function: Callable[..., Any], args: tuple[Any, ...], text: str) -> None:
    if not inspect.isfunction(function):
        return
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind(None, *args)
    except TypeError:
        given = "the parameters and --data" if args else "the parameters alone"
        raise TypeError(
            f"{text} takes {signature}, but is called with {given}; --data is its second argument"
        ) from None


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
        function: Callable[..., Any] = reduce(getattr, name.split("."), owner)
    except AttributeError:
        hint = '; in C++, declare it extern "C"' if is_library else ""
        raise ValueError(f"{source} has no function named {name!r}{hint}") from None
    if not callable(function):
        raise TypeError(f"{name} in {source} is a {type(function).__name__}, not a function")
    return function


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
    """A worker outlives a job, and the next job's folder may hold modules of the same names."""
    for last in _searched.keys() - {folder}:
        _forget(last, _searched.pop(last))
    _searched.setdefault(folder, set(sys.modules))
    if sys.path[:1] != [folder]:
        sys.path.insert(0, folder)


def _forget(folder: str, older: set[str]) -> None:
    if folder in sys.path:
        sys.path.remove(folder)
    packages = {name: name.partition(".")[0] for name in sys.modules.keys() - older}
    own = {
        package
        for name, package in packages.items()
        if str(inspect.getattr_static(sys.modules[name], "__file__", "")).startswith(
            os.path.join(folder, package)
        )
    }
    for name, package in packages.items():
        if package in own:
            del sys.modules[name]


def blame(error: BaseException) -> str | None:
    """The place in the user's code where the error arose, if it did."""
    ours = {"gradcheck_ext", "numpy", "distributed", *sys.stdlib_module_names}
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ours:
            return f"{os.path.basename(frame.f_code.co_filename)}, line {line}"
    return None
