"""How JAX arrays are reached. They are immutable, so f always gets a copy."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import _core
from .._arrays import Array, is_inexact
from .._claims import Claim
from .._frameworks import Framework
from .._function import Function
from .._gpu import GpuArray
from ._reverse import ReverseMode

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


class Jax(Framework):
    name = "JAX"
    conjugate = False

    def view(self, leaf: Any) -> Array | None:
        # A random key's dtype is not one of NumPy's. Reading waits for the computation, which
        # must not see the next perturbation.
        is_float = isinstance(leaf.dtype, np.dtype) and is_inexact(leaf.dtype)
        return np.asarray(leaf) if is_float else None

    def on_gpu(self, leaf: Any) -> GpuArray | None:
        is_float = isinstance(leaf.dtype, np.dtype) and is_inexact(leaf.dtype)
        if not is_float or isinstance(leaf, jax.core.Tracer) or not _lies_on_one_gpu(leaf):
            return None
        if tuple(leaf.format.layout.major_to_minor) != tuple(range(leaf.ndim)):
            return None
        strides = tuple(leaf.itemsize * math.prod(leaf.shape[k + 1 :]) for k in range(leaf.ndim))
        # JAX does not show its streams, so each side waits for the other's work.
        address = leaf.block_until_ready().unsafe_buffer_pointer()
        return GpuArray(leaf, self, address, leaf.dtype, leaf.shape, strides, stream=0)

    def zeros_like(self, leaf: Any, shape: tuple[int, ...] | None) -> Any:
        (device,) = leaf.sharding.device_set
        shape = leaf.shape if shape is None else shape
        with jax.default_device(device):
            zeros = jnp.zeros(shape, leaf.dtype, device=device if leaf.committed else None)
        return zeros if shape else jnp.copy(zeros)  # it is written, so it must be nobody else's

    def note_write(self, array: GpuArray) -> None:
        _core.cuda.synchronize(array)

    def stored(self, gradient: Any) -> tuple[Sequence[Array], Any] | None:
        return None

    def is_mutable(self, leaf: Any) -> bool:
        return False

    def scratch(self, x: Array) -> Array:
        return self.empty(x.shape, x.dtype, scatter=False)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], scatter: bool) -> Array:
        memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -_core.address(memory) % _ALIGNMENT)

    def lender(self, work: Array, leaf: Any) -> Callable[[], Any]:
        if leaf.weak_type and leaf.ndim == 0:  # it must not widen the arrays that it meets
            return lambda: jax.device_put(work.item())
        if isinstance(work, GpuArray):  # f may keep its argument, or donate it
            return lambda: jnp.copy(work.native).block_until_ready()
        return (
            partial(jax.device_put, work, leaf.sharding) if leaf.committed else partial(_put, work)
        )

    def like(self, values: Array, leaf: Any) -> Any:
        return values.native if isinstance(values, GpuArray) else _put(values)

    def autodiff(self, function: Function) -> Claim:
        return ReverseMode(function)


JAX = Jax()
