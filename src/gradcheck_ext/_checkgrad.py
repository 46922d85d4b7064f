"""checkgrad: LibN3L's spot check."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

from . import _core, _engine
from ._claims import Claim
from ._frameworks import framework_of
from ._function import Function
from ._indices import as_indices
from ._policies import Exhaustive, engine_options, whole_number
from ._report import Report, from_engine
from ._variables import Inputs


def checkgrad(
    score: Callable[[Any], Any],
    examples: Iterable[Any],
    weights: Any,
    grad: Any,
    mark: str,
    iteration: int,
    indexes: Iterable[int] | None = None,
    by_row: bool = True,
) -> Report:
    """Checks one entry of `grad`, the gradient of the mean of `score(example)`, and prints a line.

    `score` reads the matrix `weights`, in which the entry is perturbed and put back. The entry
    follows from `mark` and `iteration`, and the time taken does not grow with the matrix.

    `indexes` restricts the rows, or the columns if `by_row` is false. If it is empty, nothing is
    checked or printed, and the report is inconclusive.
    """
    if not callable(score):
        raise TypeError(f"score is a {type(score).__name__}; it must be a function of an example")
    if not isinstance(mark, str):
        raise TypeError(f"mark is {mark!r}; it must be a string that names the weights")
    if not framework_of(weights).is_mutable(weights):
        raise TypeError(
            f"weights is a {type(weights).__name__}; it must be a NumPy array or a PyTorch tensor, "
            "which can be perturbed in place"
        )
    allowed = None if indexes is None else as_indices(indexes, "indexes").tolist()
    spot = _core.Spot(mark, whole_number("iteration", iteration), allowed, bool(by_row))
    entry = spot.entry(tuple(weights.shape))
    if not entry:
        return from_engine(spot.report_on_nothing(), [], True, 0)

    # One entry needs no limit, and to ask the system for one would take longer than the check.
    rows, cols = entry[:1], entry[1:]
    inputs = Inputs(weights, wrt=None, rows=rows, cols=cols, inplace=True, max_memory=sys.maxsize)
    inputs.variables[0].name = mark
    function = Function(
        lambda _, example: score(example),
        inputs,
        args=(),
        kwargs=None,
        examples=list(examples),
        reduce=None,
    )
    options = engine_options(Exhaustive(), None, 0, None, None)
    claim = Claim(function, grad, inputs.conjugate)
    result = _engine.run(claim, _core.check, options, count_outside=False)
    report = from_engine(result, [()], inputs.conjugate, function.calls_per_evaluation)

    found = report.entries or report.findings
    numbers = (found[0].measured, found[0].claimed) if found else (math.nan, math.nan)
    sys.stdout.write(spot.line(entry, *numbers))
    return report
