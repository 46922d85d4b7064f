"""check and assert_gradient."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from .._claims import Claim, Counterparts, Forms, Progress, examine
from .._core import Undo
from .._core import check as run_engine
from .._problem import Call, Function, Inputs, Native, Policy, PyTree, engine_options
from .._report import Report, Status
from .pausing import pause_recordings
from .progress import showing

if TYPE_CHECKING:
    from concurrent.futures import Executor


class GradientError(AssertionError):
    """A gradient did not pass. `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def check(
    f: Callable[..., Any],
    x: PyTree,
    grad: PyTree = None,
    *,
    vjp: Callable[..., Any] | None = None,
    jvp: Callable[..., Any] | None = None,
    jac: PyTree = None,
    hvp: Callable[..., Any] | None = None,
    update: Callable[..., Any] | None = None,
    lr: float | None = None,
    args: object = (),
    kwargs: Mapping[str, object] | None = None,
    examples: Iterable[object] | None = None,
    reduce: Literal["mean", "sum"] | None = None,
    rows: PyTree = None,
    cols: PyTree = None,
    wrt: object = None,
    policy: Policy | None = None,
    inplace: bool = False,
    order: int = 1,
    conjugate: bool | None = None,
    reference: Callable[..., Any] | None = None,
    widen: bool = True,
    rtol: float | None = None,
    resolution: float | None = None,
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
    - `update(x)`: takes one plain SGD step in place, at the rate `lr`.

    With PyTorch or JAX arrays in x and none of these, the claim is that framework's own autodiff.

    Below float64, f and the claim are also called on copies of x in a wider type, unless `widen`
    is off. `reference` is a trusted function that f must agree with, derivative included.

    x is never written unless `inplace` is set, and then it is put back bit for bit.
    docs/api.md describes the other keywords.
    """
    call = Call.of(f, args, kwargs, examples, reduce, returns_gradient=grad is True)
    forms = Forms(grad, vjp, jvp, jac, hvp, order, conjugate, update, lr)
    if not (reference is None or callable(reference)):
        raise TypeError(f"reference is a {type(reference).__name__}; it must be a function like f")
    with Undo() as undo:
        pause_recordings(undo)
        inputs = Inputs(
            x,
            undo,
            wrt=wrt,
            rows=rows,
            cols=cols,
            inplace=inplace,
            max_memory=max_memory,
            aligned=isinstance(f, Native),
        )
        function = Function(call, inputs)
        threads = function.threads(workers)
        claims = forms.claims(function)
        if vacuous := claims[0].vacuous_pass():
            return vacuous

        report = None
        for number, claim in enumerate(claims):
            claim.counterparts = Counterparts(claim, call, forms, number, widen, reference)
            is_of_f = claim.function is function  # and not of its gradient
            spent = 0 if report is None else report.evaluations
            options = engine_options(
                policy,
                rtol=rtol,
                resolution=resolution,
                seed=seed,
                max_evals=claim.function.budget(max_evals, spent),
                max_memory=inputs.memory.part_size,
                workers=threads if is_of_f else 1,
            )
            job = partial(examine, claim, partial(run_engine, options=options))
            with showing(progress) as claim.progress:
                if executor is not None and is_of_f:
                    from .._executor import run_on

                    latest = run_on(executor, claim, job)
                else:
                    latest = job()
            report = latest if len(claims) == 1 else _merged(report, latest, claim)
            if not report:
                break
    assert report is not None
    return report


def _merged(passed: Report | None, report: Report, claim: Claim) -> Report:
    """The report on one more claim, after those that have passed."""
    if not report:
        report = report.with_notes([f"This is about {claim.subject}."])
    if passed is None:
        return report
    return report.replace(
        resolution=max(passed.resolution, report.resolution),
        error_bound=max(passed.error_bound, report.error_bound),
        notes=passed.with_notes(report.notes).notes,
        evaluations=passed.evaluations + report.evaluations,
    )


def assert_gradient(
    f: Callable[..., Any], x: PyTree, grad: PyTree = None, **options: Any
) -> Report:
    """Like `check`, but raises `GradientError` unless the gradient passes."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = check(f, x, grad, **options)
    if report.status != Status.PASS:
        raise GradientError(report)
    return report
