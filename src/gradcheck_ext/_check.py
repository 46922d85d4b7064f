"""check and assert_gradient."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from . import _claims, _core, _engine
from ._function import Function
from ._policies import Policy, engine_options
from ._progress import Progress, showing
from ._report import Report, Status, from_engine
from ._variables import Inputs

if TYPE_CHECKING:
    from concurrent.futures import Executor


class GradientError(AssertionError):
    """A gradient did not pass. `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def check(
    f: Callable[..., Any],
    x: Any,
    grad: Any = None,
    *,
    vjp: Callable[..., Any] | None = None,
    jvp: Callable[..., Any] | None = None,
    jac: Any = None,
    hvp: Callable[..., Any] | None = None,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    examples: Iterable[Any] | None = None,
    reduce: Literal["mean", "sum"] | None = None,
    rows: Any = None,
    cols: Any = None,
    wrt: Any = None,
    policy: Policy | None = None,
    inplace: bool = False,
    order: int = 1,
    conjugate: bool | None = None,
    rtol: float | None = None,
    seed: int = 0,
    max_evals: int | None = None,
    max_memory: int | None = None,
    workers: int | None = None,
    executor: "Executor | None" = None,
    progress: bool | Progress | None = None,
) -> Report:
    """Checks a claimed derivative of `f` at `x`, and says where and why it is wrong.

    `x` is a number, an array, or nested dicts, lists and tuples of them. The claim is one of:

    - `grad`: the gradient of a scalar f, shaped like x; or a function `grad(x)`; or True if f
      returns `(value, gradient)`. Its arrays may be None, `RowSparse` or SciPy sparse.
    - `vjp(x, u)`: the gradient of `sum(u * f(x))`.
    - `jvp(x, v)`: the derivative of f along v.
    - `jac`: the Jacobian, or a function of x that returns it.

    With PyTorch or JAX arrays in x and none of these, the claim is that framework's own autodiff.

    x is never written unless `inplace` is set, and then it is put back bit for bit.
    docs/api.md describes the other keywords.
    """
    if order not in (1, 2):
        raise ValueError(f"order is {order!r}; it must be 1 or 2")
    inputs = Inputs(x, wrt=wrt, rows=rows, cols=cols, inplace=inplace, max_memory=max_memory)
    conjugate = inputs.conjugate if conjugate is None else conjugate
    function = Function(
        f,
        inputs,
        args=args,
        kwargs=kwargs,
        examples=examples,
        reduce=reduce,
        returns_gradient=grad is True,
    )
    workers = function.threads(workers)
    claims = _claims.first_order(function, conjugate, grad=grad, vjp=vjp, jvp=jvp, jac=jac)
    if order == 2 or hvp is not None:
        claims.append(claims[0].second_order(hvp))
    if vacuous := claims[0].vacuous_pass():
        return vacuous

    report = None
    for claim in claims:
        budget = claim.function.budget(max_evals, spent=0 if report is None else report.evaluations)
        threads = workers if claim.function is function else 1
        options = engine_options(policy, rtol, seed, budget, inputs.memory.part_size, threads)
        with showing(progress) as claim.progress:
            if executor is not None and claim.function is function:
                from ._executor import run_on

                latest = run_on(executor, claim, partial(_examine, claim, options))
            else:
                latest = _examine(claim, options)
        report = _merged(report, latest, claim, len(claims))
        if not report:
            break
    assert report is not None
    return report


def _examine(claim: _claims.Claim, options: _core.Options) -> Report:
    result = _engine.run(claim, _core.check, options)
    paths = [variable.path for variable in claim.inputs.variables]
    calls = claim.function.calls_per_evaluation
    return claim.amend(from_engine(result, paths, claim.conjugate, calls))


def _merged(passed: Report | None, report: Report, claim: _claims.Claim, claims: int) -> Report:
    """The report on one more claim, after those that have passed."""
    if claims == 1:
        return report
    notes = report.notes if report else [*report.notes, f"This is about {claim.subject}."]
    if passed is None:
        return dataclasses.replace(report, notes=notes)
    return dataclasses.replace(
        report,
        resolution=max(passed.resolution, report.resolution),
        notes=list(dict.fromkeys(passed.notes + notes)),
        evaluations=passed.evaluations + report.evaluations,
    )


def assert_gradient(f: Callable[..., Any], x: Any, grad: Any = None, **options: Any) -> Report:
    """Like `check`, but raises `GradientError` unless the gradient passes."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = check(f, x, grad, **options)
    if report.status != Status.PASS:
        raise GradientError(report)
    return report
