"""How JAX arrays are reached. They are immutable, so f always gets a copy."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import enable_x64

from .._core import address, cuda
from .framework import DeviceArray, Framework, Values
from .host import Array, DType, is_inexact
from .strides import Strides

_ALIGNMENT = 64  # of memory that XLA uses where it lies
_SMALL = 1 << 15  # bytes


def _is_nvidia(device: Any) -> bool:
    return device.platform == "gpu" and "cuda" in device.client.platform_version.lower()


def _lies_on_one_gpu(leaf: Any) -> bool:
    device, *others = leaf.sharding.device_set
    return not others and _is_nvidia(device) and leaf.sharding.memory_kind == "device"


def _put(values: Array) -> jax.Array:
    """A small array is copied sooner than its memory is shared."""
    return jax.device_put(values) if values.nbytes > _SMALL else jnp.asarray(values)


def _holds_floats(leaf: jax.Array) -> bool:
    return isinstance(leaf.dtype, np.dtype) and is_inexact(leaf.dtype)  # a random key's is not


def weakly_typed(array: jax.Array) -> jax.Array:
    """So that it does not widen the arrays that it meets."""
    types = {"new_dtype": array.dtype, "weak_type": True, "sharding": None}
    weak: jax.Array = jax.lax.convert_element_type_p.bind(array, **types)
    return weak


class Jax(Framework):
    name = "JAX"
    conjugate = False

    def view(self, leaf: jax.Array) -> Array | None:
        # Reading waits for the computation, which must not see the next perturbation.
        return np.asarray(leaf) if _holds_floats(leaf) else None

    def stored(self, gradient: jax.Array) -> None:
        return None

    def scratch(self, x: Array, strides: Strides | None, dtype: DType, leaf: Any) -> Array:
        return self.empty(x.shape, dtype, scatter=False)

    def empty(self, shape: tuple[int, ...], dtype: DType, scatter: bool) -> Array:
        memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -address(memory) % _ALIGNMENT)

    def lender(self, work: Values, leaf: jax.Array) -> Callable[[], jax.Array]:
        def lend() -> Any:
            if isinstance(work, DeviceArray):  # f may keep its argument, or donate it
                return jnp.copy(work.native).block_until_ready()
            return jax.device_put(work, leaf.sharding) if leaf.committed else _put(work)

        return (lambda: weakly_typed(lend())) if leaf.weak_type else lend

    def like(self, values: Values, leaf: jax.Array) -> Any:
        if isinstance(values, DeviceArray):
            return values.native
        is_placed = not isinstance(leaf, jax.core.Tracer) and getattr(leaf, "committed", False)
        if is_placed and values.shape == leaf.shape:
            return jax.device_put(values, leaf.sharding)
        return _put(values)

    def copy(self, leaf: jax.Array) -> jax.Array:
        return leaf.copy()

    def may_be_lazy(self, leaf: jax.Array) -> bool:
        return False

    def is_gone(self, leaf: jax.Array) -> bool:
        return leaf.is_deleted()  # it was donated

    def on_device(self, leaf: Any) -> DeviceArray | None:
        if isinstance(leaf, jax.core.Tracer) or not (
            _holds_floats(leaf) and _lies_on_one_gpu(leaf)
        ):
            return None
        if tuple(leaf.format.layout.major_to_minor) != tuple(range(leaf.ndim)):
            return None
        strides = tuple(leaf.itemsize * math.prod(leaf.shape[k + 1 :]) for k in range(leaf.ndim))
        pointer = leaf.block_until_ready().unsafe_buffer_pointer()
        return DeviceArray(leaf, self, pointer, leaf.dtype, leaf.shape, strides)

    def stream(self, leaf: jax.Array) -> int:
        return 0  # JAX does not show its streams, so each side waits for the other's work

    def zeros_like(self, leaf: jax.Array, shape: tuple[int, ...] | None) -> jax.Array:
        (device,) = leaf.sharding.device_set
        shape = leaf.shape if shape is None else shape
        with jax.default_device(device):
            zeros = jnp.zeros(shape, leaf.dtype, device=device if leaf.committed else None)
        return zeros if shape else jnp.copy(zeros)  # it is written, so it must be nobody else's

    def astype(self, leaf: jax.Array, dtype: DType) -> jax.Array:
        with enable_x64(True):
            return jnp.array(leaf, dtype, copy=True)

    def note_write(self, array: DeviceArray) -> None:
        cuda.synchronize(array)


JAX = Jax()
