"""From the claims that the user gave to those that the engine is run on, one after another."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from .._problem import Function, PyTree
from .._problem.arguments import real_number
from .autodiff import Autodiff
from .claim import Claim, Derived, Procedure
from .explicit import Grad, Jac, Jvp, Returned, Vjp
from .update import Update
from .widening import Widener


@dataclass(frozen=True)
class Forms:
    grad: PyTree = None
    vjp: Callable[..., Any] | None = None
    jvp: Callable[..., Any] | None = None
    jac: PyTree = None
    hvp: Callable[..., Any] | None = None
    order: int = 1
    conjugate: bool | None = None
    update: Callable[..., Any] | None = None
    lr: float | None = None

    def __post_init__(self) -> None:
        if self.order not in (1, 2):
            raise ValueError(f"order is {self.order!r}; it must be 1 or 2")
        for argument, given in (("vjp", self.vjp), ("jvp", self.jvp), ("update", self.update)):
            if given is not None and not callable(given):
                raise TypeError(
                    f"{argument} is a {type(given).__name__}; it must be a function, and a "
                    "gradient that is already computed goes in grad"
                )
        if self.jac is True:
            raise TypeError("jac is True; if f returns (value, gradient), pass grad=True")
        if (self.update is None) != (self.lr is None):
            raise TypeError("update and lr go together: a plain SGD step, and its learning rate")
        if self.lr is not None and not 0 < real_number("lr", self.lr) < math.inf:
            raise ValueError(f"lr is {self.lr!r}; it must be a positive number")

    def changed(self, widener: Widener) -> Self:
        """With each of the user's functions made fit for its copies of x."""

        def change(given: Any) -> Any:
            if isinstance(given, Procedure):
                return given.changed(widener.forward)
            changed = widener.backward(given)
            return Derived(changed) if isinstance(given, Derived) else changed

        functions = {form: change(given) for form, given in vars(self).items() if callable(given)}
        return replace(self, **functions)

    def claims(self, function: Function) -> list[Claim]:
        if function.examples and not (self.vjp is self.jvp is self.jac is None):
            raise ValueError("with examples=, give the claim as grad: the gradient of their mean")
        if function.call.reduce and self.jvp is not None:
            raise ValueError("jvp is checked against every output of f; leave reduce out")
        conjugate = function.inputs.conjugate if self.conjugate is None else self.conjugate
        form = Returned if self.grad is True else Grad if callable(self.grad) else Claim
        forms = ((form, self.grad), (Vjp, self.vjp), (Jac, self.jac), (Jvp, self.jvp))
        claims = [form(function, given, conjugate) for form, given in forms if given is not None]
        if self.update and self.lr:
            claims.append(Update(function, self.update, float(self.lr)))
        claims = claims or [autodiff_of(function)]
        if self.order == 2 or self.hvp is not None:
            claims.append(self._second_order(claims[0]))
        return claims

    def _second_order(self, first: Claim) -> Claim:
        if isinstance(first, Autodiff) and self.hvp is None:
            return first.second_order()
        function = first.function
        returned = isinstance(first, Returned) and not function.examples
        if not callable(self.hvp) or not (returned or isinstance(first, Grad)):
            raise TypeError(
                "order=2 needs a claim about second derivatives: give grad(x) as a function and "
                "hvp(x, v), its derivative along v; or pass PyTorch or JAX arrays and no claim"
            )
        # A Hessian is symmetric, so its product serves as the gradient's backward pass.
        gradient = function.returned_gradient() if returned else function.of(first.given)
        claim = Vjp(gradient, self.hvp, first.conjugate)
        claim.subject = "the second derivative (hvp)"
        claim.reads_argument = True  # f passed, and a linear f has a constant gradient
        claim.skips_non_finite = True
        return claim


def autodiff_of(function: Function) -> Autodiff:
    """The derivative that the framework of x itself gives."""
    if function.native_loss:
        raise TypeError("no framework can differentiate a native f; give grad, vjp, jvp or jac")
    if function.inputs.framework.name == "PyTorch":
        from .torch.autograd import Autograd

        return Autograd(function)
    if function.inputs.framework.name == "JAX":
        from .jax import ReverseMode

        return ReverseMode(function)
    raise TypeError(
        "there is no claim to check: give grad, vjp, jvp or jac (for a gradient that is zero "
        "throughout, grad=lambda x: None), or pass PyTorch or JAX arrays"
    )
