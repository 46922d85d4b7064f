"""The engine's report, with the path in x of each array that it speaks of."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from operator import add
from typing import Generic, NamedTuple, Self, TypeVar

from .._core import ArrayReport as EngineArray
from .._core import Cause, Coverage, StepResidual
from .._core import Finding as EngineFinding
from .._core import Report as Result

Path = tuple[Hashable, ...]
T = TypeVar("T")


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
    rank: int | None = None  # that holds it, in a check with a process group


class Placement(NamedTuple):
    """Of an array that one rank holds."""

    rank: int
    offset: tuple[int, ...] | None  # in the whole, if that is known


@dataclass(frozen=True, slots=True)
class ArrayReport:
    path: Path
    name: str
    shape: tuple[int, ...]
    status: Status
    resolution: float
    coverage: Coverage
    error_bound: float
    constant: bool
    rows_read: int

    @classmethod
    def at(cls, path: Path, array: EngineArray) -> Self:
        fields = array.as_dict()
        fields.update(shape=tuple(array.shape), status=Status(array.status))
        return cls(path, **fields)


@dataclass(frozen=True)
class Op:
    """An op or a submodule that was checked alone."""

    name: str
    module: str | None  # its path in the outermost module
    source: str  # file:line
    report: "ReportData"
    rule: str = ""  # its function that holds the derivative
    calls: int = 1  # that are like the one that was checked, that one included
    _save: Callable[[str], str] | None = field(default=None, repr=False, compare=False)

    def save(self, folder: str | os.PathLike[str]) -> str:
        """Writes the inputs of a failure and a script that shows it. Returns the script's path."""
        if self._save is None:
            raise ValueError(
                f"the inputs of {self.name} were not kept; only those of a failure are"
            )
        return self._save(os.fspath(folder))

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_save": None}


class _Field(Generic[T]):
    """The engine's field of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, report: "ReportData | None", owner: type) -> T:
        return self if report is None else getattr(report.result, self._name)  # type: ignore[return-value]


@dataclass(frozen=True, repr=False)
class ReportData:
    result: Result
    paths: Sequence[Path]  # one for each of the result's arrays
    ops: Sequence[Op] = field(default_factory=list)
    is_of_whole: bool = True  # otherwise the result only sums up the ops
    placements: Sequence[Placement] = ()

    resolution = _Field[float]()
    error_bound = _Field[float]()
    coverage = _Field[Coverage]()
    cause = _Field[Cause | None]()
    reason = _Field[str]()
    method = _Field[str]()
    notes = _Field[list[str]]()
    residuals = _Field[list[StepResidual]]()
    evaluations = _Field[int]()

    @property
    def status(self) -> Status:
        return Status(self.result.status)

    @cached_property
    def findings(self) -> list[Finding]:
        return list(map(self._located, self.result.findings))

    @cached_property
    def entries(self) -> list[Finding]:
        return list(map(self._located, self.result.entries))

    @cached_property
    def arrays(self) -> list[ArrayReport]:
        pairs = zip(self.paths, self.result.arrays, strict=True)
        return [ArrayReport.at(path, one) for path, one in pairs if one.coverage.total > 0]

    @property
    def calls_left_out(self) -> int:
        """For being like one that was checked."""
        return sum(op.calls - 1 for op in self.ops)

    def __bool__(self) -> bool:
        return self.result.status == Status.PASS

    @classmethod
    def unmeasured(cls, **fields: object) -> Self:
        """A report that the engine had no part in."""
        unknown = Result(resolution=math.inf, error_bound=math.inf)
        return cls(unknown.replace(**fields), [])

    def replace(self, **fields: object) -> Self:
        """A copy with other values for some of the engine's fields."""
        return replace(self, result=self.result.replace(**fields))

    def undecided(self, reason: str) -> Self:
        """An inconclusive report in place of this one."""
        return self.unmeasured(reason=reason, evaluations=self.evaluations, notes=self.notes)

    def with_notes(self, notes: Sequence[str]) -> Self:
        return self.replace(notes=list(dict.fromkeys([*self.notes, *notes]))) if notes else self

    def _located(self, one: EngineFinding) -> Finding:
        path, index = self.paths[one.array], tuple(one.index)
        rank, offset = self.placements[one.array] if self.placements else (None, None)
        index = tuple(map(add, index, offset)) if offset else index
        return Finding(path, index, one.claimed, one.measured, one.error, one.imaginary, rank)
