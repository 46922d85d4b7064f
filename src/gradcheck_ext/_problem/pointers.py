"""Addresses and C types, out of the objects that ctypes, cffi, numba, SciPy and Cython give."""

import ctypes
import sys
from typing import Any, NamedTuple

import numpy as np


class FunctionPointer(NamedTuple):
    address: int
    signature: str | None  # as in "double (double *, long, void *)"; None if it cannot be seen
    data: Any = None


def function_pointer(fn: Any) -> FunctionPointer:
    if _is_a(fn, "scipy", "LowLevelCallable"):
        inner = function_pointer(fn.function)
        data = inner.data if fn.user_data is None else fn.user_data
        return FunctionPointer(inner.address, fn.signature, data)
    if _is_a(fn, "numba.core.ccallback", "CFunc"):
        return function_pointer(fn.ctypes)
    if _is_capsule(fn):
        address, name = _open_capsule(fn)
        context = _call_python_api("PyCapsule_GetContext", ctypes.c_void_p, fn)
        return FunctionPointer(address, name, context)
    if isinstance(fn, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        if fn._flags_ & ctypes._FUNCFLAG_PYTHONAPI:  # type: ignore[attr-defined]
            raise TypeError("fn needs the GIL; load it with ctypes.CDLL or CFUNCTYPE")
        return FunctionPointer(_pointer_value(fn), _ctypes_signature(fn))
    if isinstance(fn, ctypes.c_void_p):
        return FunctionPointer(_pointer_value(fn), None)
    if ctype := _cffi_type(fn):
        signature = None if ctype.cname == "void *" else ctype.cname.replace("(*)", " ", 1)
        return FunctionPointer(_cffi_address(fn), signature)
    raise TypeError(
        f"fn is a {type(fn).__name__}; it must be a ctypes or cffi function pointer, a numba "
        "cfunc, a scipy.LowLevelCallable or the capsule of a Cython function (a Python function "
        "needs no gx.native)"
    )


def data_address(data: Any) -> int:
    """Where a pointer points, or else where the object's own memory is."""
    if data is None:
        return 0
    if isinstance(data, int) and not isinstance(data, bool) and 0 <= data < 2**64:
        return data
    if isinstance(data, _CTYPES_POINTERS):
        return _pointer_value(data)
    if _is_capsule(data):
        return _open_capsule(data)[0]
    if ctype := _cffi_type(data):
        if ctype.kind in ("pointer", "array", "function"):
            return _cffi_address(data)
    elif isinstance(data, np.ndarray | bytes | bytearray | memoryview):
        array = data if isinstance(data, np.ndarray) else np.asarray(memoryview(data))
        if not array.flags.c_contiguous:
            raise ValueError("data is not C-contiguous; pass np.ascontiguousarray(data)")
        return array.ctypes.data
    elif isinstance(data, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData):
        return ctypes.addressof(data)
    raise TypeError(
        f"data is a {type(data).__name__}; it must be a NumPy array, bytes, a ctypes object, a "
        "cffi pointer, a capsule or an address"
    )


_CTYPES_POINTERS = (
    ctypes._Pointer,
    ctypes._CFuncPtr,  # type: ignore[attr-defined]
    ctypes.c_void_p,
    ctypes.c_char_p,
    ctypes.c_wchar_p,
    type(ctypes.byref(ctypes.c_int())),
)


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the module: nothing can be an instance until someone has."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _pointer_value(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def _ctypes_signature(fn: Any) -> str | None:
    if fn.argtypes is not None:
        return f"{_c_name(fn.restype)} ({', '.join(map(_c_name, fn.argtypes))})"
    if fn.restype is ctypes.c_int:  # what ctypes assumes of a function that was never declared
        return None
    return f"{_c_name(fn.restype)} (void *, int64_t, void *)"


def _c_name(ctype: Any) -> str:
    if ctype is None:
        return "void"
    if ctype is ctypes.c_void_p:
        return "void *"
    if ctype is ctypes.c_char_p:
        return "char *"
    if issubclass(ctype, ctypes._Pointer | ctypes.Array):
        return f"{_c_name(ctype._type_)} *"
    if hasattr(ctype, "_dtype_"):  # from np.ctypeslib.ndpointer
        items = None if ctype._dtype_ is None else np.ctypeslib.as_ctypes_type(ctype._dtype_)
        return f"{_c_name(items)} *"
    return str(ctype.__name__).removeprefix("c_")


def _is_capsule(value: Any) -> bool:
    return type(value).__name__ == "PyCapsule"


def _call_python_api(name: str, result: Any, capsule: Any, *names: bytes | None) -> Any:
    prototype = ctypes.PYFUNCTYPE(result, ctypes.py_object, *[ctypes.c_char_p] * len(names))
    return prototype((name, ctypes.pythonapi))(capsule, *names)


def _open_capsule(capsule: Any) -> tuple[int, str | None]:
    name = _call_python_api("PyCapsule_GetName", ctypes.c_char_p, capsule)
    address = _call_python_api("PyCapsule_GetPointer", ctypes.c_void_p, capsule, name)
    return address, None if name is None else name.decode()


def _cffi_type(value: Any) -> Any:
    # A compiled cffi module shows its functions as built-ins of its `lib`.
    owner = getattr(value, "__self__", None)
    if _is_a(value, "_cffi_backend", "_CDataBase") or _is_a(owner, "_cffi_backend", "Lib"):
        return sys.modules["_cffi_backend"].FFI().typeof(value)
    return None


def _cffi_address(pointer: Any) -> int:
    return int(sys.modules["_cffi_backend"].FFI().cast("uintptr_t", pointer))
