"""jax.vjp as the claim. Nothing is compiled here, which would freeze what f closes over."""

from typing import Any

import jax
import jax.numpy as jnp

from .._problem import PyTree
from .autodiff import Arrays, Autodiff, Backward


class ReverseMode(Autodiff):
    _is_traced = False  # whether the last outputs came from the argument

    def choose(self, results: list[PyTree]) -> Arrays:
        if self.function.examples:
            return [jnp.asarray(loss) for loss in results]
        return [y for y in map(as_float_array, results) if y is not None]

    def differentiate(self, leaves: Arrays) -> tuple[Arrays, Backward]:
        def f(*arrays: jax.Array) -> Arrays:
            traced = list(leaves)
            for variable, array in zip(self.variables, arrays, strict=True):
                for number in variable.leaves:
                    traced[number] = array
            outputs = self.run(traced)
            self._is_traced = any(isinstance(y, jax.core.Tracer) for y in outputs)
            return list(outputs)

        return jax.vjp(f, *[leaves[variable.leaves[0]] for variable in self.variables])

    def record(self, leaves: Arrays) -> None:
        super().record(leaves)
        self.learn(self._is_traced)


def as_float_array(value: Any) -> jax.Array | None:
    """None if it is anything but real or complex floats."""
    if isinstance(value, float | complex):
        return jnp.asarray(value)
    if not hasattr(value, "dtype") or not jnp.issubdtype(value.dtype, jnp.inexact):
        return None
    return value if isinstance(value, jax.Array) else jnp.asarray(value)
