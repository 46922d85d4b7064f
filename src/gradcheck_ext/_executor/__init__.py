"""executor=: the engine stays here and decides; workers evaluate f at the points that it asks for.

A point is a few numbers from which a worker perturbs its own x, so the tables travel once.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing

from .._claims import Claim
from .._report import Report
from .dispatcher import Dispatcher, OtherFunction


def run_on(executor: Executor, claim: Claim, check: Callable[[], Report]) -> Report:
    """Runs `check` with the executor's help, or without if its workers cannot be believed."""
    try:
        with closing(Dispatcher(executor, claim)) as claim.dispatcher:
            return check()
    except OtherFunction as trouble:
        note = f"The executor was not used: {trouble}."
    finally:
        claim.dispatcher = None
    return check().with_notes([note])
