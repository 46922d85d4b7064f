"""checkgrad: LibN3L's spot check."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._arrays import framework_of
from .._claims import Claim, examine
from .._core import Spot, Undo
from .._problem import Call, Function, Inputs, as_indices, whole_number
from .._report import Report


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
    spot = Spot(mark, whole_number("iteration", iteration), allowed, bool(by_row))
    if not (entry := spot.entry(tuple(weights.shape))):
        return Report(spot.report_on_nothing(), [])
    call = Call.of(lambda _, example: score(example), examples=list(examples))
    with Undo() as undo:
        # One entry needs no limit, and to ask the system for one would take longer than the check.
        inputs = Inputs(weights, undo, inplace=True, max_memory=sys.maxsize, guard_bytes=0)
        inputs.variables[0].name = mark
        inputs.variables[0].rows, inputs.variables[0].cols = np.array(entry)[:, None]
        return examine(Claim(Function(call, inputs), grad, inputs.conjugate), spot.check)
