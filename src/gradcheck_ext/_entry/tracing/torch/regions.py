"""A call of a function or module that torch.compile has wrapped, as one op.

There is no hook for it. But its wrapper switches frame evaluation on, and back again, through one
function, whose caller's frame then holds the arguments and the result.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from types import FrameType
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ...._claims.torch import graph
from ...._core import Undo
from ...._problem.template import Template
from ..calls import Origin
from ..patches import patch
from ..recording import Recording
from .origins import Invocation, origin_of_region
from .replay import TorchCall, tensors_in, weights_in

_RUNS_BACKWARD = (
    "it runs a backward pass of its own, so it is no op, and the ops in it cannot be seen. Compile "
    "the model alone, or set TORCHDYNAMO_DISABLE=1."
)


class Owner(Protocol):
    recording: Recording

    def begin(self, origin: Origin, invocation: Invocation) -> TorchCall | None: ...
    def watch(self, call: TorchCall, result: object) -> None: ...
    def apply_patches(self) -> None: ...
    def lift_patches(self) -> None: ...


class _Running(NamedTuple):
    frame: FrameType
    origin: Origin
    call: TorchCall | None
    first_node: int  # the sequence number of the first that it makes
    undo: Undo


class Regions:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._running: _Running | None = None

    def install(self, undo: Undo) -> None:
        undo.push(self._abandon)
        patch(sys.modules["torch._dynamo.eval_frame"], "_maybe_set_eval_frame", self._switch, undo)

    def note_backward(self) -> None:
        if self._running:
            self._owner.recording.give_up(self._running.origin, _RUNS_BACKWARD)
            if self._running.call:
                self._running.call.is_own = True

    def _switch(self, proceed: Callable[[object], object], callback: object) -> object:
        frame = sys._getframe(2)  # past the patch
        if self._running and frame is self._running.frame:
            self._leave(self._running, frame.f_locals.get("result"))
        elif not self._running and callback is not None:
            context = frame.f_locals.get("self")
            if isinstance(context, torch._dynamo.eval_frame.OptimizeContext):
                self._enter(frame, context)
        return proceed(callback)

    def _enter(self, frame: FrameType, context: Callable[..., Any]) -> None:
        function, args, kwargs = (frame.f_locals[name] for name in ("fn", "args", "kwargs"))
        origin, compiled = origin_of_region(function), cache(partial(context, function))
        invocation = Invocation(lambda *args, **kwargs: compiled()(*args, **kwargs), args, kwargs)
        call, undo = self._owner.begin(origin, invocation), Undo()
        self._running = _Running(frame, origin, call, torch._C._autograd._get_sequence_nr(), undo)
        self._owner.lift_patches()
        autograd: Any = torch.autograd  # its patch stays, and must not be compiled
        undo.push(setattr, autograd, "_engine_run_backward", autograd._engine_run_backward)
        autograd._engine_run_backward = torch.compiler.disable(autograd._engine_run_backward)

    def _leave(self, running: _Running, result: object) -> None:
        self._abandon()
        self._owner.apply_patches()
        if not (call := running.call):
            return
        outputs = [y for y in tensors_in(result).values() if y.grad_fn is not None]
        if call.count == 1:
            call.is_region, call.is_own = True, call.is_own or not outputs
            given = Template(running.frame.f_locals["args"], running.frame.f_locals["kwargs"], ())
            leaves = set(graph.leaves_of(outputs, running.first_node))
            leaves -= {one for one in given.arrays.values() if isinstance(one, Tensor)}
            call.add_weights(_named(leaves, running.origin.subject))
        self._owner.watch(call, result)

    def _abandon(self) -> None:
        if self._running:
            self._running.undo.__exit__(None, None, None)
            self._running = None


def _named(weights: set[Tensor], subject: object) -> dict[str, Tensor]:
    names = {one: name for name, one in weights_in(subject).items()}
    ordered = [one for one in names if one in weights] + list(weights - names.keys())
    named: dict[str, Tensor] = {}
    for number, weight in enumerate(ordered):
        name = names.get(weight, "weight")
        named[f"{name} {number}" if name in named else name] = weight
    return named
