"""How CuPy arrays are reached: where they lie in a build with CUDA, or else through host copies."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ._arrays import Array, is_inexact
from ._device_arrays import device_array
from ._frameworks import Framework
from ._gpu import GpuArray


class Cupy(Framework):
    name = "CuPy"

    def view(self, leaf: Any) -> Array | None:
        return leaf.get() if is_inexact(leaf.dtype) else None

    def on_gpu(self, leaf: Any) -> GpuArray | None:
        if not is_inexact(leaf.dtype):
            return None
        with leaf.device:
            stream = sys.modules["cupy"].cuda.get_current_stream().ptr
        return GpuArray(leaf, self, leaf.data.ptr, leaf.dtype, leaf.shape, leaf.strides, stream)

    def zeros_like(self, leaf: Any, shape: tuple[int, ...] | None) -> Any:
        cupy = sys.modules["cupy"]
        with leaf.device:
            return cupy.zeros_like(leaf) if shape is None else cupy.zeros(shape, leaf.dtype)

    def is_mutable(self, leaf: Any) -> bool:
        return True

    def writer(self, work: Array, leaf: Any) -> Callable[[], Any] | None:
        target = device_array(leaf)
        assert target is not None
        return None if isinstance(work, GpuArray) else partial(target.upload, work)

    def lender(self, work: Array, leaf: Any) -> Callable[[], Any]:
        return partial(self.like, work, leaf)

    def like(self, values: Array, leaf: Any) -> Any:
        if isinstance(values, GpuArray):
            return values.native
        with leaf.device:
            return sys.modules["cupy"].array(values)


class CupySparse(Framework):
    """The matrices of cupyx.scipy.sparse, as claims."""

    def stored(self, gradient: Any) -> tuple[Sequence[Array], Any] | None:
        return super().stored(gradient.get())


CUPY, CUPY_SPARSE = Cupy(), CupySparse()
