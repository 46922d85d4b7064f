"""How CuPy arrays are reached: where they lie in a build with CUDA, or else through host copies."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .framework import DeviceArray, Framework, Values
from .host import Array


class Cupy(Framework):
    name = "CuPy"

    def view(self, leaf: Any) -> Array | None:
        return self.download(leaf) if self.on_device(leaf).holds_floats else None

    def download(self, leaf: Any) -> Array:
        return np.asarray(leaf.get())

    def lender(self, work: Values, leaf: Any) -> Callable[[], object]:
        return partial(self.like, work, leaf)

    def like(self, values: Values, leaf: Any) -> Any:
        if isinstance(values, DeviceArray):
            return values.native
        with leaf.device:
            return sys.modules["cupy"].array(values)

    def is_mutable(self, leaf: Any) -> bool:
        return True

    def writer(self, work: Values, leaf: Any) -> Callable[[], object] | None:
        return None if isinstance(work, DeviceArray) else partial(self.upload, leaf, work)

    def upload(self, leaf: Any, values: Any) -> None:
        with leaf.device:
            if isinstance(values, np.ndarray):
                packed = leaf.copy(order="C")  # set() takes no strided array
                packed.set(np.asarray(values, order="C"))
                values = packed
            leaf[...] = values

    def may_be_lazy(self, leaf: Any) -> bool:
        return False

    def bits(self, leaf: Any) -> Any:
        return leaf[..., None].view(f"i{math.gcd(leaf.itemsize, 8)}")

    def on_device(self, leaf: Any) -> DeviceArray:
        interface = leaf.__cuda_array_interface__
        dtype = np.dtype(interface["typestr"])
        dtype = leaf.dtype if dtype.kind == "V" else dtype  # the interface cannot name bfloat16
        return DeviceArray(leaf, self, interface["data"][0], dtype, leaf.shape, leaf.strides)

    def stream(self, leaf: Any) -> int:
        with leaf.device:
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)

    def zeros_like(self, leaf: Any, shape: tuple[int, ...] | None) -> Any:
        cupy = sys.modules["cupy"]
        with leaf.device:
            return cupy.zeros_like(leaf) if shape is None else cupy.zeros(shape, leaf.dtype)


class CupySparse(Framework):
    """The matrices of cupyx.scipy.sparse, as claims."""

    def download(self, leaf: Any) -> Array:
        return super().download(leaf.get())

    def stored(self, gradient: Any) -> tuple[Sequence[Array], object] | None:
        return super().stored(gradient.get())


CUPY, CUPY_SPARSE = Cupy(), CupySparse()
