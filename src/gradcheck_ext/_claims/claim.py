"""What every form of claim is to the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from .._arrays import Array, Indices, Values
from .._core import ClaimKind, DType, Problem, SparseGradient, Undo, cuda
from .._problem import Function, PyTree, Saved, Stateful
from .._report import Report
from .gradients import Gradient, for_engine, gather

T = TypeVar("T")

Weights = Sequence[Array | cuda.Weights]  # the upstream gradient of each output, in float64
Progress = Callable[[int, int], object]


class Derived(partial[Any]):
    """A vjp or jvp that a framework derived from f, and that is trusted as its autodiff is."""


class Filled(NamedTuple):
    gradients: PyTree
    precision: DType  # the coarsest type that they passed through


class Procedure(ABC):
    """As `grad` or `update`: the user's own forward and backward passes, which start afresh."""

    user: Callable[..., object]

    @abstractmethod
    def __call__(self, x: Any, *args: object, **kwargs: object) -> Filled: ...

    @abstractmethod
    def changed(self, change: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Self:
        """With `change` applied to the user's function inside it."""

    @abstractmethod
    def remembering(self) -> Self:
        """The same, but it leaves the state of each run for the next."""


class Undecidable(BaseException):
    """Ends the check as inconclusive, for this reason. No handler of the errors of f catches it."""


class Restart(BaseException):
    """The claim has learnt how f must be called, from a call that may have spoilt x."""


class Dispatcher(Protocol):
    """Evaluates f elsewhere, at points that the engine has encoded."""

    concurrency: int

    def evaluate(self, moves: Sequence[bytes], poll: Callable[[], None]) -> list[list[Array]]: ...

    def restrict(self, rows_read: Mapping[int, Indices]) -> None: ...

    def of_counterpart(self, claim: "Claim", source: Any) -> "Dispatcher": ...


class Counterparts(Protocol):
    """Makes the same claim in a wider type, or by a reference, when the engine asks for it."""

    def describe(self, problem: Problem) -> None: ...


class Claim:
    """With its function, all that the engine calls back. As it is, a gradient that is given."""

    kind = ClaimKind.GIVEN
    subject = "grad"
    reads_argument = False  # whether a framework's graph shows that f does
    reads_record = False  # whether it pulls back through what f last saved at x
    skips_non_finite = False  # outputs that are NaN or infinite at x
    problem: Problem  # while the engine runs

    def __init__(self, function: Function, given: Any, conjugate: bool) -> None:
        self.function, self.given, self.conjugate = function, given, conjugate
        self.inputs = function.inputs
        self.reads_argument |= isinstance(given, Procedure)
        if isinstance(given, Derived):
            self.reads_argument = self.skips_non_finite = True
        self.evaluate = function.evaluate
        self.flatten: Callable[[PyTree], list[Values]] = function.flatten
        self.progress: Progress | None = None
        self.dispatcher: Dispatcher | None = None
        self.counterparts: Counterparts | None = None
        self.notes = list(self.inputs.notes)
        self.roundings: dict[int, float] = {}  # of the variables whose claim is read from a step
        self._has_run = False

    def take_after(self, real: "Claim", around: Callable[[Any], Any]) -> None:
        """Makes this the counterpart of `real`. `around` is for a framework's backward passes."""

    def prepare(self, undo: Undo) -> None:
        """Comes before the engine's work, and `undo` after it."""

    def vacuous_pass(self) -> Report | None:
        """The report, if the claim has no entries to be wrong in and that is not a mistake."""
        return None

    def amend(self, report: Report) -> Report:
        """Adds what the engine could not know."""
        return report.with_notes(self.notes)

    def restrict(self, rows_read: Mapping[int, Indices]) -> None:
        self.inputs.restrict(rows_read)
        if isinstance(f := self.function.call.f, Stateful):
            f.restrict(rows_read)
        if self.dispatcher:
            self.dispatcher.restrict(rows_read)

    def evaluate_at_x(self) -> PyTree:
        return self.evaluate()

    def pull_back(self, weights: Weights, scatter: bool) -> list[Values | SparseGradient | None]:
        return for_engine(self.guarded_gradients(weights, scatter), self.conjugate)

    def guarded_gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        f = self.function.call.f
        if isinstance(f, Stateful) and not self._has_run:
            gradients = f.around_claim(partial(self.gradients, weights, scatter))
        else:
            gradients = self.gradients(weights, scatter)
        self._has_run = True
        return gradients

    def filled(self, result: Filled) -> list[Gradient]:
        self.problem.inner_precision = min(self.problem.inner_precision, result.precision)
        return gather(self.inputs, result.gradients, ".grad")

    def gradients(self, weights: Weights, scatter: bool) -> list[Gradient]:
        return gather(self.inputs, self.given, "grad")

    def watching(self, upstream: Sequence[object], backward: Callable[[], T]) -> T:
        """Runs a backward pass, and the first time notes whether it wrote to `upstream`."""
        saved = [] if self._has_run else Saved.each((("u", one) for one in upstream), room=0)
        result = backward()
        if any(one.has_changed() for one in saved):
            self.notes.append(
                "The backward pass overwrites its upstream gradient. That spoils the gradient of "
                "anything else that is handed the same array, as in a residual connection."
            )
        return result
