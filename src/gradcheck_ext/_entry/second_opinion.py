"""What the drop-in checkers share: turning three verdicts into the originals' two."""

import math
import warnings
from collections.abc import Callable

from .._report import Report, Status


def engine_rtol(rtol: float | None, epsilon: float) -> float | None:
    """The caller's `rtol`, kept above the rounding of a type with this machine epsilon."""
    return min(max(rtol, math.sqrt(epsilon)), 0.99) if rtol else None


def is_accepted(
    report: Report, tolerance: tuple[float, float] | None, original_accepts: Callable[[], bool]
) -> bool:
    """A pass is accepted, and a failure beyond the caller's own (atol, rtol) is not.

    In between the original checker decides, so that a changed import breaks no test without proof.
    """
    if report:
        return True
    if report.status == Status.FAIL and not _is_within(report, tolerance):
        return False
    if not original_accepts():
        return False
    warnings.warn(
        f"This gradient is accepted only by the original checker's tolerances.\n{report}",
        RuntimeWarning,
        stacklevel=4,
    )
    return True


def _is_within(report: Report, tolerance: tuple[float, float] | None) -> bool:
    if tolerance is None:
        return False
    atol, rtol = tolerance
    return all(
        abs(one.claimed - one.measured) <= atol + rtol * abs(one.measured) + one.error
        for one in report.findings
    )
