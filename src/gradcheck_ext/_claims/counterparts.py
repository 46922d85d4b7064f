"""The counterparts of a claim, which the engine asks for: in a wider type, and by a reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._arrays import NUMPY, DeviceArray, DType, Values, cast
from .._core import Access, Problem, Reference
from .._core import DType as Precision
from .._problem import Call, Function, Recipe, StandIns, Stateful, can_afford
from .autodiff import Autodiff
from .claim import Claim, Weights
from .engine import problem_of
from .explicit import Jvp
from .forms import Forms
from .gradients import Gradient
from .widening import Widener, widener_for
from .widening.slots import Holdings

_CALLBACKS = ("evaluate", "evaluate_at_x", "flatten", "pull_back")
_DTYPES: dict[Precision, DType] = {
    Precision.FLOAT64: np.dtype(np.float64),
    Precision.FLOAT32: np.dtype(np.float32),
}


@dataclass(frozen=True)
class Source:
    """All that makes a counterpart's function, here or on a worker."""

    recipe: Recipe
    call: Call
    wide: DType | None

    def build(self, claim_of: Callable[[Function, Widener], Claim]) -> Claim:
        widener = widener_for(StandIns(self.recipe, self.wide))
        call = _changed(self.call, widener.forward)
        claim: Claim = widener.callback(lambda: claim_of(Function(call, widener.inputs), widener))()
        for name in _CALLBACKS:
            setattr(claim, name, widener.callback(getattr(claim, name)))
        return claim


def _changed(call: Call, change: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Call:
    f: Any = call.f
    changed: Any = f.changed(change) if isinstance(f, Stateful) else change(f)
    return replace(call, f=changed)


class _Borrowed(Claim):
    """The real claim, against another function's values."""

    def __init__(self, function: Function, real: Claim) -> None:
        super().__init__(function, real.given, real.conjugate)
        self.kind, self._real = real.kind, real
        if isinstance(real, Jvp):
            self.inputs.make_tangents()

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        self._real.evaluate_at_x()
        return self._real.gradients(weights, scatter)

    def push_forward(self) -> list[Values]:
        assert isinstance(self._real, Jvp)
        for real, own in zip(self._real.inputs.variables, self.inputs.variables, strict=True):
            assert real.tangent is not None and own.tangent is not None
            if isinstance(real.tangent, DeviceArray):
                real.tangent.fill(own.tangent)  # type: ignore[arg-type]
            else:
                real.tangent[...] = cast(np.asarray(own.tangent), real.tangent.dtype)
        return self._real.push_forward()


class Counterparts:
    """Of claim number `number` among those that `forms` makes of `call`."""

    def __init__(
        self,
        real: Claim,
        call: Call,
        forms: Forms,
        number: int,
        widen: bool,
        reference: Callable[..., Any] | None,
    ) -> None:
        self._real, self._call, self._forms, self._number = real, call, forms, number
        self._may_widen = widen and not real.function.native_loss
        self._is_of_f = real.function.call.f is call.f  # and not of the user's gradient
        self._reference = reference if self._is_of_f else None

    def describe(self, problem: Problem) -> None:
        problem.may_widen = self._may_widen
        if self._reference:
            is_numpy = self._real.inputs.framework is NUMPY
            problem.reference = Reference.FUNCTION if is_numpy else Reference.DERIVATIVE

    def widened(self, precision: Precision) -> Claim | None:
        def claim_of(function: Function, widener: Widener) -> Claim:
            if isinstance(self._real, Jvp):
                return _Borrowed(function, self._real)
            return self._forms.changed(widener).claims(function)[self._number]

        return self._build(self._call, _DTYPES[precision], claim_of)

    def reference(self, precision: Precision | None) -> Claim | None:
        def claim_of(function: Function, _: Widener) -> Claim:
            if function.inputs.framework is NUMPY:
                return _Borrowed(function, self._real)
            is_second = isinstance(self._real, Autodiff) and self._number > 0
            claim = Forms(order=1 + is_second).claims(function)[-1]
            claim.conjugate = self._real.conjugate
            return claim

        reference = self._reference
        assert reference
        call = replace(_changed(self._call, lambda _: reference), returns_gradient=False)
        return self._build(call, None if precision is None else _DTYPES[precision], claim_of)

    def _build(
        self, call: Call, wide: DType | None, claim_of: Callable[[Function, Widener], Claim]
    ) -> Claim | None:
        real = self._real
        if wide is not None and not can_afford(real.inputs, wide):
            return None

        def like_the_real_one(function: Function, widener: Widener) -> Claim:
            claim = claim_of(function, widener)
            claim.take_after(real, widener.autodiff)
            claim.skips_non_finite = real.skips_non_finite
            evaluate = claim.evaluate

            def showing_the_real_arrays() -> Any:
                real.inputs.write_through()
                return evaluate()

            claim.evaluate = showing_the_real_arrays
            return claim

        real.inputs.write_through()
        source = Source(real.inputs.recipe(), call, wide)
        claim = source.build(like_the_real_one)
        if wide is not None and not isinstance(call.f, Stateful):  # which looks after its own
            holdings = Holdings(call.f, call.args, call.kwargs, real.given)
            for name in _CALLBACKS if holdings else ():
                setattr(claim, name, partial(holdings.keep_narrow, getattr(claim, name)))
        claim.progress = real.progress
        if real.dispatcher and self._reference is None:
            claim.dispatcher = real.dispatcher.of_counterpart(claim, source)
        claim.problem = problem_of(claim)
        is_in_place = all(one.access == Access.IN_PLACE for one in real.inputs.variables)
        claim.problem.reads_argument |= real.problem.reads_argument or is_in_place
        return claim
