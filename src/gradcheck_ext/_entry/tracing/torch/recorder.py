"""Records PyTorch's autograd Functions, custom ops and compiled regions as they run."""

import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from ...._arrays.torch import is_inexact, is_wrapper
from ...._claims.torch.interception import intercept_functions
from ...._core import Undo
from ...._problem.template import Template, identity
from ..calls import Origin, source_of
from ..patches import patch, when_imported
from ..recording import Recording
from .origins import Invocation, ModulePaths, invocation_of, is_pytorchs, origin_of_function
from .regions import Regions
from .replay import TorchCall, autocast_state, layout_of
from .watching import Watcher, unobserved


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[TorchCall | None] = []  # whose forward pass has not returned
        self.is_transformed = False


class TorchRecorder:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.paths = recording, ModulePaths()
        self._origin_of, self._running = cache(origin_of_function), _Running()
        self._regions = Regions(self)
        self._eager_patches = Undo()
        self._watcher = Watcher()
        self._opening: TorchCall | None = None

    def install(self, undo: Undo) -> None:
        undo.push(self.lift_patches)
        self.apply_patches()
        patch(torch.autograd, "_engine_run_backward", self._backward, undo)
        when_imported("torch._dynamo.eval_frame", partial(self._regions.install, undo), undo)

    def apply_patches(self) -> None:
        """Those that torch.compile must not see."""
        intercept_functions(self._function, self._eager_patches)
        patch(
            torch.autograd.function, "custom_function_call", self._transformed, self._eager_patches
        )

    def lift_patches(self) -> None:
        self._eager_patches.__exit__(None, None, None)

    def finish(self, result: object) -> None:
        self._watcher.see_result(result)
        # A checkpoint's ops have a graph only once its backward pass runs them again.
        opened = set[TorchCall]()
        while unopened := [
            one
            for one in self.recording.calls.values()
            if isinstance(one, TorchCall) and one.holds_ops and one.differentiated
            if not (one.used or one in opened)
        ]:
            opened.update(unopened)
            for call in unopened:
                self.open(call)

    def open(self, call: TorchCall) -> None:
        """Records the ops inside another."""
        known, after_backward = len(self.recording.calls), self.recording.after_backward
        self._opening, self.recording.after_backward = call, None
        try:
            call.attempt(partial(call.rehearse, call.chosen()))
        finally:
            self._opening, self.recording.after_backward = None, after_backward
        for inner in list(self.recording.calls.values())[known:]:
            inner.upstream.clear()  # it was not the real one

    def close(self) -> None:
        self._watcher.close()

    def _function(
        self, cls: type, proceed: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        origin = self._origin_of(cls)
        if origin is None or self._running.is_transformed:
            return proceed(*args, **kwargs)
        call = self._begin_function(origin, invocation_of(origin, args, kwargs))
        self._running.calls.append(call)
        try:
            result = proceed(*args, **kwargs)
        finally:
            self._running.calls.pop()
        if call:
            self.watch(call, result)
            if call.count == 1:
                tensors = (one for one in args if isinstance(one, Tensor))
                self._watcher.witness(call, result, list(map(call.template.name_of, tensors)))
        return result

    def _transformed(
        self, proceed: Callable[..., Any], cls: type, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Under torch.func, whose tensors are wrappers."""
        origin = self._origin_of(cls)
        if origin is None or self._running.is_transformed:
            return proceed(cls, *args, **kwargs)
        self._begin_function(origin, invocation_of(origin, args, kwargs))
        self._running.is_transformed = True
        try:
            return proceed(cls, *args, **kwargs)
        finally:
            self._running.is_transformed = False

    def _begin_function(self, origin: Origin, invocation: Invocation) -> TorchCall | None:
        """In forward mode, its `jvp` is an op too."""
        if forward_ad._current_level >= 0 and (tangents := _with_tangents(invocation.args)):
            jvp = origin._replace(
                rule="jvp", source=source_of(getattr(origin.subject, "jvp", None))
            )
            with torch.enable_grad():
                call = self.begin(jvp, invocation)
            if call and call.count == 1:
                call.differentiated = set(map(call.template.name_of, tangents))
        return self.begin(origin, invocation)

    def begin(self, origin: Origin, invocation: Invocation) -> TorchCall | None:
        is_outermost = not (self._running.calls or is_in_backward())
        if self._opening and self._opening.origin.subject is origin.subject and is_outermost:
            return None
        is_skipped = self.recording.skips(origin)
        for outer in filter(None, self._running.calls):
            outer.holds_ops = True
            outer.holds_skipped |= is_skipped
        if is_skipped or not torch.is_grad_enabled() or _is_recomputation():
            return None
        try:
            with unobserved():
                return self._record(origin, invocation)
        except Exception as error:  # the user's code must go on as if nothing watched it
            self.recording.give_up(origin, f"its inputs could not be copied ({error}).")
            return None

    def _record(self, origin: Origin, invocation: Invocation) -> TorchCall | None:
        template = Template(invocation.args, invocation.kwargs, origin.parameters)
        tensors = {name: one for name, one in template.arrays.items() if isinstance(one, Tensor)}
        if any(isinstance(one, FakeTensor) or one.is_meta for one in tensors.values()):
            return None
        if wrappers := list(filter(is_wrapper, tensors.values())):
            raise TypeError(f"one is a {type(wrappers[0]).__name__}")
        template.arrays.update({name: _unwrapped(one) for name, one in tensors.items()})

        def new() -> TorchCall:
            path = self.paths.current(is_rerun=is_in_backward() or self._opening is not None)
            call = self.new_call(origin, path, template, invocation.function)
            call.is_own = isinstance(origin.subject, type) and is_pytorchs(origin.subject)
            return call

        op = identity(origin.subject), origin.rule
        kind = op, template.kind(layout_of), autocast_state(template)
        call = self.recording.add(kind, template.arrays, new)
        assert isinstance(call, TorchCall)
        return call

    def new_call(
        self, origin: Origin, path: str | None, template: Template, function: Any
    ) -> TorchCall:
        return TorchCall(origin, path, template, function)

    def watch(self, call: TorchCall, result: object) -> None:
        self._watcher.watch(call, result)

    def _backward(self, proceed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = proceed(*args, **kwargs)
        if is_in_backward() or self._running.calls or torch.compiler.is_compiling():
            return result
        create_graph = args[3]
        if create_graph and not torch._C._are_functorch_transforms_active():  # as for a penalty
            self._watcher.see_gradients(result)
            return result
        self._regions.note_backward()
        if self.recording.after_backward:
            with temporarily_clear_interpreter_stack(), _disable_current_modes():
                self.recording.after_backward()
        return result


def _with_tangents(args: Sequence[object]) -> list[Tensor]:
    tensors = (one for one in args if is_inexact(one) and not _functorch.is_batchedtensor(one))
    return [one for one in tensors if forward_ad.unpack_dual(one).tangent is not None]


def _unwrapped(tensor: Tensor) -> Tensor:
    """What lies inside the wrappers of torch.func; of a batch, its first member."""
    if not _functorch.is_functorch_wrapped_tensor(tensor):
        return tensor
    inner = _functorch.get_unwrapped(tensor)
    axis = _functorch.maybe_get_bdim(tensor) if _functorch.is_batchedtensor(tensor) else None
    plain = _unwrapped(inner)
    requires_grad = tensor.requires_grad or plain.requires_grad
    return (plain if axis is None else plain.select(axis, 0)).detach().requires_grad_(requires_grad)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _is_recomputation() -> bool:
    """By a checkpoint that is not reentrant, whose first pass has been recorded."""
    frames = traceback.walk_stack(sys._getframe()) if is_in_backward() else ()
    return any(frame.f_code.co_name == "recompute_fn" for frame, _ in frames)
