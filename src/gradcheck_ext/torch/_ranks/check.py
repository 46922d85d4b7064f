"""The verdict on a model that is spread over ranks. Every rank runs all of this, and alike."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..._claims import Claim, Forms, Undecidable, examine
from ..._claims.torch.isolation import Isolated
from ..._claims.update import Update, reconsidered
from ..._core import Cause, Options, Undo
from ..._core import check as run_engine
from ..._entry.progress import showing
from ..._problem import Call, Function, Inputs, engine_options
from ..._report import Finding, Report, Status
from ..._report.data import Placement
from .claim import Spread
from .layouts import Part, Piece, parts_of, pieces_of
from .lockstep import Lockstep

# Replicas' gradients that are nearer than this, as a share of the largest, differ by rounding.
_SAME = 1e-5

_ALIKE = 0.02  # how near a factor must be to the number of ranks

_MUST_AGREE = ("policy", "rtol", "resolution", "max_evals", "max_memory")


class _Check:
    def __init__(self, local: Claim, ranks: Lockstep, options: Options, progress: Any) -> None:
        self._local, self._ranks, self._options, self._progress = local, ranks, options, progress
        self._limit, self._spent = options.max_evals, 0

    def run(self, pieces: Sequence[Piece]) -> tuple[Report, dict[str, int]]:
        """Also each replica whose gradients differ, with the rank that is furthest from the first."""
        claim = Spread(self._local, pieces, self._ranks)
        if self._limit is not None:
            self._options.max_evals = max(1, self._limit - self._spent)
        with showing(self._progress if self._ranks.rank == 0 else False) as claim.progress:
            report = examine(claim, partial(run_engine, options=self._options))
        self._spent += report.evaluations
        if report.status == Status.FAIL and isinstance(self._local, Update):
            report = self._reconsidered(report, claim, pieces, self._local)
        if report.paths:
            report = replace(report, placements=list(map(self._placement, pieces)))
        return report, {
            k: rank for k, (share, rank) in claim.disagreements.items() if share > _SAME
        }

    def _placement(self, piece: Piece) -> Placement:
        return Placement(self._ranks.ranks[piece.holders[0]], piece.part.offset)

    def _reconsidered(
        self, failure: Report, claim: Spread, pieces: Sequence[Piece], update: Update
    ) -> Report:
        ranks, wrong = self._ranks, zip(failure.result.findings, failure.findings, strict=True)
        own = [
            update.witness(claim.numbers[finding.path[0]], finding)
            for one, finding in wrong
            if pieces[one.array].holders[0] == ranks.rank
        ]
        witnesses = [one for some in ranks.gather(own) for one in some if one]
        return reconsidered(failure, witnesses, lambda: any(ranks.together(update.keeps_state)))


def check_on_ranks(
    f: Isolated,
    x: Mapping[str, Tensor],
    forms: Forms,
    module: nn.Module,
    parameters: Mapping[str, Tensor],
    sharded: Collection[str] | None,
    ranks: Lockstep,
    keywords: Mapping[str, Any],
    undo: Undo,
) -> Report:
    """`x` holds this rank's parts of `parameters`."""

    def prepare() -> tuple[Claim, Options]:
        call = Call.of(f, keywords.get("args", ()), keywords.get("kwargs"))
        inputs = Inputs(x, undo, rows=keywords["rows"], cols=keywords["cols"], inplace=True)
        given = {key: keywords.get(key) for key in _MUST_AGREE}
        options = engine_options(**given, seed=keywords.get("seed", 0), workers=1)
        return forms.claims(Function(call, inputs))[0], options

    local, options = ranks.each(prepare)
    # The engines must decide alike, even if a rank has been given another seed.
    options.seed = ranks.gather(options.seed)[0]
    settings = ranks.gather([repr(keywords.get(key)) for key in _MUST_AGREE] + [sharded is None])
    if settings.count(settings[0]) < ranks.size:
        raise ValueError(f"the ranks must all give the same {', '.join(_MUST_AGREE)} and sharded")
    parts = ranks.together(partial(parts_of, module, parameters, local.inputs.variables))
    named = {name for some in ranks.gather(sharded or ()) for name in some}
    check = _Check(local, ranks, options, keywords.get("progress"))
    try:
        report = _verdict(check, parts, pieces_of(parts, named, sharded is not None), ranks)
    except Undecidable as end:
        report = Report.unmeasured(reason=str(end))
    notes = [note for some in ranks.together(lambda: local.notes) for note in some]
    return report.with_notes(notes)


def _verdict(
    check: _Check, parts: Sequence[Mapping[str, Part]], pieces: list[Piece], ranks: Lockstep
) -> Report:
    report, apart = check.run(pieces)
    if apart and report.status != Status.FAIL:  # each copy of the gradient must be right
        other, _ = check.run([_spoken_for_by(one, apart.get(one.parameter)) for one in pieces])
        report = report if other else other
    if report.status != Status.FAIL:
        return report

    # Shards are equal if they start constant; or from one seed, and then so are their gradients.
    wrong = {one.path[0] for one in report.arrays if one.status == Status.FAIL}
    assumed = [one for one in pieces if one.is_assumed]
    doubtful = [
        one.parameter for one in assumed if one.part.is_constant or one.parameter not in apart
    ]
    if names := [name for name in doubtful if name in wrong]:
        names += [name for name in doubtful if name in apart]
        other, _ = check.run(pieces_of(parts, names, is_settled=False))
        if other.status != Status.FAIL:
            return report.undecided(
                f"{names[0]} is equal on all ranks, and its gradient is wrong for a replica but "
                "not for a shard. Say which it is with sharded=, which may be empty."
            )
    return _with_cause(report, [name for name in apart if name in wrong], assumed, ranks)


def _spoken_for_by(piece: Piece, rank: int | None) -> Piece:
    return replace(piece, holders=tuple(sorted(piece.holders, key=lambda one: one != rank)))


def _with_cause(failure: Report, apart: list[str], assumed: list[Piece], ranks: Lockstep) -> Report:
    cause, size = failure.cause, ranks.size
    if apart:
        advice = (
            "The replicas' gradients differ between the ranks. Look for a missing all-reduce, such "
            "as the sum in the backward pass before a column-parallel layer."
        )
        if any(one.parameter == apart[0] for one in assumed):
            advice += " If it is a shard that only happens to be equal, name it in sharded=."
        return failure.replace(
            cause=Cause(kind="replicas-differ", extent=f"in x[{apart[0]!r}]", advice=advice)
        )
    if cause and cause.kind == "scaled" and size > 1:
        factor = abs(_factor(failure.findings))
        hint = ""
        if abs(factor / size - 1) < _ALIKE:
            hint = f" That is the group's size, {size}: look for a sum over the ranks where a mean belongs."
        if abs(factor * size - 1) < _ALIKE:
            hint = f" That is one over the group's size, {size}: look for a division too many."
        return failure.replace(cause=cause.replace(advice=cause.advice + hint))
    return failure


def _factor(findings: Sequence[Finding]) -> float:
    return float(np.median([one.claimed / one.measured for one in findings if one.measured] or [0]))
