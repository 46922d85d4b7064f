"""One recorded call of an op, and how it is checked alone."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..._problem.template import Template
from ..._report import Op, Report, ReportData, Status

T = TypeVar("T")

Options = Mapping[str, Any]  # keywords of `check`


class Origin(NamedTuple):
    """The op, as the user knows it."""

    name: str
    rule: str  # its function that holds the derivative, if there is one
    source: str
    subject: Any  # the class, function or module
    parameters: tuple[str, ...] = ()
    definition: Any = None  # something in the file that defines it, if the subject is not

    def is_named(self, wanted: object) -> bool:
        """By name, with or without its rule, package or namespace; or as the thing itself."""
        if not isinstance(wanted, str):
            return self.subject is wanted or self.subject is getattr(wanted, "__self__", wanted)
        bare = self.name.removeprefix("torch.compile(").removesuffix(")").replace("::", ".")
        full = f".{getattr(self.subject, '__module__', '')}.{bare}"
        ending = "." + wanted.replace("::", ".")
        endings = ((full + more).endswith(ending) for more in ("", f".{self.rule}", ".apply"))
        return wanted == self.name or any(endings)


def source_of(function: Any) -> str:
    """Its file and line, behind any decorators."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else "<native code>"


def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    """The positional ones."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)


def undecided(report: ReportData, reason: str) -> Report:
    return Report.unmeasured(reason=reason, evaluations=report.evaluations)


def excused(failure: ReportData) -> Report:
    return undecided(
        failure, "it holds an op that is skipped, and so is no derivative. Skip it too."
    )


def followed_by(first: Report, second: Report, prevails: bool) -> Report:
    return (second if prevails else first).replace(
        evaluations=first.evaluations + second.evaluations
    )


class Unreplayable(BaseException):
    """Says why. No handler of the errors of f catches it."""


class RecordedCall(ABC):
    def __init__(self, origin: Origin, module: str | None, template: Template) -> None:
        self.origin, self.module, self.template = origin, module, template
        self.count = 1  # of the calls that are like it
        self.differentiated: set[str] = set()  # the names of arrays
        self.upstream: dict[int, Any] = {}  # by the number of the output
        self.used: set[int] = set()  # the outputs that a loss is known to depend on
        self.outputs: list[int] = []  # that have a gradient
        self.order = 1  # of the derivatives that were taken
        self.uniform: list[str] = []  # the arrays whose entries are all equal
        self.holds_ops = self.holds_skipped = False
        self.is_region = False  # whose ops ran compiled, and were not seen
        self.is_own = False  # whether it is the framework's, and recorded for the ops that it holds

    @abstractmethod
    def floats(self) -> list[str]:
        """The names of the arrays that could be differentiated."""

    @abstractmethod
    def without_gradient(self, names: list[str]) -> list[str]:
        """Those for which the backward pass gives nothing but zeros."""

    @abstractmethod
    def examine(self, names: list[str], options: Options, is_real: bool) -> Report:
        """Checks the derivative by these arrays, under random upstream gradients or the real one."""

    @abstractmethod
    def has_real_upstream(self) -> bool:
        """Whether there was one that is finite and not zero."""

    @abstractmethod
    def save(self, options: Options, folder: str) -> str:
        """Writes its inputs and a script that checks it, and returns the path of the script."""

    def chosen(self) -> list[str]:
        return [name for name in self.floats() if name in self.differentiated]

    def use(self) -> tuple[Hashable, ...]:
        """What a check depends on besides the kind of call."""
        return (
            tuple(self.chosen()),
            tuple(filter(self.is_wanted, self.outputs)),
            bool(self.upstream),
            self.order,
        )

    def is_wanted(self, output: int) -> bool:
        return not self.used or output in self.used

    def attempt(self, replay: Callable[[], T]) -> T | Report:
        try:
            return replay()
        except Unreplayable as reason:
            return Report.unmeasured(reason=str(reason))
        except Exception as error:
            message = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            return Report.unmeasured(reason=f"it could not be replayed alone ({message}).")

    def check(self, options: Options) -> Op:
        how = partial(self._check, self.chosen()) if self.differentiated else self._check_all_floats
        report = self.attempt(partial(how, options))
        if report.status == Status.FAIL and self.holds_skipped:
            report = excused(report)
        origin = self.origin
        save = partial(self.save, options) if report.status == Status.FAIL else None
        return Op(origin.name, self.module, origin.source, report, origin.rule, self.count, save)

    def against_the_real_run(self, report: Report, options: Options) -> Report:
        """Amends the verdict on a replay, where what really happened says more."""
        return report

    def _check(self, chosen: list[str], options: Options) -> Report:
        order = max(self.order, options.get("order", 1))
        report = self.examine(chosen, {**options, "order": order}, is_real=False)
        report = report.with_notes(list(self._notes()) if report else [])
        # The real upstream gradient may all but cancel, so it is asked only to show a fault.
        options = {**options, "order": 1, "resolution": None}
        if report.status != Status.FAIL and self.has_real_upstream():
            real = self.examine(chosen, options, is_real=True)
            note = "It fails under its real upstream gradient alone."
            report = followed_by(report, real.with_notes([note]), real.status == Status.FAIL)
        return self.against_the_real_run(report, options)

    def _notes(self) -> Iterator[str]:
        if unused := [str(k) for k in self.outputs if not self.is_wanted(k)]:
            yield f"Outputs that no loss depends on were left out: number {', '.join(unused)}."
        if self.uniform:
            yield (
                f"All entries of {' and '.join(self.uniform)} are equal, as at the start of training. "
                "That can hide a fault, so check a later step too."
            )

    def _check_all_floats(self, options: Options) -> Report:
        """Where nothing was differentiated, a mask looks like a weight whose gradient is missing."""
        names = self.floats()
        silent = self.without_gradient(names)
        report = self._check(names, options)
        if report.status != Status.FAIL or not silent:
            return report
        if rest := [name for name in names if name not in silent]:
            report = followed_by(report, self._check(rest, options), True)
            if report.status == Status.FAIL:
                return report
        reason = (
            f"it gives no gradient for {silent[0]}, and nothing was differentiated to show whether "
            "one is needed. Record a call that takes the gradient."
        )
        return undecided(report, reason)
