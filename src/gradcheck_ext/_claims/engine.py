"""Handing a claim and its inputs to the C++ engine."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from .._core import Finding, Problem, Undo
from .._core import Report as Result
from .._problem import Overwritten
from .._report import Report
from .claim import Claim, Restart, Undecidable

T = TypeVar("T")


def problem_of(claim: Claim) -> Problem:
    problem = Problem(claim.inputs.variables)
    problem.claim, problem.reduce = claim.kind, claim.function.reduction
    problem.reads_argument = claim.reads_argument
    problem.skip_non_finite_outputs = claim.skips_non_finite
    problem.claim_reads_record = claim.reads_record
    if claim.counterparts:
        claim.counterparts.describe(problem)
    return problem


def run(claim: Claim, job: Callable[[Problem, Claim], T]) -> T:
    claim.problem = problem = problem_of(claim)
    with Undo() as undo:
        # Probes leave the domain of f on purpose, and NaN is how they find out.
        undo.push(partial(np.seterr, **np.geterr()))
        np.seterr(all="ignore")
        undo.push(claim.inputs.restrict, {})
        claim.prepare(undo)
        try:
            return job(problem, claim)
        except Overwritten as error:
            raise RuntimeError(*error.args) from None


def examine(claim: Claim, job: Callable[[Problem, Claim], Result]) -> Report:
    """The report of a job that checks the claim, in the user's terms."""
    function, extra_calls = claim.function, claim.function.guard.extra_calls
    try:
        result = run(claim, job)
    except Restart:
        report = examine(claim, job)
        return report.replace(evaluations=report.evaluations + 1)
    except Undecidable as end:  # it comes in the first backward pass
        return Report.unmeasured(reason=str(end), evaluations=function.calls_per_evaluation)
    if function.examples:
        calls = result.evaluations * function.calls_per_evaluation
        result = result.replace(evaluations=calls + function.guard.extra_calls - extra_calls)
    if not claim.conjugate:
        findings, entries = map(_conjugated, (result.findings, result.entries))
        result = result.replace(findings=findings, entries=entries)
    return claim.amend(Report(result, claim.inputs.paths))


def _conjugated(findings: list[Finding]) -> list[Finding]:
    return [
        one.replace(claimed=-one.claimed, measured=-one.measured) if one.imaginary else one
        for one in findings
    ]
