"""A framework's own reverse mode as the claim: the part that is the same for all of them."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from . import _core, _gradients
from ._arrays import Array, cast, computable, real_view
from ._claims import Claim
from ._frameworks import framework_of, resident
from ._function import Function, one_loss, upstream_for
from ._gradients import Gradient
from ._report import Coverage, Report, Status
from ._trees import flatten
from ._variables import Variable

Backward = Callable[[Sequence[Any]], Sequence[Any]]


class Autodiff(Claim):
    """f is recorded whenever it is evaluated at x, and the last record is pulled back through."""

    subject = "the backward pass"
    skips_non_finite = True  # such as the -inf of a mask

    def __init__(self, function: Function) -> None:
        super().__init__(function, None, function.inputs.conjugate)
        self.kind = _core.GRAD if function.reduce else _core.VJP
        self.evaluate, self.flatten = self._probe, self._views
        self.framework = self.inputs.framework
        self.notes: list[str] = []
        self.outputs: Sequence[Any] = []  # of the last record
        self._dtypes: list[np.dtype[Any]] = []  # of those outputs
        self._gradient_of: Callable[[Sequence[Any]], Sequence[Any]] | None = None

        for variable in self.inputs.variables:
            if variable.checked and not self.follows(self.inputs.tree.leaves[variable.leaves[0]]):
                variable.checked = False
                self.notes.append(
                    f"{variable.name} was held fixed: {self.framework.name} cannot follow it."
                )
        self.variables: list[Variable] = [one for one in self.inputs.variables if one.checked]
        if not self.variables:
            raise ValueError(
                f"wrt names no array that {self.framework.name} can differentiate; name one, or "
                "give a claim"
            )

    def follows(self, leaf: Any) -> bool:
        """Whether the framework can differentiate with respect to this leaf."""
        return True

    def choose(self, results: list[Any]) -> list[Any]:
        """Those of the things that f returned whose derivatives are checked."""
        raise NotImplementedError

    def differentiate(self, leaves: Sequence[Any]) -> tuple[Sequence[Any], Backward]:
        """The outputs of f, and what maps their upstream gradients to those of `variables`.

        Both can be differentiated again if the result is to be a function of its own.
        """
        raise NotImplementedError

    def record(self, leaves: Sequence[Any]) -> None:
        self.outputs, self._backward = self.differentiate(leaves)

    def backward(self, upstream: list[Any]) -> Sequence[Any]:
        return self._backward(upstream)

    def run(self, leaves: Sequence[Any]) -> Sequence[Any]:
        """The outputs of the function under test: f, or at the second order its gradient."""
        if self._gradient_of:
            return self._gradient_of(leaves)
        results = self.function.results(self.inputs.tree.rebuild(leaves))
        if not self.function.examples and framework_of(results[0]) is not self.framework:
            results = list(flatten(results[0], "the output of f").leaves)
        return self.choose(results)

    def running(self, problem: _core.Problem) -> AbstractContextManager[None]:
        self.problem = problem
        return super().running(problem)

    def learn(self, reads_argument: bool) -> None:
        self.problem.learn(self.reads_argument or reads_argument, self.inner_precision)

    def vacuous_pass(self) -> Report | None:
        # Operators are routinely tested on an empty batch.
        if any(variable.x.size for variable in self.variables):
            return None
        evaluations = len(self.function.results(self.inputs.tree.rebuild(self.inputs.tree.leaves)))
        notes = ["Every array is empty, so there was nothing to check."]
        return Report(
            Status.PASS, [], [], 0, Coverage(0, 0, 0), None, "", notes, [], [], evaluations
        )

    def amend(self, report: Report) -> Report:
        if not self.notes:
            return report
        return dataclasses.replace(report, notes=[*report.notes, *self.notes])

    def evaluate_at_x(self) -> Sequence[Any]:
        self.record(self.inputs.current_leaves())
        return self.outputs

    def _probe(self) -> Sequence[Any]:
        return self.run(self.inputs.current_leaves())

    def _views(self, outputs: Sequence[Any]) -> list[Array]:
        if self.function.examples and not self._gradient_of:
            views: list[Any] = [one_loss(output) for output in outputs]
        else:
            views = [resident(output) or self.framework.view(output) for output in outputs]
        if outputs is self.outputs:
            self._dtypes = [view.dtype for view in views]
        return [real_view(view) for view in views]

    def gradients(self, weights: Sequence[Array], scatter: bool) -> list[Gradient]:
        upstream = [
            upstream_for(output, values, dtype, self.conjugate, scatter)
            for values, dtype, output in zip(weights, self._dtypes, self.outputs, strict=True)
        ]
        try:
            claims = iter(self.backward(upstream))
        except Exception:
            if not scatter:
                raise
            return self.gradients(weights, scatter=False)  # refusing a layout is no wrong gradient
        return [
            _gradients.convert(next(claims), one, "the gradient", one.path) if one.checked else None
            for one in self.inputs.variables
        ]

    def second_order(self, hvp: Callable[..., Any] | None) -> Claim:
        if hvp is not None:
            return super().second_order(hvp)
        return type(self)(self.function)._of_gradient(self)

    def _of_gradient(self, first: "Autodiff") -> Self:
        self.kind, self.subject = _core.VJP, "the second derivative"
        self.reads_argument = True  # f passed, and a linear f has a constant gradient
        self._gradient_of = _Gradient(first)
        self.function = self.function.unreduced()
        return self


class _Gradient:
    """The gradient of f for fixed random upstream gradients, as a function of x.

    They are made to move with the outputs, or else the derivative of the backward pass with respect
    to them would go unchecked.
    """

    def __init__(self, first: Autodiff) -> None:
        self._first = first
        self._lines: list[tuple[Any, float]] = []

    def __call__(self, leaves: Sequence[Any]) -> list[Any]:
        outputs, backward = self._first.differentiate(leaves)
        if not self._lines:
            rng = np.random.default_rng(0)
            self._lines = [self._line(output, rng) for output in self._first.outputs]
        upstream = [
            offset + slope * output if slope else offset
            for output, (offset, slope) in zip(outputs, self._lines, strict=True)
        ]
        gradients = zip(backward(upstream), self._first.variables, strict=True)
        zeros = self._first.framework.like
        return [
            zeros(np.zeros(one.x.shape, one.x.dtype), leaves[one.leaves[0]]) if g is None else g
            for g, one in gradients
        ]

    def _line(self, output: Any, rng: np.random.Generator) -> tuple[Any, float]:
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
