"""The engine's end, which makes sure that the workers' f is the caller's before it is believed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

import numpy as np

from .._arrays import Array, Indices, cast
from .._claims import Claim, Source
from .._core import Undo
from .job import Job, Outcome, Point, Replica, runs_of
from .pools import Poll, pool_for

# A check that ends sooner has passed: the workers' f had the slope that was claimed here.
BATCHES_ON_TRUST = 2


class OtherFunction(Exception):
    """f is something else on the workers."""


class Dispatcher:
    def __init__(self, executor: Executor, claim: Claim, source: Source | None = None) -> None:
        job = Job.of(claim, source)
        self._executor, self._counterparts = executor, list[Dispatcher]()
        self._pool, self._claim, self._inplace = pool_for(executor, job), claim, job.inputs.inplace
        self.concurrency = self._pool.concurrency
        self._batches, self._is_proven = 0, False
        self._runs: dict[int, Indices] = {}

    def restrict(self, rows_read: Mapping[int, Indices]) -> None:
        self._runs = {number: runs_of(rows) for number, rows in rows_read.items()}

    def evaluate(self, moves: Sequence[bytes], poll: Poll) -> list[list[Array]]:
        """The outputs at each point. Where there are none, the engine calls f itself."""
        self._batches += 1
        points = [Point(one, self._runs) for one in moves]
        if self._is_proven or (self._batches <= BATCHES_ON_TRUST and not self._inplace):
            outcomes = self._pool.evaluate(points, poll, poll)
        else:
            outcomes = self._evaluate_and_compare(points, poll)
        return [[] if isinstance(outcome, str) else outcome for outcome in outcomes]

    def of_counterpart(self, claim: Claim, source: Source) -> "Dispatcher":
        self._counterparts.append(Dispatcher(self._executor, claim, source))
        return self._counterparts[-1]

    def close(self) -> None:
        for counterpart in self._counterparts:
            counterpart.close()
        self._pool.close()

    def _evaluate_and_compare(self, points: Sequence[Point], poll: Poll) -> list[Outcome]:
        here: list[Outcome] = []

        def evaluate_here() -> None:
            with Undo() as undo:
                replica = Replica(self._claim)
                undo.push(replica.close)
                here.append(replica.evaluate(points[0]))

        outcomes = self._pool.evaluate(points, evaluate_here, poll)
        ours, theirs = here[0], outcomes[0]
        if isinstance(ours, str):
            return [ours, *outcomes[1:]]
        if isinstance(theirs, str):
            raise OtherFunction(f"f raised {theirs} on a worker, but not here")
        swing = max(_distance(theirs, one) for one in outcomes if not isinstance(one, str))
        if _distance(ours, theirs) > min(swing / 100, _size(ours)) + _rounding(ours):
            raise OtherFunction(
                "f gave other values on a worker than here. It may be random, or depend on "
                "settings or global arrays that do not travel with it"
            )
        # In place, f may read an array that is not the one that a worker perturbs.
        self._is_proven = swing > 0 or not self._inplace
        return outcomes if self._is_proven else [ours, *[[]] * (len(points) - 1)]


def _values(outputs: list[Array]) -> Array:
    """In one vector, with zeros for what is not finite."""
    wide = [cast(one, np.complex128 if one.dtype.kind == "c" else np.float64) for one in outputs]
    values: Array = np.concatenate([np.zeros(1), *map(np.ravel, wide)])
    return np.where(np.isfinite(values), values, 0)


def _size(outputs: list[Array]) -> float:
    return float(np.abs(_values(outputs)).max())


def _rounding(outputs: list[Array]) -> float:
    epsilons = [
        2**-7 if one.dtype.kind == "V" else float(np.finfo(one.dtype).eps) for one in outputs
    ]
    return 8 * max(epsilons, default=0) * _size(outputs)


def _distance(a: list[Array], b: list[Array]) -> float:
    if [(one.shape, one.dtype) for one in a] != [(one.shape, one.dtype) for one in b]:
        return np.inf
    return float(np.abs(_values(a) - _values(b)).max())
