"""The forms that a claim can take, each as the calls that the engine makes of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from . import _core, _gradients
from ._arrays import Array, cast, computable, zeros_like
from ._frameworks import framework_of
from ._function import Function
from ._gradients import Gradient
from ._report import Report
from ._trees import align, flatten, label


class Derived(partial[Any]):
    """A vjp or jvp that a framework derived from f, and that is trusted as its autodiff is."""


class Claim:
    """With its function, all that the engine calls back."""

    kind = _core.GIVEN
    subject = "grad"
    reads_argument = False  # whether a framework's graph shows that f does
    skips_non_finite = False  # outputs that are NaN or infinite at x
    inner_precision = _core.FLOAT64

    def __init__(self, function: Function, given: Any, conjugate: bool) -> None:
        self.function, self.given, self.conjugate = function, given, conjugate
        self.inputs = function.inputs
        if isinstance(given, Derived):
            self.reads_argument = self.skips_non_finite = True
        self.evaluate = function.evaluate
        self.flatten: Callable[[Any], list[Array]] = function.flatten
        self.progress: Callable[[int, int], object] | None = None
        self.dispatcher: Any = None  # evaluates f on an executor

    def running(self, problem: _core.Problem) -> AbstractContextManager[None]:
        """Surrounds the engine's work."""
        return self._writing() if self.inputs.has_writers else nullcontext()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self.inputs.framework.perturbing(self.inputs):
            try:
                yield
            finally:
                self.inputs.write_through()

    def vacuous_pass(self) -> Report | None:
        """The report, if the claim has no entries to be wrong in and that is not a mistake."""
        return None

    def amend(self, report: Report) -> Report:
        """Adds what the engine could not know."""
        return report

    def second_order(self, hvp: Callable[..., Any] | None) -> "Claim":
        """The claim that `hvp` is the derivative of this one."""
        returned = isinstance(self, Returned) and not self.function.examples
        if not callable(hvp) or not (returned or isinstance(self, Grad)):
            raise TypeError(
                "order=2 needs a claim about second derivatives: give grad(x) as a function and "
                "hvp(x, v), its derivative along v; or pass PyTorch or JAX arrays and no claim"
            )
        # A Hessian is symmetric, so its product serves as the gradient's backward pass.
        gradient = self.function.returned_gradient() if returned else self.function.of(self.given)
        claim = Vjp(gradient, hvp, self.conjugate)
        claim.subject = "the second derivative (hvp)"
        claim.reads_argument = True  # f passed, and a linear f has a constant gradient
        claim.skips_non_finite = True
        return claim

    def evaluate_at_x(self) -> Any:
        return self.evaluate()

    def pull_back(self, weights: Sequence[Array], scatter: bool) -> list[Gradient]:
        gradients = self.gradients(weights, scatter)
        return [_gradients.for_engine(gradient, self.conjugate) for gradient in gradients]

    def gradients(self, weights: Sequence[Array], scatter: bool) -> list[Gradient]:
        return _gradients.gather(self.inputs, self.given, "grad")


class Grad(Claim):
    kind = _core.GRAD

    def gradients(self, weights: Sequence[Array], scatter: bool) -> list[Gradient]:
        return _gradients.gather(self.inputs, self.function.call(self.given), "grad(x)")


class Returned(Claim):
    """f returns (value, gradient)."""

    def gradients(self, weights: Sequence[Array], scatter: bool) -> list[Gradient]:
        each = [_gradients.gather(self.inputs, one, "grad") for one in self.function.gradients]
        if len(each) == 1:
            return each[0]
        divisor = len(each) if self.function.reduce == "mean" else 1
        return [_gradients.mean(list(one), divisor) for one in zip(*each, strict=True)]


class Vjp(Claim):
    subject = "vjp"

    def __init__(self, function: Function, given: Any, conjugate: bool) -> None:
        super().__init__(function, given, conjugate)
        self.kind = _core.GRAD if function.reduce else _core.VJP

    def gradients(self, weights: Sequence[Array], scatter: bool) -> list[Gradient]:
        upstream = self.function.upstream(weights, self.conjugate, scatter)
        try:
            claim = self.function.call(self.given, upstream)
        except Exception:
            if not scatter:
                raise
            # Refusing a layout is no wrong gradient; misreading one is.
            return self.gradients(weights, scatter=False)
        return _gradients.gather(self.inputs, claim, "vjp(x, u)")


class Jac(Vjp):
    """One row for each output: an array of shape (*outputs, *x), or (outputs, entries)."""

    subject = "jac"
    _blocks: list[Any] | None = None

    def gradients(self, weights: Sequence[Array], scatter: bool) -> list[Gradient]:
        if self._blocks is None:
            jac = self.function.call(self.given) if callable(self.given) else self.given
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
        return _gradients.gather(self.inputs, self.inputs.tree.rebuild(claims), "jac")

    def _weigh(self, block: Any, u: Array, x: Array, name: str) -> Array:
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
    kind = _core.JVP
    subject = "jvp"

    def __init__(self, function: Function, given: Any, conjugate: bool) -> None:
        super().__init__(function, given, conjugate)
        for variable in self.inputs.variables:
            variable.tangent = zeros_like(variable.x)

    def push_forward(self) -> list[Array]:
        tangents = [
            None if one.tangent is None else one.tangent.copy() for one in self.inputs.variables
        ]
        return self.flatten(self.function.call(self.given, self.inputs.shaped_like_x(tangents)))


def _copy_of(values: Any) -> Any:
    if values is None:
        return None
    view = framework_of(values).view(values)
    return np.array(values if view is None else view)


def first_order(
    function: Function, conjugate: bool, *, grad: Any, vjp: Any, jvp: Any, jac: Any
) -> list[Claim]:
    for argument, given in (("vjp", vjp), ("jvp", jvp)):
        if given is not None and not callable(given):
            raise TypeError(
                f"{argument} is a {type(given).__name__}; it must be a function, and a gradient "
                "that is already computed goes in grad"
            )
    if jac is True:
        raise TypeError("jac is True; if f returns (value, gradient), pass grad=True")
    if function.examples and not (vjp is jvp is jac is None):
        raise ValueError("with examples=, give the claim as grad: the gradient of their mean")
    if function.reduce and jvp is not None:
        raise ValueError("jvp is checked against every output of f; leave reduce out")
    form = Returned if grad is True else Grad if callable(grad) else Claim
    forms = ((form, grad), (Vjp, vjp), (Jac, jac), (Jvp, jvp))
    claims = [form(function, given, conjugate) for form, given in forms if given is not None]
    if not claims and function.native_loss:
        raise TypeError("no framework can differentiate a native f; give grad, vjp, jvp or jac")
    return claims or [function.inputs.framework.autodiff(function)]
