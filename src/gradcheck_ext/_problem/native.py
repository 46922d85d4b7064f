"""native: a compiled loss, which the engine calls without Python."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import DType
from .._core import NativeLoss
from .inputs import Inputs

_SIGNATURE = re.compile(
    r"(double|float)\((?:\1|void)\*,(?:\w*int64_t|u?long|u?longlong|s?size_t|Py_ssize_t),\w+\*\)"
)


class Native:
    """A compiled loss and its data, both kept alive. Calling it evaluates it once."""

    def __init__(self, fn: Any, data: Any, dtype: DTypeLike | None) -> None:
        from .pointers import data_address, function_pointer

        pointer = function_pointer(fn)
        if not pointer.address:
            raise ValueError("fn is a null pointer; it must point to a function")
        self.dtype = _element_type(pointer.signature, dtype)
        self._is_declared = pointer.signature is not None or dtype is not None
        self._owners = (fn, data)
        self.loss = NativeLoss(
            pointer.address,
            data_address(pointer.data if data is None else data),
            self.dtype == np.float32,
        )

    def __call__(self, x: ArrayLike) -> np.floating[Any]:
        values = np.asarray(x)
        self._refuse_other_type(values.dtype)
        value: np.floating[Any] = self.dtype.type(
            self.loss(np.require(values, self.dtype, ["C", "A"]))
        )
        return value

    def __repr__(self) -> str:
        return f"native({self._owners[0]!r}, dtype={self.dtype.name})"

    def __reduce__(self) -> str:
        raise TypeError(
            "a native loss is an address in this process, and cannot be sent to another; use "
            "workers= to call it on several threads"
        )

    def refuse_misuse(self, inputs: Inputs, unusable: dict[str, object]) -> None:
        """It is handed one array of its own type, and nothing else."""
        for argument, given in unusable.items():
            if given:
                raise TypeError(
                    f"{argument} cannot be used with a native f, which takes x and its data "
                    "pointer and returns one number; pass what it needs as native(fn, data)"
                )
        if len(inputs.variables) != 1 or len(inputs.tree.leaves) != 1:
            raise TypeError(
                f"x has {len(inputs.tree.leaves)} leaves, but a native f reads one array; "
                "concatenate them"
            )
        self._refuse_other_type(inputs.variables[0].x.dtype)

    def _refuse_other_type(self, dtype: DType) -> None:
        if dtype.type is self.dtype.type:
            return
        undeclared = "" if self._is_declared else ", or give native() the dtype that f does read"
        raise TypeError(
            f"x holds {dtype.name}, but the native f reads {self.dtype.name}; pass "
            f"x.astype(np.{self.dtype.name}){undeclared}"
        )


def native(fn: Any, data: Any = None, *, dtype: DTypeLike | None = None) -> Native:
    """Wraps `double f(const double* x, int64_t n, void* data)`, or its float twin, as an `f`.

    `fn` is a ctypes or cffi function pointer, a numba cfunc, a `scipy.LowLevelCallable` or the
    capsule of a Cython function. It gets the `n` entries of x in row-major order, and is called
    without the GIL.

    `data` is a NumPy array, bytes, a ctypes object, a cffi pointer, a capsule or an address.
    A function that does not show its signature is taken to read doubles, unless `dtype` is float32.
    """
    return Native(fn, data, dtype)


def _element_type(signature: str | None, dtype: DTypeLike | None) -> DType:
    stated = np.dtype(np.float64 if dtype is None else dtype)
    if stated not in (np.float64, np.float32):
        raise TypeError(f"dtype is {stated}; a native f reads float64 or float32")
    if signature is None:
        return stated
    bare = re.sub(r"\b(const|struct|unsigned(?= long)|(?<=long )int)\b|\s", "", signature)
    match = _SIGNATURE.fullmatch(bare)
    if not match:
        raise TypeError(
            f"fn has the signature {signature}; it must be double (const double *x, int64_t n, "
            "void *data), or the same with float for both doubles"
        )
    seen = np.dtype(np.float64 if match[1] == "double" else np.float32)
    if dtype is not None and seen != stated:
        raise TypeError(f"dtype is {stated}, but fn has the signature {signature}; leave dtype out")
    return seen
