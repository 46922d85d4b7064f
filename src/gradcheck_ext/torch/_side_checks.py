"""What gradcheck demands of a derivative besides its values."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._vmap_internals import _vmap  # the one behind is_grads_batched; it takes any Function
from torch.autograd.gradcheck import GradcheckError

from .._arrays.torch import dense
from .._claims.torch.backward import captured
from ._call import Call, Tensors


class _Undefine(torch.autograd.Function):
    """Hands an undefined gradient to whatever made its input."""

    @staticmethod
    def forward(ctx: Any, y: Tensor) -> Tensor:
        return y.view_as(y)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> None:
        return None


def random_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """Uniform between -1 and 1. The global generator is the caller's, and is left alone."""
    values = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return values.uniform_(-1, 1, generator=generator).to(tensor.device)


def _differ(a: Tensor, b: Tensor, roundings: float, atol: float = 0) -> bool:
    """By more than `atol` and the rounding that comes of summing in another order."""
    if torch.equal(a, b):
        return False
    largest = a.detach().abs().nan_to_num(0, 0, 0).max().item()
    atol += roundings * torch.finfo(a.dtype).eps * largest
    return not torch.allclose(a, b.to(a.dtype), 0, atol, equal_nan=True)


class SideChecks:
    """Each method raises GradcheckError if what it checks is not so."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._outputs = [y for y in call.outputs if y.requires_grad]
        self._random = partial(random_like, generator=torch.Generator().manual_seed(0))

    def _pull(self, outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
        """The gradients that are defined."""
        if not outputs:
            return []
        fresh = tuple(one.clone() for one in upstream)  # the backward pass may overwrite them
        gradients = captured(tuple(outputs), tuple(self._call.x.values()), fresh, True)
        return [dense(gradient) for gradient in gradients if gradient is not None]

    def _jvp(self, tangents: Tensors) -> list[Tensor]:
        self._call.restore()
        return self._call.jvp(self._call.x, tangents)

    def backward_repeats(self, nondet_tol: float) -> None:
        upstream = [self._random(y) for y in self._outputs]
        first = [one.clone() for one in self._pull(self._outputs, upstream)]  # it may be refilled
        second = self._pull(self._outputs, upstream)
        if any(_differ(a, b, 4, nondet_tol) for a, b in zip(first, second, strict=True)):
            raise GradcheckError(
                "Backward is not reentrant: run twice with the same grad_output, it gave gradients "
                f"that differ by more than nondet_tol={nondet_tol}. If that is expected, raise it."
            )

    def backward_keeps_zero(self) -> None:
        gradients = self._pull(self._outputs, [torch.zeros_like(y) for y in self._outputs])
        if any(gradient.any() for gradient in gradients):
            raise GradcheckError(
                "backward not multiplied by grad_output: it returns something other than zero, or "
                "NaN, for a grad_output of zero"
            )

    def backward_takes_undefined(self) -> None:
        count = len(self._outputs)
        for undefined in [range(count), *([k] for k in range(count) if count > 1)]:
            outputs = [
                _Undefine.apply(y) if k in undefined else y  # type: ignore[no-untyped-call]
                for k, y in enumerate(self._outputs)
            ]
            try:
                gradients = self._pull(outputs, [torch.zeros_like(y) for y in outputs])
            except (RuntimeError, TypeError, AttributeError) as error:
                raise GradcheckError(
                    "Expected backward function to handle undefined output grads, as zeros. Handle "
                    "None there, or pass check_undefined_grad=False."
                ) from error
            if any(gradient.any() for gradient in gradients):
                raise GradcheckError(
                    "Expected all input grads to be undefined or zero when all output grads are. "
                    "Treat None as zero, or pass check_undefined_grad=False."
                )

    def backward_batches(self) -> None:
        for k, y in enumerate(self._outputs):
            self._batches(lambda u, y=y: self._pull([y], [u]), y, f"output {k}")  # type: ignore[misc]

    def forward_has_types(self) -> None:
        x = self._call.x
        tangents = self._jvp({key: self._random(one) for key, one in x.items()})
        for k, (y, tangent) in enumerate(zip(self._call.outputs, tangents, strict=True)):
            if tangent.is_complex() != y.is_complex():
                raise GradcheckError(
                    f"Forward AD gradient has dtype mismatch: output {k} is {y.dtype}, and its "
                    f"tangent is {tangent.dtype}"
                )

    def forward_takes_undefined(self) -> None:
        x = self._call.x
        tangents = {key: self._random(one) for key, one in x.items()}
        for key, one in x.items():
            others = {other: tangents[other] for other in x if other != key}
            with_zero = self._jvp(others | {key: torch.zeros_like(one)})
            without = self._jvp(others)
            if others and any(map(partial(_differ, roundings=64), with_zero, without)):
                raise GradcheckError(
                    f"Mismatch in tangent values between an undefined tangent of input {key} and "
                    "one of zero. Treat None as zero, or pass check_undefined_grad=False."
                )

    def forward_batches(self) -> None:
        x = self._call.x
        for key, one in x.items():
            self._batches(lambda v, key=key: self._jvp({key: v}), one, f"input {key}")  # type: ignore[misc]

    def _batches(self, derivative: Callable[[Tensor], list[Tensor]], like: Tensor, of: str) -> None:
        vectors = [self._random(like) for _ in range(2)]
        looped = [torch.stack(pair) for pair in zip(*map(derivative, vectors), strict=True)]
        if not looped:
            return
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                batched = _vmap(lambda vector: tuple(derivative(vector)))(torch.stack(vectors))
        except RuntimeError as error:
            raise GradcheckError(
                f"While computing batched gradients for {of}, got: {error}\nIf the derivative "
                "need not work under vmap, leave the batched checks off."
            ) from error
        if any(_differ(a, b, 64, 1e-8) for a, b in zip(looped, batched, strict=True)):
            raise GradcheckError(f"For {of}, the batched gradients differ from those of a loop")
