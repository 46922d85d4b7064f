"""The training step as it really runs: by the user's procedure, with a fused optimizer, on ranks."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._claims.torch.isolation import Isolated, tensors_of
from .._claims.torch.procedure import ModuleProcedure, draws_of
from .._core import Undo
from .._problem import Call
from .._problem.state import save_state
from .._problem.torch_state import RandomState
from ._ranks.layouts import local_gradient
from ._ranks.wrappers import expect_no_backward, reshard

OTHER_DRAWS = (
    "backward does not draw the random numbers that loss does, as with dropout in micro-batches, so "
    "they are different functions. Split loss in the same way, or call module.eval()."
)

_BOOST = 2.0**14  # of the loss, so that a small step is seen although it would round away

_OTHER_CLAIMS = ("grad", "vjp", "jvp", "jac", "hvp", "update")
_ON_RANKS = ("args", "kwargs", "policy", "rtol", "resolution", "seed", "max_evals", "max_memory")


@dataclass(frozen=True)
class Training:
    backward: Callable[..., object] | None
    lr: float | None
    is_spread: bool
    sharded: list[str] | None

    @classmethod
    def of(
        cls,
        backward: Callable[..., object] | None,
        lr: float | None,
        group: object,
        sharded: str | Iterable[str] | None,
        options: dict[str, Any],
    ) -> Self:
        """From the user's arguments."""
        if "update" in options:  # a step of the parameters, which check reads as it is
            options["lr"], lr = lr, None
        if not (backward is None or callable(backward)):
            raise TypeError(
                f"backward is a {type(backward).__name__}; it must be a function that takes the "
                "module and fills .grad"
            )
        if sharded is not None and group is None:
            raise TypeError("sharded is given without group; pass the process group too")
        names = [sharded] if isinstance(sharded, str) else None if sharded is None else [*sharded]
        training = cls(backward, lr, group is not None, names)
        given = [key for key, value in options.items() if value is not None]
        refused = [
            key for key in given if key in _OTHER_CLAIMS or (key, options[key]) == ("order", 2)
        ]
        if training.is_spread:
            refused += [
                key for key in given if key not in (*_ON_RANKS, "widen", "order", "progress")
            ]
        if refused and not training.is_plain:
            raise TypeError(
                f"{refused[0]} cannot be given with backward, lr or group; leave it out"
            )
        return training

    @property
    def is_plain(self) -> bool:
        return self.backward is None and self.lr is None and not self.is_spread

    def sharded_among(self, parameters: Mapping[str, Tensor]) -> list[str] | None:
        """A submodule's name stands for its parameters."""
        if self.sharded is None:
            return None
        prefixes = tuple(f"{name}." for name in self.sharded)
        return [name for name in parameters if f"{name}.".startswith(prefixes)]

    def forward(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_forward_alone, loss) if self.is_spread else loss

    def _procedure(self, loss: Callable[..., Any], options: Mapping[str, Any]) -> Any:
        usual = partial(_backward, loss, options["examples"], options.get("reduce"))
        procedure = self.backward or usual
        return partial(_then_reshard, procedure) if self.is_spread else procedure

    def claim(
        self,
        module: nn.Module,
        loss: Callable[..., Any],
        f: Isolated,
        parameters: Mapping[str, Tensor],
        options: Mapping[str, Any],
    ) -> dict[str, Any]:
        """As keywords of `check`."""
        if self.is_plain:
            return {}

        def gradient_of(name: str, tensor: Tensor) -> Tensor | None:
            return local_gradient(parameters[name] if self.is_spread else tensor)

        steps = self.lr is not None
        procedure = ModuleProcedure(self._procedure(loss, options), module, f, gradient_of, steps)
        return {"update": procedure, "lr": self.lr} if steps else {"grad": procedure}

    def stepped_buffers(
        self, module: nn.Module, loss: Callable[..., Any], options: Mapping[str, Any]
    ) -> tuple[dict[str, Tensor], int]:
        """Those that the loss reads and only the backward pass changes, and the calls this took."""
        buffers = {
            k: one for k, one in module.named_buffers() if one.is_floating_point() and one.numel()
        }
        if self.lr is None or self.is_spread or not buffers:
            return {}, 0
        call = Call.of(loss, options.get("args", ()), options.get("kwargs"), options["examples"])
        with Undo() as undo:
            random = RandomState(tensors_of(module))
            f = Isolated(call.apply, {"module": module}, {}, {}, random, undo, keeps_hooks=True)
            saved = {id(tensor): one for one, tensor in f.snapshot.saved}
            evaluate = partial(call.apply, loss, module, *(call.examples or [])[:1])

            def changed_by(run: Callable[[], object]) -> set[str]:
                f.snapshot.refresh(is_suspect=True)
                f.run(run)
                return {
                    k
                    for k, one in buffers.items()
                    if id(one) in saved and saved[id(one)].has_changed()
                }

            def is_read(buffer: Tensor) -> bool:
                f.snapshot.refresh(is_suspect=True)
                buffer.data.fill_(math.nan)
                return bool(f.run(evaluate).isnan().any())

            raised = self._procedure(
                lambda *args, **kwargs: _BOOST * loss(*args, **kwargs), options
            )
            step = partial(call.apply, raised, module)
            save_state([self.backward], f.snapshot.tensors, undo)
            names = changed_by(step) - changed_by(evaluate)
            return {k: one for k, one in buffers.items() if k in names and is_read(one)}, 1 + len(
                names
            )

    def draws_differ(
        self,
        f: Isolated,
        x: Mapping[str, Tensor],
        claim: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> bool:
        if self.backward is None or self.lr is not None:
            return False
        call = Call.of(f, options.get("args", ()), options.get("kwargs"), options["examples"])
        of_loss = set[bytes]()
        for example in [[one] for one in call.examples or ()] or [[]]:
            of_loss |= draws_of(partial(call.apply, f, x, *example), list(x.values()))
        of_backward = draws_of(partial(call.apply, claim["grad"], x), list(x.values()))
        return bool(of_backward) and of_backward != of_loss


def _forward_alone(
    loss: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any
) -> Any:
    expect_no_backward(module)
    return _then_reshard(loss, module, *args, **kwargs)


def _then_reshard(
    function: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any
) -> Any:
    result = function(module, *args, **kwargs)
    reshard(module)
    return result


def _backward(
    loss: Callable[..., Any],
    examples: list[object] | None,
    reduce: str | None,
    module: nn.Module,
    /,
    *args: Any,
    **kwargs: Any,
) -> None:
    if examples:
        losses = torch.stack([loss(module, one, *args, **kwargs) for one in examples])
    else:
        losses = loss(module, *args, **kwargs)
    if not isinstance(losses, Tensor) or not (losses.numel() == 1 or examples or reduce):
        raise TypeError("with lr or group, loss must return a tensor of one number")
    total = losses.sum() if reduce == "sum" else losses.mean()
    if total.requires_grad:
        total.backward()
