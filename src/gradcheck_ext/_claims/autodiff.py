"""A framework's own reverse mode as the claim: the part that is the same for all of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from .._arrays import DType, Values, cast, computable, floats_of, framework_of
from .._core import ClaimKind
from .._problem import Function, PyTree, Variable, flatten, one_loss, upstream_for
from .._report import Report, Status
from .claim import Claim, Weights
from .gradients import Gradient, convert

Arrays = Sequence[Any]  # the framework's own
Backward = Callable[[Arrays], Arrays]


class Autodiff(Claim):
    """f is recorded whenever it is evaluated at x, and the last record is pulled back through."""

    subject = "the backward pass"
    reads_record = True
    skips_non_finite = True  # such as the -inf of a mask

    def __init__(self, function: Function) -> None:
        super().__init__(function, None, function.inputs.conjugate)
        self.kind = ClaimKind.GRAD if function.call.reduce else ClaimKind.VJP
        self.evaluate, self.flatten = self._probe, self._views
        self.framework = self.inputs.framework
        self.outputs: Arrays = []  # of the last record
        self._dtypes: list[DType] = []  # of those outputs
        self._gradient_of: _Gradient | None = None
        self._is_counterpart = False  # whose graph is not f's own

        for variable in self.inputs.variables:
            if variable.checked and not self.follows(variable):
                variable.checked = False
                self.notes.append(
                    f"{variable.name} was held fixed: {self.framework.name} cannot follow it."
                )
        self.variables = [one for one in self.inputs.variables if one.checked]
        if not self.variables:
            raise ValueError(
                f"wrt names no array that {self.framework.name} can differentiate; name one, or "
                "give a claim"
            )

    def follows(self, variable: Variable) -> bool:
        """Whether the framework can differentiate with respect to it."""
        return True

    def argument(self, leaves: Arrays) -> PyTree:
        """The x for one call of f."""
        return self.inputs.tree.rebuild(leaves)

    def choose(self, results: list[PyTree]) -> Arrays:
        """Those of the things that f returned whose derivatives are checked."""
        raise NotImplementedError

    def differentiate(self, leaves: Arrays) -> tuple[Arrays, Backward]:
        """The outputs of f, and what maps their upstream gradients to those of `variables`.

        Both can be differentiated again if the result is to be a function of its own.
        """
        raise NotImplementedError

    def record(self, leaves: Arrays) -> None:
        self.outputs, self._backward = self.differentiate(leaves)

    def backward(self, upstream: Arrays) -> Arrays | None:
        """None asks for another attempt, with an upstream gradient that this one has not used."""
        return self._backward(upstream)

    def run(self, leaves: Arrays) -> Arrays:
        """The outputs of the function under test: f, or at the second order its gradient."""
        if self._gradient_of:
            return self._gradient_of(leaves)
        results = self.function.record(partial(self.argument, leaves))
        if not self.function.examples and framework_of(results[0]) is not self.framework:
            results = list(flatten(results[0], "the output of f").leaves)
        return self.choose(results)

    def take_after(self, real: Claim, around: Callable[[Any], Any]) -> None:
        vars(self)["backward"], self._is_counterpart = around(self.backward), True
        if self._gradient_of and isinstance(real, Autodiff) and real._gradient_of:
            self._gradient_of.take_after(real._gradient_of, around)

    def learn(self, reads_argument: bool) -> None:
        if not self._is_counterpart:
            self.problem.reads_argument = self.reads_argument or reads_argument

    def vacuous_pass(self) -> Report | None:
        # Operators are routinely tested on an empty batch.
        if any(variable.x.size for variable in self.variables):
            return None
        return Report.unmeasured(
            status=Status.PASS,
            resolution=0,
            error_bound=0,
            notes=["Every array is empty, so there was nothing to check."],
            evaluations=len(self.function.record(self.inputs.current)),
        )

    def evaluate_at_x(self) -> Arrays:
        self.record(self.inputs.current_leaves())
        return self.outputs

    def _probe(self) -> Arrays:
        return self.run(self.inputs.current_leaves())

    def _views(self, outputs: Arrays) -> list[Values]:
        read = one_loss if self.function.examples and not self._gradient_of else floats_of
        views = [view for view in map(read, outputs) if view is not None]
        if outputs is self.outputs:
            self._dtypes = [view.dtype for view in views]
        return views

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        found = None
        while found is None:
            upstream = [
                upstream_for(output, values, dtype, self.conjugate, scatter)
                for values, dtype, output in zip(weights, self._dtypes, self.outputs, strict=True)
            ]
            try:
                found = self.watching(upstream, partial(self.backward, upstream))
            except Exception:
                if not scatter:
                    raise
                scatter = False  # refusing a layout is no wrong gradient
        claims = iter(found)
        return [
            convert(next(claims), one, "the gradient", one.path) if one.checked else None
            for one in self.inputs.variables
        ]

    def second_order(self) -> Self:
        """The claim that the framework's derivative of this one is right."""
        claim = type(self)(self.function)
        claim.kind, claim.subject = ClaimKind.VJP, "the second derivative"
        claim.reads_argument = True  # f passed, and a linear f has a constant gradient
        claim._gradient_of = _Gradient(self)
        claim.function = self.function.unreduced()
        return claim


class _Gradient:
    """The gradient of f for fixed random upstream gradients, as a function of x.

    They are made to move with the outputs, or else the derivative of the backward pass with respect
    to them would go unchecked.
    """

    def __init__(self, first: Autodiff) -> None:
        self._first = first
        self._lines: list[tuple[Any, float]] = []
        self._around: Callable[[Backward], Backward] = lambda backward: backward

    def take_after(self, real: Self, around: Callable[[Backward], Backward]) -> None:
        self._lines, self._around = real._lines, around

    def __call__(self, leaves: Arrays) -> Arrays:
        outputs, backward = self._first.differentiate(leaves)
        if not self._lines:
            rng = np.random.default_rng(0)
            self._lines = [self._line(output, rng) for output in self._first.outputs]
        upstream = [
            offset + slope * output if slope else self._like(offset, output)
            for output, (offset, slope) in zip(outputs, self._lines, strict=True)
        ]
        gradients = zip(self._around(backward)(upstream), self._first.variables, strict=True)
        like = self._first.framework.like
        return [
            like(np.zeros(one.x.shape, one.work.dtype), leaves[one.leaves[0]]) if g is None else g
            for g, one in gradients
        ]

    def _like(self, offset: Any, output: Any) -> Any:
        """A counterpart's outputs are wider than the offsets."""
        framework = self._first.framework
        view = framework.view(output)
        assert view is not None
        return offset if offset.dtype == output.dtype else framework.astype(offset, view.dtype)

    def _line(self, output: Any, rng: "np.random.Generator") -> tuple[Any, float]:
        """An offset and a slope that map this output to values of about 1, of either sign."""
        framework = self._first.framework
        view = framework.view(output)
        assert view is not None
        size = float(np.abs(computable(view)).max(initial=0))
        offset = rng.uniform(0.75, 1.5, view.shape) * rng.choice([-1, 1], view.shape)
        if view.dtype.kind == "c":
            offset = offset * np.exp(1j * rng.uniform(0, np.pi, view.shape))
        slope = 0.25 / max(size, 1e-3) if np.isfinite(size) else 0
        return framework.like(cast(np.asarray(offset), view.dtype), output), slope
