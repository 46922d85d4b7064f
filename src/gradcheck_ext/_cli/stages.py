"""Checking the tables that have a gradient before those that are claimed to have none."""

import math
from collections.abc import Callable

from .._report import Report, Status
from .contents import Name


def in_stages(
    check: Callable[..., Report], given: list[Name], others: list[Name], max_evals: int | None
) -> Report:
    """A forgotten --wrt then cannot hide a real fault behind the findings in another table."""
    first = check(wrt=given or others, max_evals=max_evals)
    if not (given and others):
        return first
    if first.status == Status.FAIL:
        return first.with_notes(["The check ended before the tables that have no gradient."])
    left = None if max_evals is None else max_evals - first.evaluations
    if left is not None and left < 1:
        reason = "max_evals ran out before the tables that have no gradient. Raise it."
        return first.replace(
            status="inconclusive", reason=reason, resolution=math.inf, error_bound=math.inf
        )
    # Not the others alone: a claim of zero is believed only of an f that is seen to move.
    whole = check(wrt=given + others, max_evals=left)
    if whole.status != first.status:
        whole = whole.with_notes(
            [f"Checked alone, the tables with a gradient give: {first.status}."]
        )
    return whole.replace(evaluations=first.evaluations + whole.evaluations)
