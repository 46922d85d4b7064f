"""Stops a wide call before it runs code that is not fit for it.

Native code that checks no types may copy `x.nbytes` into a buffer that was made for the real type.
Code that reads the epsilon of a half-precision type is another function in a wider one.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FrameType
from typing import Any

from ..._core import Undo
from ..._problem.references import is_library, package_of

# The names by which Python code gets at an array's address.
_ADDRESSES = frozenset(
    {"ctypes", "data_ptr", "from_buffer", "__array_interface__", "__cuda_array_interface__"}
)
_EPSILONS = frozenset({"eps", "tiny", "smallest_normal", "resolution"})  # of finfo
_UNTYPED = {"ctypes", "_ctypes", "cffi", "_cffi_backend"}


class _Unfit(BaseException):
    """No handler in the user's code catches it."""


def _checks_types(module: str | None) -> bool:
    return is_library(module) and package_of(module) not in _UNTYPED


def _may_ignore_types(function: object, typed_arrays: bool) -> bool:
    if not isinstance(function, BuiltinFunctionType):
        return package_of(type(function).__module__) in _UNTYPED
    package = package_of(function.__module__ or type(function.__self__).__module__)
    return package in _UNTYPED or not (typed_arrays or is_library(package))


def _names_raw_memory(frame: FrameType) -> bool:
    """A profiler is not told of foreign calls, so they are known by what the code refers to."""
    names = frame.f_code.co_names
    values = (*frame.f_locals.values(), *map(frame.f_globals.get, names))
    packages = {package_of(type(value).__module__) for value in values}
    return not (_ADDRESSES.isdisjoint(names) and _UNTYPED.isdisjoint(packages))


def _watch(typed_arrays: bool, is_half: bool, frame: FrameType, event: str, called: object) -> None:
    if event not in ("call", "c_call"):
        return
    if _checks_types(frame.f_globals.get("__name__")):
        is_unfit = frame.f_code.co_name == "from_param"  # np.ctypeslib.ndpointer
    elif event == "call":
        names = frame.f_code.co_names
        reads_epsilon = is_half and "finfo" in names and not _EPSILONS.isdisjoint(names)
        is_unfit = reads_epsilon or _names_raw_memory(frame)
    else:
        is_unfit = _may_ignore_types(called, typed_arrays)
    if is_unfit:
        raise _Unfit


def _resume(profiler: Any) -> None:
    sys.setprofile(None)
    if profiler is not None:
        getattr(profiler, "enable", partial(sys.setprofile, profiler))()  # cProfile is no function


def screened(function: Callable[..., Any], typed_arrays: bool, is_half: bool) -> Callable[..., Any]:
    """Watches the first call. With `typed_arrays`, extension modules are trusted to check."""
    is_cleared = False

    def watched(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_cleared
        if is_cleared:
            return function(*args, **kwargs)
        try:
            if _may_ignore_types(function, typed_arrays):
                raise _Unfit
            with Undo() as undo:
                undo.push(_resume, sys.getprofile())
                sys.setprofile(partial(_watch, typed_arrays, is_half))
                result = function(*args, **kwargs)
        except (_Unfit, SystemExit):  # a script may refuse a type by exiting
            raise TypeError("it is not fit for a wider type") from None
        is_cleared = True
        return result

    return watched
