"""Replacements for torch.autograd.gradcheck and gradgradcheck."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError

from .._claims import Derived
from .._core import Undo
from .._entry import check
from .._entry.second_opinion import engine_rtol, is_accepted
from .._problem import Inputs, PyTree, flatten
from .._report import Status
from ._call import Call, Tensors, as_tuple, preserve
from ._side_checks import SideChecks, random_like

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]

_ATOL, _RTOL = 1e-5, 1e-3  # the original's

# The original takes two calls for each entry, and builds the Jacobian.
_MOST_ENTRIES, _LARGEST_JACOBIAN = 10_000, 10_000_000


def gradcheck(
    func: Callable[..., Any],
    inputs: PyTree,
    *,
    eps: float = 1e-6,
    atol: float | None = None,
    rtol: float | None = None,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Like `torch.autograd.gradcheck`, in any precision and at any size.

    Returns True, or raises torch's GradcheckError, whose `report` says where the gradient is wrong
    (False, with `raise_exception=False`). docs/frameworks.md says what each keyword does here.
    """
    _require(check_forward_ad or check_backward_ad, "check_forward_ad or check_backward_ad")
    _require(check_backward_ad or not check_batched_grad, "check_backward_ad", "check_batched_grad")
    _require(
        check_forward_ad or not check_batched_forward_grad,
        "check_forward_ad",
        "check_batched_forward_grad",
    )
    original = partial(torch.autograd.gradcheck, func, inputs, eps=eps, masked=masked)
    try:
        with Undo() as undo:
            call = Call(func, inputs, bool(masked), undo)
            side = SideChecks(call)
            if check_backward_ad:
                _compare(call, False, atol, rtol, partial(original, nondet_tol=nondet_tol))
                side.backward_repeats(nondet_tol)
                side.backward_keeps_zero()
                if check_undefined_grad:
                    side.backward_takes_undefined()
                if check_batched_grad:
                    side.backward_batches()
            if check_forward_ad:
                if check_grad_dtypes:
                    side.forward_has_types()
                _compare(call, True, atol, rtol, original)
                if check_undefined_grad:
                    side.forward_takes_undefined()
                if check_batched_forward_grad:
                    side.forward_batches()
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def _require(holds: bool, needed: str, by: str | None = None) -> None:
    if not holds:
        raise AssertionError(f"{f'{by}=True' if by else 'The check'} requires {needed} to be True")


def _compare(
    call: Call, forward: bool, atol: float | None, rtol: float | None, original: Callable[..., bool]
) -> None:
    """Checks the values of the derivative in one mode."""
    entries = sum(one.numel() for one in call.x.values())
    jacobian = entries * sum(y.numel() for y in call.outputs)
    if jacobian == 0:
        return
    epsilon = max(torch.finfo(one.dtype).eps for one in (*call.x.values(), *call.outputs))
    call.restore()
    report = check(
        call,
        call.x,
        jvp=Derived(call.jvp) if forward else None,
        inplace=_can_be_perturbed(call.x),  # func may read them through a module
        rtol=engine_rtol(rtol, epsilon),
    )
    tolerance = (_ATOL if atol is None else atol, _RTOL if rtol is None else rtol)

    def original_accepts() -> bool:
        if entries > _MOST_ENTRIES or jacobian > _LARGEST_JACOBIAN:
            return False
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Input #.* is not a double precision")
            return original(
                atol=tolerance[0],
                rtol=tolerance[1],
                raise_exception=False,
                check_undefined_grad=False,
                check_forward_ad=forward,
                check_backward_ad=not forward,
            )

    if not is_accepted(report, None if atol is rtol is None else tolerance, original_accepts):
        mode = "computed with forward mode " if forward else ""
        outcome = "mismatch" if report.status == Status.FAIL else "could not be confirmed"
        error = GradcheckError(f"Jacobian {mode}{outcome} (x[k] is input k)\n{report}")
        error.report = report  # type: ignore[attr-defined]
        raise error


def _can_be_perturbed(x: Tensors) -> bool:
    """In place, that is: not if tensors are expanded, overlap, or are shared."""
    plain = [one for one in x.values() if one.is_contiguous() and not one.is_shared()]
    if len({one.untyped_storage().data_ptr() for one in plain}) == len(x):
        return True
    try:
        with Undo() as undo:
            Inputs(x, undo, inplace=True)
    except ValueError:
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: PyTree,
    grad_outputs: PyTree = None,
    *,
    eps: float = 1e-6,
    atol: float | None = None,
    rtol: float | None = None,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """Like `torch.autograd.gradgradcheck`: `gradcheck` of the backward pass.

    That is a function of the inputs and then of `grad_outputs`, which are random by default.
    """
    _require(check_fwd_over_rev or check_rev_over_rev, "check_fwd_over_rev or check_rev_over_rev")
    _require(
        check_rev_over_rev or not check_undefined_grad, "check_rev_over_rev", "check_undefined_grad"
    )
    _require(
        check_rev_over_rev or not check_batched_grad, "check_rev_over_rev", "check_batched_grad"
    )
    inputs = as_tuple(inputs)
    if grad_outputs is None:
        generator = torch.Generator().manual_seed(1)
        with Undo() as undo:
            preserve(flatten(inputs, "inputs").leaves, undo)
            grad_outputs = [
                _upstream(y, generator, gen_non_contig_grad_outputs) for y in _outputs(func, inputs)
            ]
    arguments = (*inputs, *as_tuple(grad_outputs))
    marked = [k for k, one in enumerate(arguments) if isinstance(one, Tensor) and one.requires_grad]

    def backward(*arguments: Any) -> tuple[Tensor, ...]:
        for k in marked:
            arguments[k].requires_grad_()  # forward mode has detached them
        outputs = _outputs(func, arguments[: len(inputs)])
        if not outputs:
            return ()
        sources = [arguments[k] for k in marked if k < len(inputs)]
        gradients = torch.autograd.grad(
            outputs, sources, arguments[len(inputs) :], create_graph=True, allow_unused=True
        )
        return tuple(gradient for gradient in gradients if gradient is not None)

    return gradcheck(
        backward,
        arguments,
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        nondet_tol=nondet_tol,
        check_undefined_grad=check_undefined_grad,
        check_grad_dtypes=check_grad_dtypes,
        check_batched_grad=check_batched_grad,
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        fast_mode=fast_mode,
        masked=masked,
    )


def _outputs(func: Callable[..., Any], inputs: tuple[Any, ...]) -> list[Tensor]:
    return [y for y in as_tuple(func(*inputs)) if isinstance(y, Tensor) and y.requires_grad]


def _upstream(y: Tensor, generator: torch.Generator, scattered: bool) -> Tensor:
    values = random_like(y, generator)
    return (torch.stack([values, values], -1)[..., 0] if scattered else values).requires_grad_()
