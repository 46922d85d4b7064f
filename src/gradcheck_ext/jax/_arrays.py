"""How JAX arrays are reached. They are immutable, so f always gets a copy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from .. import _core
from .._arrays import Array, is_inexact
from .._claims import Claim
from .._frameworks import Framework
from .._function import Function

_ALIGNMENT = 64  # of memory that XLA uses where it lies


class Jax(Framework):
    name = "JAX"
    conjugate = False

    def view(self, leaf: Any) -> Array | None:
        # A random key's dtype is not one of NumPy's. Reading waits for the computation, which
        # must not see the next perturbation.
        is_float = isinstance(leaf.dtype, np.dtype) and is_inexact(leaf.dtype)
        return np.asarray(leaf) if is_float else None

    def stored(self, gradient: Any) -> tuple[Sequence[Array], Any] | None:
        return None

    def is_mutable(self, leaf: Any) -> bool:
        return False

    def scratch(self, x: Array) -> Array:
        memory = np.empty(x.nbytes + _ALIGNMENT, np.uint8)
        return np.ndarray(x.shape, x.dtype, memory, -_core.address(memory) % _ALIGNMENT)

    def lender(self, work: Array, leaf: Any) -> Callable[[], Any]:
        if leaf.weak_type and leaf.ndim == 0:  # it must not widen the arrays that it meets
            return lambda: jax.device_put(work.item())
        return partial(jax.device_put, work, leaf.sharding if leaf.committed else None)

    def like(self, values: Array, leaf: Any) -> Any:
        return jax.device_put(values)

    def autodiff(self, function: Function) -> Claim:
        from ._reverse import ReverseMode

        return ReverseMode(function)


JAX = Jax()
