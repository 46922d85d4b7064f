"""jax.vjp as the claim. Nothing is compiled here, which would freeze what f closes over."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._autodiff import Autodiff, Backward


class ReverseMode(Autodiff):
    _is_traced = False  # whether the last outputs came from the argument

    def choose(self, results: list[Any]) -> list[Any]:
        if self.function.examples:
            return [jnp.asarray(loss) for loss in results]
        arrays = (y if isinstance(y, jax.Array) else _from_host(y) for y in results)
        return [y for y in arrays if y is not None and jnp.issubdtype(y.dtype, jnp.inexact)]

    def differentiate(self, leaves: Sequence[Any]) -> tuple[Sequence[Any], Backward]:
        def f(*arrays: Any) -> Sequence[Any]:
            traced = list(leaves)
            for variable, array in zip(self.variables, arrays, strict=True):
                for number in variable.leaves:
                    traced[number] = array
            outputs = self.run(traced)
            self._is_traced = any(isinstance(y, jax.core.Tracer) for y in outputs)
            return list(outputs)

        return jax.vjp(f, *[leaves[variable.leaves[0]] for variable in self.variables])

    def record(self, leaves: Sequence[Any]) -> None:
        super().record(leaves)
        self.learn(self._is_traced)


def _from_host(value: Any) -> jax.Array | None:
    return (
        jnp.asarray(value)
        if isinstance(value, float | complex) or hasattr(value, "dtype")
        else None
    )
