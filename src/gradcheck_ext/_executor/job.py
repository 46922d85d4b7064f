"""What a worker needs in order to evaluate f, and its own x to do that on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._arrays import Array, Indices, on_host
from .._claims import Claim, Source, autodiff_of, problem_of
from .._claims.autodiff import Autodiff
from .._core import POINT_FORMAT
from .._core import Replica as Workspace
from .._problem import Call, Function, Recipe

Outcome = list[Array] | str  # the outputs of f, or what it raised


class Point(NamedTuple):
    """The engine's moves, and for some variables the runs of rows that those count within."""

    moves: bytes
    runs: Mapping[int, Indices]


def runs_of(rows: Indices) -> Indices:
    """The beginning and the end of each."""
    breaks = np.flatnonzero(np.diff(rows) > 1)
    return np.stack([rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)] + 1], axis=1)


class Replica:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._workspace: Workspace | None = None
        self._runs: dict[int, bytes] = {}

    def evaluate(self, point: Point) -> Outcome:
        runs = {number: one.tobytes() for number, one in point.runs.items()}
        if self._workspace is None or runs != self._runs:
            self.close()
            rows = {
                k: np.concatenate([np.arange(*run) for run in one]) for k, one in point.runs.items()
            }
            self._claim.inputs.restrict(rows)
            self._workspace, self._runs = Workspace(problem_of(self._claim)), runs
        self._workspace.go_to(point.moves)
        try:
            with np.errstate(all="ignore"):
                outputs = self._claim.flatten(self._claim.evaluate())
            return [np.array(on_host(output)) for output in outputs]
        except Exception as error:
            return repr(error)

    def close(self) -> None:
        """Puts x back now, whoever still refers to this."""
        if self._workspace:
            self._workspace.go_to(b"")
        self._workspace = None


@dataclass(frozen=True)
class Job:
    inputs: Recipe
    call: Call
    source: Source | None  # if it is of a counterpart
    by_autodiff: bool
    point_format: int

    @classmethod
    def of(cls, claim: Claim, source: Source | None) -> "Job":
        """The claim itself stays behind."""
        inputs = source.recipe if source else claim.inputs.recipe()
        call = source.call if source else claim.function.call
        return cls(inputs, call, source, isinstance(claim, Autodiff), POINT_FORMAT)

    def replicate(self) -> Replica:
        if self.point_format != POINT_FORMAT:
            raise RuntimeError("a worker has another version of gradcheck_ext; install the same")
        if self.source:
            return Replica(self.source.build(lambda function, _: self._claim_of(function)))
        return Replica(self._claim_of(Function(self.call, self.inputs.build(undo=None))))

    def _claim_of(self, function: Function) -> Claim:
        if not self.by_autodiff:
            return Claim(function, None, function.inputs.conjugate)
        return autodiff_of(function)
