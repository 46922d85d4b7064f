"""NumPy arrays in the form that the engine takes: aligned, and in the machine's byte order."""

import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._core import address, reserve

Array = NDArray[Any]
Indices = NDArray[np.int64]
DType = np.dtype[Any]

_REUSED = 1 << 25  # bytes up to which the allocator may hand out memory that needs no faults
_INEXACT = frozenset("efdFD")

# PyTorch's bfloat16, whose users need not have ml_dtypes. NumPy moves it, and `cast` converts it.
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])


def is_inexact(dtype: DType) -> bool:
    """Whether values of this type are differentiated. Refuses the kinds that cannot be."""
    if dtype.char in _INEXACT:
        return True
    if dtype.kind in "biuSUO":
        return False
    if dtype == BFLOAT16_BITS or dtype.name == "bfloat16":
        return True
    if dtype.kind in "fc" or "float" in dtype.name:
        raise TypeError(
            f"arrays of {dtype.name} cannot be checked; use float64, float32, float16, bfloat16, "
            "complex128 or complex64"
        )
    return False


def cast(array: Array, dtype: DTypeLike) -> Array:
    """Like `astype`, without a needless copy, and for BFLOAT16_BITS too."""
    if array.dtype == dtype:
        return array
    if array.dtype == BFLOAT16_BITS:
        array = np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype != BFLOAT16_BITS:
        return array.astype(dtype, copy=False)
    bits = array.astype(np.float32).view(np.uint32)
    nearest_even = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return np.where(np.isnan(array), 0x7FC0, nearest_even).astype(np.uint16).view(BFLOAT16_BITS)


def wider(dtype: DType, wide: DType) -> DType:
    """The type that stands in for `dtype` where f is run in the real type `wide`."""
    if dtype.kind == "c":
        return np.promote_types(dtype, wide)
    return wide if dtype.itemsize <= wide.itemsize else dtype.newbyteorder("=")


def computable(array: Array) -> Array:
    """The same values in a type that NumPy can do arithmetic in."""
    return cast(array, np.float32) if array.dtype == BFLOAT16_BITS else array


def is_plain(array: Array) -> bool:
    return array.dtype.isnative and array.flags.aligned


def plain(array: Array) -> Array:
    return array if is_plain(array) else array.astype(array.dtype.newbyteorder("="))


def whole_pages(shape: tuple[int, ...], dtype: DType) -> Array:
    """An empty array that starts a page. A large one may be more than would fit in memory."""
    size = math.prod(shape) * dtype.itemsize
    memory = reserve(size) if size > _REUSED else np.empty(size + mmap.PAGESIZE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % mmap.PAGESIZE)


def is_vector(node: object) -> bool:
    """Whether this is a list of plain numbers with a float among them."""
    return (
        type(node) is list
        and all(isinstance(item, int | float | complex) for item in node)
        and any(isinstance(item, float | complex) for item in node)
    )
