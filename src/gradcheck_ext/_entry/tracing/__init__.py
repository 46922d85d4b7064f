"""check_ops: recording the hand-written ops that some code uses, and checking each alone."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..._claims import Progress
from ..._report import Report
from .recording import Recording
from .session import Session, report_on, summary, validated

__all__ = ["Recording", "Session", "check_ops", "report_on", "summary", "validated"]


def check_ops(
    f: Callable[..., Any],
    *args: object,
    skip: Iterable[object] = (),
    every_call: bool = False,
    progress: bool | Progress | None = None,
    **options: Any,
) -> Report:
    """Calls `f(*args)` once, and checks each hand-written derivative that it used, alone.

    Those are PyTorch's autograd Functions, custom ops and compiled regions, and JAX's `custom_vjp`
    and `custom_jvp`. Each is checked at its real inputs and, if f runs a backward pass, under its
    real upstream gradient too. `report.ops` lists them, the culprit first.

    Calls that are alike are checked once, unless `every_call` is set. `skip` names the ops that are
    not meant to be derivatives. `seed`, `widen`, `rtol` and the like go to each op's `check`.
    """
    if not callable(f):
        raise TypeError(f"f is a {type(f).__name__}; it must be a function that uses the ops")
    passed_on, session = validated(options), Session(Recording(skip, every_call))
    session.record(partial(f, *args))
    return report_on(session, passed_on, progress)
