"""What a check found."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from . import _core
from ._trees import Path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, slots=True)
class Finding:
    """One entry, measured alone.

    For an array-valued f, the numbers are derivatives of a random weighted sum of its outputs.
    Of a complex entry, they are the real parts, or the imaginary ones if `imaginary` is set.
    """

    path: Path
    index: tuple[int, ...]
    claimed: float
    measured: float
    error: float
    imaginary: bool = False


@dataclass(frozen=True, slots=True)
class Coverage:
    examined: int
    total: int
    nonzero_outside: int  # non-zero claims that were not examined


@dataclass(frozen=True, slots=True)
class Cause:
    kind: str
    extent: str
    advice: str


@dataclass(frozen=True, slots=True)
class ArrayReport:
    path: Path
    name: str
    shape: tuple[int, ...]
    status: Status
    resolution: float
    coverage: Coverage


@dataclass(frozen=True, slots=True)
class StepResidual:
    step: float
    residual: float
    error: float


@dataclass(frozen=True, repr=False, slots=True)
class Report:
    """True for a pass alone. Print it for a summary; docs/reports.md explains each field."""

    status: Status
    findings: list[Finding]
    entries: list[Finding]
    resolution: float
    coverage: Coverage
    cause: Cause | None
    reason: str
    notes: list[str]
    arrays: list[ArrayReport]
    residuals: list[StepResidual]
    evaluations: int

    def __bool__(self) -> bool:
        return self.status == Status.PASS

    def __repr__(self) -> str:
        return _core.summary(self)

    def _repr_html_(self) -> str:
        from ._html import to_html

        return to_html(self)

    def to_json(self) -> str:
        """The report as JSON text, with a `format_version`."""
        from ._json import to_json

        return to_json(self)

    def plot(self) -> "Figure":
        """Where the fault lies, and the residual against the step. Needs matplotlib."""
        from ._plot import plot

        return plot(self)


def from_engine(
    result: tuple[Any, ...], paths: Sequence[Path], conjugate: bool, calls_per_evaluation: int
) -> Report:
    status, findings, entries, resolution, coverage, cause, reason, notes = result[:8]
    arrays, residuals, evaluations = result[8:]

    def finding(fields: tuple[Any, ...]) -> Finding:
        number, index, claimed, measured, error, imaginary = fields
        sign = -1 if imaginary and not conjugate else 1
        return Finding(paths[number], index, sign * claimed, sign * measured, error, imaginary)

    return Report(
        Status(status),
        [finding(one) for one in findings],
        [finding(one) for one in entries],
        resolution,
        Coverage(*coverage),
        cause and Cause(*cause),
        reason,
        notes,
        [
            ArrayReport(path, name, shape, Status(verdict), worth, Coverage(*covered))
            for path, (name, shape, verdict, worth, covered) in zip(paths, arrays, strict=True)
            if covered[1] > 0
        ],
        [StepResidual(*one) for one in residuals],
        evaluations * calls_per_evaluation,
    )
