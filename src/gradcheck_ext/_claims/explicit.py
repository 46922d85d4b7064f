"""The claims that the user writes out."""

from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, Values, cast, computable, framework_of
from .._core import ClaimKind
from .._problem import Function, PyTree, align, flatten, label
from .claim import Claim, Filled, Weights
from .gradients import Gradient, gather, mean


class Grad(Claim):
    kind = ClaimKind.GRAD

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        result = self.function.apply(self.given)
        if isinstance(result, Filled):
            return self.filled(result)
        return gather(self.inputs, result, "grad(x)")


class Returned(Claim):
    """f returns (value, gradient)."""

    kind = ClaimKind.GRAD

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        each = [gather(self.inputs, one, "grad") for one in self.function.gradients]
        if len(each) == 1:
            return each[0]
        divisor = len(each) if self.function.call.reduce == "mean" else 1
        return [mean(list(one), divisor) for one in zip(*each, strict=True)]


class Vjp(Claim):
    subject = "vjp"

    def __init__(self, function: Function, given: PyTree, conjugate: bool) -> None:
        super().__init__(function, given, conjugate)
        self.kind = ClaimKind.GRAD if function.call.reduce else ClaimKind.VJP

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        upstream = self.function.upstream(weights, self.conjugate, scatter)
        try:
            backward = partial(self.function.apply, self.given, upstream)
            claim = self.watching(flatten(upstream, "u").leaves, backward)
        except Exception:
            if not scatter:
                raise
            # Refusing a layout is no wrong gradient; misreading one is.
            return self.gradients(weights, scatter=False)
        return gather(self.inputs, claim, "vjp(x, u)")


class Jac(Vjp):
    """One row for each output: an array of shape (*outputs, *x), or (outputs, entries)."""

    subject = "jac"
    _blocks: list[Any] | None = None

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        if self._blocks is None:
            jac = self.function.apply(self.given) if callable(self.given) else self.given
            self._blocks = [
                block.copy() if hasattr(block, "tocoo") else _copy_of(block)
                for block in align(self.inputs.tree, jac, "jac")
            ]
        upstream = flatten(self.function.upstream(weights, self.conjugate, False), "u").leaves
        u = np.concatenate(
            [computable(_copy_of(one)).ravel() for one in upstream if one is not None]
        )
        u = u.astype(np.complex128 if u.dtype.kind == "c" else np.float64)
        claims: list[Any] = list(self._blocks)
        for variable in self.inputs.variables:
            for number in variable.leaves:
                if claims[number] is not None:
                    name = label("jac", self.inputs.tree.paths[number])
                    claims[number] = self._weigh(claims[number], u, variable.x, name)
        return gather(self.inputs, self.inputs.tree.rebuild(claims), "jac")

    def _weigh(self, block: Any, u: Array, x: Values, name: str) -> Array:
        shape = tuple(block.shape)
        leading = shape[: len(shape) - x.ndim]
        shaped_like_x = shape[len(leading) :] == x.shape and np.prod(leading) == len(u)
        if not shaped_like_x and shape != (len(u), x.size):
            raise ValueError(
                f"{name} has shape {shape}, but f has {len(u)} outputs and x has shape {x.shape}; "
                f"give one row for each output, as in shape {(len(u), x.size)}"
            )
        matrix = computable(block).reshape(len(u), x.size)
        row = np.asarray((matrix.conj() if self.conjugate else matrix).T @ u).reshape(x.shape)
        row = row if x.dtype.kind == "c" else row.real
        # The engine allows for the rounding of the claim's own type.
        is_real_float = block.dtype.kind not in "biuc" and x.dtype.kind != "c"
        return cast(row, block.dtype) if is_real_float else row


class Jvp(Claim):
    kind = ClaimKind.JVP
    subject = "jvp"

    def __init__(self, function: Function, given: PyTree, conjugate: bool) -> None:
        super().__init__(function, given, conjugate)
        self.inputs.make_tangents()

    def push_forward(self) -> list[Values]:
        tangents = [
            None if one.tangent is None else one.tangent.copy() for one in self.inputs.variables
        ]
        return self.flatten(self.function.apply(self.given, self.inputs.shaped_like_x(tangents)))


def _copy_of(values: Any) -> Any:
    if values is None:
        return None
    view = framework_of(values).view(values)
    return np.array(values if view is None else view)
