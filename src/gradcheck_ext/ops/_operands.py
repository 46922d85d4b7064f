"""Turns what users pass to `ops` into arrays that the core can use as they are."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from .._arrays import (
    Array,
    DeviceArray,
    DType,
    Values,
    mutable_on_device,
    on_host,
    resident,
    to_numpy,
)
from ._gpu import elementwise


def _on_gpu(value: object) -> DeviceArray | None:
    return None if type(value) is np.ndarray else resident(value, least_size=0)


def real_array(value: object, name: str) -> Values:
    """`value` as an array of floats, integers or booleans."""
    if on_gpu := _on_gpu(value):
        if on_gpu.dtype.char not in "fd":
            raise TypeError(f"{name} has dtype {on_gpu.dtype}; it must be float32 or float64")
        return on_gpu
    if mutable_on_device(value):
        raise TypeError(
            f"{name} is on a GPU, where only floats in a build with CUDA are computed with; call "
            "this function through exec_via_cpu"
        )
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass {name}.filled()")
    array = np.asarray(value)
    if array.dtype.kind not in "biu" and array.dtype.char not in "fd":
        raise TypeError(f"{name} has dtype {array.dtype}; it must be float32, float64 or integer")
    return array


def plain(array: Values, dtype: DType | None = None) -> Values:
    """Aligned and in the machine's byte order. It is copied only if it has to be."""
    native = np.dtype((array.dtype if dtype is None else dtype).char)
    if isinstance(array, DeviceArray):
        if array.dtype == native:
            return array
        raise TypeError(
            f"an array of {array.dtype} on a GPU is used with {dtype}; convert it first, since "
            "arrays on a GPU are not promoted"
        )
    # An equal dtype can still spell its byte order "<", and the core looks for "=".
    ready = array.flags.aligned and array.dtype == native and array.dtype.byteorder == "="
    return array if ready else array.astype(native)


def float_dtype(*operands: Values | float) -> DType:
    """NumPy's promotion, except that integers and booleans alone give float64."""
    dtype = np.result_type(*(v.dtype if isinstance(v, DeviceArray) else v for v in operands))
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def writable(value: object, name: str) -> Values:
    if not isinstance(value, np.ndarray) and not mutable_on_device(value) and not _on_gpu(value):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be a NumPy array")
    array = real_array(value, name)
    if array.dtype.kind != "f":
        raise TypeError(f"{name} has dtype {array.dtype}; it must be float32 or float64")
    if not (array.flags.writeable if isinstance(array, np.ndarray) else mutable_on_device(value)):
        raise ValueError(f"{name} is read-only")
    return array


@contextmanager
def reachable(*arrays: Values, dtype: DType | None = None) -> Iterator[list[Values]]:
    """The arrays for the core to write. Any that had to be converted is copied back on success."""
    targets = [plain(array, dtype) for array in arrays]
    yield targets
    for array, target in zip(arrays, targets, strict=True):
        if isinstance(array, DeviceArray):
            array.framework.note_write(array)
        elif target is not array:
            array[...] = target


def number(value: object, name: str) -> float:
    array = real_array(value, name)
    if array.ndim:
        raise ValueError(f"{name} has shape {array.shape}; it must be a single number")
    return float(array.native if isinstance(array, DeviceArray) else array)


def indices(value: object, name: str) -> Array:
    """An integer, or an array or any other collection of them, as int64."""
    if isinstance(value, Iterable) and not hasattr(value, "shape"):
        value = list(value)
    array = real_array(to_numpy(value) if mutable_on_device(value) else value, name)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}; it must hold integers")
    return on_host(plain(array, np.dtype(np.int64)))


def call_converted(kernel: Callable[..., Any], out: Any, **inputs: Any) -> Array:
    """Calls an elementwise kernel that declined its arguments as they were."""
    # Python numbers stay numbers for now, since they must not widen a float32 array.
    operands = [v if type(v) in (int, float) else real_array(v, k) for k, v in inputs.items()]
    if _on_gpu(out) or any(isinstance(v, DeviceArray) for v in operands):
        on_gpu = None if out is None else writable(out, "out")
        result = elementwise(kernel.__name__, on_gpu, dict(zip(inputs, operands, strict=True)))
        return cast(Array, result if out is None else out)
    dtype = float_dtype(*operands)
    arrays = [
        plain(v, dtype) if isinstance(v, np.ndarray) else np.array(v, dtype) for v in operands
    ]
    if out is None:
        return cast(Array, kernel(*arrays, None))
    target = on_host(writable(out, "out"))
    if kernel(*arrays, target) is None:
        target[...] = kernel(*arrays, np.empty_like(target, dtype.char))
    return cast(Array, out)
