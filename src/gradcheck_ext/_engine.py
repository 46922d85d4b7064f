"""Handing a claim and its inputs to the C++ engine."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._claims import Claim

T = TypeVar("T")


def problem_of(claim: Claim, count_outside: bool = True) -> _core.Problem:
    variables: list[Any] = [variable.for_engine() for variable in claim.inputs.variables]
    return _core.Problem(
        variables,
        claim.kind,
        claim.function.reduction,
        claim.reads_argument,
        claim.skips_non_finite,
        count_outside,
        claim.inner_precision,
    )


def run(claim: Claim, job: Callable[..., T], *arguments: Any, count_outside: bool = True) -> T:
    problem = problem_of(claim, count_outside)
    # Probes leave the domain of f on purpose, and NaN is how they find out.
    with claim.running(problem), np.errstate(all="ignore"):
        return job(problem, claim, *arguments)
