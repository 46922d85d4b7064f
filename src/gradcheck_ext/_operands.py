"""Turns what users pass to `ops` into arrays that the core can use as they are."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ._device_arrays import device_array, to_numpy
from ._frameworks import framework_of
from ._gpu import GpuArray, has_kernels
from ._gpu_ops import elementwise

Array = NDArray[Any]


def _on_gpu(value: Any) -> GpuArray | None:
    array = None if type(value) is np.ndarray else framework_of(value).on_gpu(value)
    return array if array and has_kernels() else None


def real_array(value: Any, name: str) -> Array:
    """`value` as an array of floats, integers or booleans; or as a GpuArray that stands in."""
    if on_gpu := _on_gpu(value):
        if on_gpu.dtype.char not in "fd":
            raise TypeError(f"{name} has dtype {value.dtype}; it must be float32 or float64")
        return cast(Array, on_gpu)
    if device_array(value):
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


def plain(array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """Aligned and in the machine's byte order. It is copied only if it has to be."""
    native = np.dtype((array.dtype if dtype is None else dtype).char)
    # An equal dtype can still spell its byte order "<", and the core looks for "=".
    ready = array.flags.aligned and array.dtype == native and array.dtype.byteorder == "="
    return array if ready else array.astype(native)


def float_dtype(*operands: Array | float) -> np.dtype[Any]:
    """NumPy's promotion, except that integers and booleans alone give float64."""
    dtype = np.result_type(*operands)
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def writable(value: Any, name: str) -> Array:
    if not isinstance(value, np.ndarray) and not device_array(value) and not _on_gpu(value):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be a NumPy array")
    array = real_array(value, name)
    if array.dtype.kind != "f":
        raise TypeError(f"{name} has dtype {array.dtype}; it must be float32 or float64")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only")
    return array


@contextmanager
def reachable(*arrays: Array, dtype: np.dtype[Any] | None = None) -> Iterator[list[Array]]:
    """The arrays for the core to write. Any that had to be converted is copied back on success."""
    targets = [plain(array, dtype) for array in arrays]
    yield targets
    for array, target in zip(arrays, targets, strict=True):
        if target is not array:
            array[...] = target
        elif isinstance(array, GpuArray):
            array.framework.note_write(array)


def number(value: Any, name: str) -> float:
    array = real_array(value, name)
    if array.ndim:
        raise ValueError(f"{name} has shape {array.shape}; it must be a single number")
    return float(array)


def indices(value: Any, name: str) -> Array:
    """An integer, or an array or any other collection of them, as int64."""
    if isinstance(value, Iterable) and not hasattr(value, "shape"):
        value = list(value)
    array = real_array(to_numpy(value) if device_array(value) else value, name)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}; it must hold integers")
    return plain(array, np.dtype(np.int64))


def call_converted(kernel: Callable[..., Any], out: Any, **inputs: Any) -> Array:
    """Calls an elementwise kernel that declined its arguments as they were."""
    # Python numbers stay numbers for now, since they must not widen a float32 array.
    operands = [v if type(v) in (int, float) else real_array(v, k) for k, v in inputs.items()]
    if _on_gpu(out) or any(isinstance(v, GpuArray) for v in operands):
        on_gpu = None if out is None else writable(out, "out")
        result = elementwise(kernel.__name__, on_gpu, dict(zip(inputs, operands, strict=True)))
        return cast(Array, result if out is None else out)
    dtype = float_dtype(*operands)
    arrays = [
        plain(v, dtype) if isinstance(v, np.ndarray) else np.array(v, dtype) for v in operands
    ]
    if out is None:
        return cast(Array, kernel(*arrays, None))
    target = writable(out, "out")
    if kernel(*arrays, target) is None:
        target[...] = kernel(*arrays, np.empty_like(target, dtype.char))
    return cast(Array, out)
