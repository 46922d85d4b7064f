"""A training step's own way to fill .grad, with its micro-batches, hooks and gradient syncs."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks
from torch.overrides import TorchFunctionMode

from ..._core import DType, Undo
from ..._problem.state import save_state
from ..._problem.torch_state import RandomState
from ..claim import Filled, Procedure
from . import graph
from .backward import run_backward
from .isolation import Isolated, push_mode


class _Backwards(TorchFunctionMode):
    """Learns the precision of each backward pass, and keeps the modes below it in force there."""

    def __init__(self) -> None:
        super().__init__()
        self.precision = DType.FLOAT64

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.backward:
            self.precision = min(self.precision, graph.inner_precision(args[:1]))
            loss, is_plain = args[0], not any(map(_is_given, (*args[1:], *kwargs.values())))
            if is_plain and type(loss) is Tensor and loss.numel() == 1 and loss.requires_grad:
                return run_backward((loss,), (), (torch.ones_like(loss),), retain=False) or None
        return func(*args, **kwargs)


def _is_given(argument: object) -> bool:
    return argument is not None and argument is not False


def _watching(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> DType:
    with Undo() as undo:
        push_mode(mode := _Backwards(), undo)
        function(*args, **kwargs)
    return mode.precision


class ModuleProcedure(Procedure):
    """`user(module, *args)` starts from the same state as each call of `f`.

    `gradient_of` reads what it has left for an entry of x, given its name. If it `steps`, the
    caller puts back the weights in x, and all else that `user` leads to.
    """

    def __init__(
        self,
        user: Callable[..., object],
        module: nn.Module,
        f: Isolated,
        gradient_of: Callable[[str, Tensor], Tensor | None],
        steps: bool,
    ) -> None:
        self.user, self._module, self._f, self._gradient_of = user, module, f, gradient_of
        self._run: Callable[..., DType] = partial(_watching, user, module)
        self._forgets = True
        self.steps = steps

    def changed(self, change: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Self:
        other = copy(self)
        other._run = change(self._run)
        return other

    def remembering(self) -> Self:
        other = copy(self)
        other._forgets = False
        return other

    def __call__(self, x: Mapping[str, Tensor], *args: object, **kwargs: object) -> Filled:
        with Undo() as undo:
            if self._forgets:
                self._f.snapshot.refresh()
            if self._forgets and self.steps:
                undo.push(partial(self._f.snapshot.refresh, is_suspect=True))
            if not self.steps:
                save_state([self.user], self._f.snapshot.tensors, undo)
            self._f.random.restore()
            for tensor in (*x.values(), *self._module.parameters()):
                tensor.grad = None
            precision = self._f.run(partial(self._run, *args, **kwargs))
            gradients = {name: self._gradient_of(name, tensor) for name, tensor in x.items()}
        return Filled(type(x)(gradients), precision)  # type: ignore[call-arg]


def draws_of(run: Callable[[], object], tensors: Sequence[Tensor]) -> set[bytes]:
    """The states of PyTorch's generators after each layer, which show how its draws are shared out."""
    states = set[bytes]()
    with Undo() as undo:
        undo.push(_global_forward_hooks.pop, id(states), None)
        _global_forward_hooks[id(states)] = lambda *_: states.add(RandomState(tensors).of_torch())
        run()
    return states
