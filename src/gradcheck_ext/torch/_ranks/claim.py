"""The mean loss over the ranks, and its claimed gradient, as every rank hands them to its engine."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import NUMPY, Array, DType, Values, computable, on_host
from ..._claims import Claim
from ..._claims.claim import Weights
from ..._claims.gradients import Gradient, Runs, for_engine, merged
from ..._claims.torch.graph import coarsest
from ..._core import Access, ClaimKind, SparseGradient, Undo, Variable, label
from ..._problem import Call, Function, one_loss
from .layouts import Piece, checksum, whole
from .lockstep import Lockstep


class _Summary(NamedTuple):
    """All that the other ranks learn of a gradient."""

    shape: tuple[int, ...]
    dtype: DType
    run_length: int  # 0 if it is dense
    checksum: int


class Spread(Claim):
    """`local` is this rank's claim about its own parameters. Its f returns this rank's loss."""

    kind = ClaimKind.GRAD
    reads_argument = True

    def __init__(self, local: Claim, pieces: Sequence[Piece], ranks: Lockstep) -> None:
        self._local, self._pieces, self._ranks = local, pieces, ranks
        self.numbers = {one.path[0]: k for k, one in enumerate(local.inputs.variables)}
        self._counts = Counter(one.parameter for one in pieces)
        inputs = copy(local.inputs)
        inputs.variables = list(map(self._variable, pieces))
        inputs.paths = [(one.parameter,) for one in pieces]
        super().__init__(Function(Call(self._losses, reduce="mean"), inputs), None, True)
        # For each replica whose gradients differ: by what share of the largest entry, and where.
        self.disagreements: dict[str, tuple[float, int]] = {}

    def _variable(self, piece: Piece) -> Variable:
        part, is_here = piece.part, self._ranks.rank in piece.holders
        x = _stand_in(part.shape, part.dtype)
        if is_here:
            x = on_host(self._local.inputs.variables[self.numbers[piece.parameter]].x)
        variable = Variable((piece.parameter,), NUMPY, x)
        variable.access, variable.rows, variable.cols = Access.IN_PLACE, part.rows, part.cols
        variable.name = self._name(piece)
        variable.share(is_here, partial(self._ranks.broadcast, piece.holders[0]))
        return variable

    def _name(self, piece: Piece) -> str:
        name, part = label("x", (piece.parameter,)), piece.part
        if self._counts[piece.parameter] == 1:
            return name
        if part.offset is None:
            return f"rank {self._ranks.ranks[piece.holders[0]]}'s {name}"
        slices = (f"{at}:{at + size}" for at, size in zip(part.offset, part.shape, strict=True))
        return f"{name}[{', '.join(slices)}]"

    def prepare(self, undo: Undo) -> None:
        self._local.problem = self.problem

    def _losses(self, _: object) -> Array:
        function = self._local.function
        losses = self._ranks.together(lambda: one_loss(whole(function.apply(function.call.f))))
        narrowest = min((one.dtype for one in losses), key=lambda dtype: dtype.itemsize)
        return np.concatenate([one.astype(narrowest) for one in losses])

    def pull_back(self, weights: Weights, scatter: bool) -> list[Values | SparseGradient | None]:
        local, own = self._local, dict[Any, Gradient]()

        def run() -> Any:
            gradients = local.guarded_gradients([], False)
            for name, k in self.numbers.items():
                own[name] = merged(one) if isinstance(one := gradients[k], Runs) else one
            roundings = {name: local.roundings.get(k, 0) for name, k in self.numbers.items()}
            summaries = {name: _summary(one) for name, one in own.items()}
            precision = min(self.problem.inner_precision, coarsest(self._ranks.dtypes))
            return summaries, roundings, precision

        summaries, roundings, precisions = zip(*self._ranks.together(run), strict=True)
        self.problem.inner_precision = min(precisions)
        self.roundings = {
            k: roundings[one.holders[0]][one.parameter] for k, one in enumerate(self._pieces)
        }
        gradients = [
            self._agreed(
                one, own.get(one.parameter), [summaries[k][one.parameter] for k in one.holders]
            )
            for one in self._pieces
        ]
        return for_engine(gradients, conjugate=True)

    def _agreed(self, piece: Piece, own: Gradient, summaries: list[_Summary | None]) -> Any:
        """The first holder's gradient. Steps may follow it, and all holders must take the same."""
        ranks, first = self._ranks, summaries[0]
        is_here = ranks.rank in piece.holders
        if len(set(summaries)) == 1:
            return _for_engine(own) if is_here or first is None else _elsewhere(first)
        mine = _dense(own if is_here else None, piece)
        theirs = mine.copy()
        ranks.broadcast(piece.holders[0], theirs.reshape(-1).view(np.uint8))
        largest = max(abs(mine).max(), abs(theirs).max(), 1e-300)
        share = float(np.nan_to_num(abs(mine - theirs).max() / largest, nan=1)) if is_here else 0
        worst = max((one, rank) for rank, one in enumerate(ranks.gather(share)))
        self.disagreements.setdefault(piece.parameter, worst)
        return theirs


def _stand_in(shape: tuple[int, ...], dtype: Any) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _summary(gradient: Gradient) -> _Summary | None:
    if gradient is None:
        return None
    if not isinstance(gradient, Runs):
        return _Summary(gradient.shape, gradient.dtype, 0, checksum(on_host(gradient)))
    values = on_host(gradient.values)
    total = checksum(values) ^ checksum(gradient.starts)
    return _Summary(values.shape, values.dtype, gradient.length, total) if values.size else None


def _for_engine(gradient: Gradient) -> Gradient:
    if isinstance(gradient, Runs):
        if not gradient.values.size:
            return None
        return gradient._replace(values=on_host(gradient.values), repeated=gradient.starts[:0])
    return None if gradient is None else on_host(gradient)


def _elsewhere(summary: _Summary) -> Any:
    values = _stand_in(summary.shape, summary.dtype)
    if not summary.run_length:
        return values
    starts = _stand_in(summary.shape[:1], np.int64)
    length = summary.run_length * (2 if summary.dtype.kind == "c" else 1)
    return SparseGradient(values, starts, length, np.empty(0, np.int64))


def _dense(gradient: Gradient, piece: Piece) -> Array:
    values = np.zeros(piece.part.shape, np.complex128 if piece.part.dtype.kind == "c" else float)
    if isinstance(gradient, Runs):
        entries = gradient.starts[:, None] + np.arange(gradient.length)
        values.reshape(-1)[entries] = computable(on_host(gradient.values))
    elif gradient is not None:
        values[...] = computable(on_host(gradient))
    return values
