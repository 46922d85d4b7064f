"""NumPy arrays in the form that the engine takes: real, aligned, in the machine's byte order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_INEXACT = frozenset("efdFD")


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether values of this type are differentiated. Refuses the kinds that cannot be."""
    if dtype.char in _INEXACT:
        return True
    if dtype.kind in "biuSUO":
        return False
    if dtype.name == "bfloat16":
        return True
    if dtype.kind in "fc" or "float" in dtype.name:
        raise TypeError(
            f"arrays of {dtype.name} cannot be checked; use float64, float32, float16, bfloat16, "
            "complex128 or complex64"
        )
    return False


def is_plain(array: Array) -> bool:
    return array.dtype.isnative and array.flags.aligned


def plain(array: Array) -> Array:
    return array if is_plain(array) else array.astype(array.dtype.newbyteorder("="))


def real_view(array: Array) -> Array:
    """The same memory, with a complex entry as two reals and a bfloat16 as its bits."""
    kind = array.dtype.kind
    if kind == "f":
        return array
    array = np.asarray(array)
    return array[..., None].view(array.real.dtype) if kind == "c" else array.view(np.uint16)
