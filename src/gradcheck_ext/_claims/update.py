"""A plain SGD step as the claim: the gradient is what it subtracts, over the learning rate."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from .._arrays import (
    BFLOAT16_BITS,
    NUMPY,
    Array,
    DType,
    cast,
    computable,
    floats_of,
    framework_of,
    on_host,
)
from .._core import Access, ClaimKind, Undo
from .._problem import Function, Variable, flatten
from .._problem.state import save_state
from .._report import Finding, Report, Status
from .._storage import has_room
from .claim import Claim, Procedure, Weights
from .gradients import Gradient, RowSparse, convert

# A step rounds a weight once for each time that its id comes up.
_MOST_ROUNDINGS = 1024

_ALIKE = 0.02  # how near the ratios must be that show a pattern

_ADVICE = "Only a plain SGD step is a gradient. Take one for the check, with no momentum or decay."


class Witness(NamedTuple):
    """A wrong entry, with its weight and what one rounding of that does to the claim."""

    finding: Finding
    weight: float
    rounding: float


class Update(Claim):
    kind = ClaimKind.GRAD
    subject = "update"

    def __init__(self, function: Function, given: Callable[..., Any], lr: float) -> None:
        super().__init__(function, given, conjugate=True)
        self._lr = lr
        self._real = self._latest = self  # of this and its counterparts, the last to have stepped
        self._stepped: set[int] = set()
        for one in self.inputs.variables:
            if one.checked and one.framework.name == "JAX":
                raise TypeError(
                    f"update changes x in place, but {one.name} is a JAX array; give "
                    "grad=lambda x: (x - step(x)) / lr, or NumPy arrays"
                )
        if not has_room(sum(one.x.size * one.work.dtype.itemsize for one in self.inputs.variables)):
            raise ValueError("the weights must be saved before a step, and do not fit in memory")

    def take_after(self, real: Claim, around: Callable[[Any], Any]) -> None:
        assert isinstance(real, Update)
        self._real, self.subject = real, real.subject

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        with Undo() as undo:
            self._save_state(undo)
            if self._real is not self:  # the step may reach the real weights by another way
                for leaf in self._real._weights():
                    _save(leaf, undo)
            gradients = self._step()
        if not self._real._stepped <= self._stepped:
            raise TypeError("the step does not reach the copies of x")
        self._real._latest = self
        return gradients

    def _weights(self) -> list[Any]:
        leaves = self.inputs.current_leaves()
        return [leaves[one.leaves[0]] for one in self.inputs.variables]

    def _save_state(self, undo: Undo) -> None:
        call, inputs = self.function.call, self._real.inputs
        weights = [*map(inputs.leaf_of, inputs.variables), *(one.work for one in inputs.variables)]
        step = self._real.given
        roots = [step.user if isinstance(step, Procedure) else step, call.args, call.kwargs]
        save_state(roots, [one for one in weights if hasattr(one, "shape")], undo)

    def _step(self, lasting: Collection[int] = ()) -> list[Gradient]:
        leaves, variables = self.inputs.current_leaves(), self.inputs.variables
        weights = [leaves[one.leaves[0]] for one in variables]
        x = self.inputs.tree.rebuild(leaves)
        with Undo() as undo:
            before = [_save(one, undo, k in lasting) for k, one in enumerate(weights)]
            result = self.function.call.apply(self.given, x)
            filled = self.filled(result) if isinstance(self.given, Procedure) else None
            after = flatten(x, "x after the step").leaves
            if len(after) != len(leaves):
                raise ValueError("update has changed the structure of x; only step its arrays")
            self.roundings = {}
            gradients = [
                self._read(k, one, before[k], after[one.leaves[0]], filled and filled[k])
                if one.checked
                else None
                for k, one in enumerate(variables)
            ]
        if not self._stepped and filled is None and _is_another(result, x):
            raise TypeError(
                "update returned new weights and left x as it was; write them into x, as in "
                "x -= lr * gradient"
            )
        return gradients

    def _read(
        self, number: int, variable: Variable, before: Array, leaf: Any, filled: Any
    ) -> Gradient:
        old, new = (np.atleast_1d(computable(one)) for one in (before, _values(leaf)))
        rows = np.flatnonzero((old != new).any(axis=tuple(range(1, old.ndim))))
        if not rows.size and filled is not None:
            return filled  # type: ignore[no-any-return]
        if rows.size:
            self._stepped.add(number)
        sizes = np.abs(old[rows] if rows.size else old[:: len(old) // 1024 + 1])
        largest = float(sizes.max(initial=0, where=np.isfinite(sizes)))
        self.roundings[number] = _epsilon(before.dtype) * largest / self._lr
        values = (old[rows] - new[rows].astype(np.result_type(new, float))) / self._lr
        claim: Any = RowSparse(rows, values)
        if before.ndim == 0 or 2 * len(rows) > len(old):
            claim = np.zeros(old.shape, values.dtype)
            claim[rows] = values
        return convert(claim, variable, "the step", variable.path)

    def amend(self, report: Report) -> Report:
        report = super().amend(report)
        variables = enumerate(self.inputs.variables)
        idle = [
            one.name
            for k, one in variables
            if one.checked and one.x.size and k not in self.roundings
        ]
        if report and idle:
            others = f" and {len(idle) - 1} more" if len(idle) > 1 else ""
            return report.with_notes(
                [f"No step was taken in {idle[0]}{others}; .grad was checked."]
            )
        if report.status != Status.FAIL:
            return report
        for one in self.inputs.variables:  # the engine has let go of its copies
            if one.access == Access.COPY and isinstance(one.work, np.ndarray):
                one.work[...] = one.x
        paths = self.inputs.paths
        witnesses = [self.witness(paths.index(one.path), one) for one in report.findings]
        return reconsidered(
            report, [one for one in witnesses if one], lambda: self.keeps_state(self._unread())
        )

    def witness(self, number: int, finding: Finding) -> Witness | None:
        """None for a weight that has a gradient, and takes no step."""
        if number not in self._latest.roundings:
            return None
        x = on_host(self.inputs.variables[number].x)
        weight = complex(computable(np.asarray(x[finding.index])))
        size = max(abs(weight), abs(finding.claimed) * self._lr)
        epsilon = _epsilon(self._latest.inputs.variables[number].work.dtype)
        part = weight.imag if finding.imaginary else weight.real
        return Witness(finding, part, epsilon / 2 * size / self._lr)

    def _unread(self) -> list[int]:
        """The stepped arrays that f does not read: an optimizer's state, kept among the weights."""
        unread = []
        for number in sorted(self._stepped) if len(self._stepped) > 1 else ():
            leaf = self._weights()[number]
            with Undo() as undo, suppress(Exception), np.errstate(all="ignore"):
                values = _save(leaf, undo)
                framework_of(leaf).upload(leaf, cast(np.full(values.shape, np.nan), values.dtype))
                if all(
                    np.isfinite(computable(on_host(y))).all() for y in self.flatten(self.evaluate())
                ):
                    unread.append(number)
        return unread

    def keeps_state(self, state: Collection[int] = ()) -> bool:
        """Whether a second step from the same weights is another than the first."""
        with Undo() as undo:
            self._save_state(undo)
            for leaf in self._weights() if state else ():
                _save(leaf, undo)
            if isinstance(self.given, Procedure):
                undo.push(setattr, self, "given", self.given)
                self.given = self.given.remembering()
            first, second = (list(map(_norm, self._step(state))) for _ in range(2))
        return any(abs(first[k] - second[k]) > _ALIKE * first[k] for k in self._stepped - {*state})


def reconsidered(
    failure: Report, witnesses: Sequence[Witness], keeps_state: Callable[[], bool]
) -> Report:
    """Inconclusive if rounding or another optimizer explains every wrong entry."""
    if len(witnesses) < len(failure.findings):
        return failure
    claimed, measured = (
        np.array([getattr(one.finding, field) for one in witnesses])
        for field in ("claimed", "measured")
    )
    weights = np.array([one.weight for one in witnesses])
    roundings = np.array([one.rounding for one in witnesses])
    with np.errstate(all="ignore"):
        if witnesses and (abs(claimed - measured) < _MOST_ROUNDINGS * roundings).all():
            reason = (
                "the step is so small that it may be lost in the rounding of the weights. Raise lr."
            )
        elif _are_alike(claimed * np.sign(measured)) and not _are_alike(abs(measured)):
            reason = f"every weight takes a step of one size, as under Adam or Adagrad. {_ADVICE}"
        elif _are_alike((claimed - measured) / weights) and not _are_alike(claimed / measured):
            reason = f"the step also decays the weights. {_ADVICE}"
        elif keeps_state():
            reason = f"the step depends on the one before, as under momentum or Adam. {_ADVICE}"
        else:
            return failure
    return failure.undecided(reason)


def _are_alike(values: Array) -> bool:
    """Whether there are several, all near one positive number."""
    return len(values) > 2 and bool(0 < values.max() < values.min() * (1 + _ALIKE))


def _is_another(result: object, x: object) -> bool:
    """Whether it has the arrays that x has, and none of the same."""
    new, old = (flatten(one, "the result of update").leaves for one in (result, x))
    shapes = [[getattr(one, "shape", ()) for one in leaves] for leaves in (new, old)]
    return shapes[0] == shapes[1] and any(shapes[0]) and not any(map(is_, new, old))


def _norm(gradient: Any) -> float:
    values = getattr(gradient, "values", gradient)
    return float(np.linalg.norm(computable(values))) if isinstance(values, np.ndarray) else 0


def _epsilon(dtype: DType) -> float:
    is_bfloat16 = dtype == BFLOAT16_BITS or dtype.name == "bfloat16"
    return 2**-7 if is_bfloat16 else float(np.finfo(dtype).eps)


def _values(leaf: object) -> Array:
    values = floats_of(leaf)
    assert values is not None
    return on_host(values)


def _save(leaf: Any, undo: Undo, stays: bool = False) -> Array:
    values = _values(leaf).copy()
    if framework_of(leaf).is_mutable(leaf) and not stays:
        undo.push(_put_back, leaf, values)
    return values


def _put_back(leaf: Any, values: Array) -> None:
    if not NUMPY.equal(NUMPY.bits(_values(leaf)), NUMPY.bits(values)):
        framework_of(leaf).upload(leaf, values)
