"""Hooks on the graph of a recorded call, which learn what the real backward pass does with it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._python_dispatch import _disable_current_modes

from ...._arrays.torch import clone_as_it_lies, is_wrapper
from ...._claims.torch import graph
from ...._core import GUARD_BYTES
from .replay import TorchCall, tensors_in

_TAG = "gradcheck_ext"  # in the metadata of a node: for each output, what notes that it is used

Gradients = Sequence[Tensor | None]


@contextmanager
def unobserved() -> Iterator[None]:
    """A selective checkpoint, for one, counts the operations that it sees."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        temporarily_clear_interpreter_stack(),
    ):
        yield


class Watcher:
    def __init__(self) -> None:
        self._hooks: list[Any] = []
        self._has_tags = False
        self._with_graph: set[TorchCall] = set()  # whose gradients have one, in the running pass

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def watch(self, call: TorchCall, result: object) -> None:
        """For the upstream gradient of the first call, and the outputs that any of them uses."""
        outputs = {k: y for k, y in tensors_in(result).items() if y.grad_fn is not None}
        if is_first := call.count == 1:
            call.outputs = list(outputs)
        for k, y in outputs.items():
            node: Any = y.grad_fn
            hook = partial(self._see_upstream, call, k, y.output_nr, is_first)
            self._hooks.append(node.register_prehook(hook))
            if len(outputs) > 1 and not call.holds_ops:
                node.metadata.setdefault(_TAG, {})[y.output_nr] = partial(call.used.add, k)
                self._has_tags = True

    def witness(self, call: TorchCall, result: object, names: Sequence[str]) -> None:
        """For what a Function really returned, and its real gradient by each of these inputs."""
        outputs = {k: y for k, y in tensors_in(result).items() if k in call.outputs}
        if outputs and all(map(_is_worth_keeping, outputs.values())):
            call.real_outputs = {k: _kept(y) for k, y in outputs.items()}
            node: Any = next(iter(outputs.values())).grad_fn
            self._hooks.append(node.register_hook(partial(_see_gradients, call, names)))

    def see_result(self, result: object) -> None:
        """Without a backward pass, its graph says which outputs one would reach."""
        if self._has_tags:
            for node, number in graph.edges(list(tensors_in(result).values())):
                node.metadata.get(_TAG, {}).get(number, tuple)()

    def see_gradients(self, gradients: Gradients | None) -> None:
        """Those that a backward pass returned. If a later one reaches them, it is of order 2."""
        calls, self._with_graph = self._with_graph, set()

        def mark(_: object) -> None:
            for call in calls:
                call.order = 2

        nodes = (one.grad_fn for one in gradients or () if one is not None and calls)
        self._hooks += [node.register_prehook(mark) for node in nodes if node is not None]

    def _see_upstream(
        self, call: TorchCall, output: int, number: int, is_first: bool, gradients: Gradients
    ) -> None:
        if (gradient := gradients[number]) is None:
            return
        call.used.add(output)
        if torch.is_grad_enabled():
            self._with_graph.add(call)
        if is_first and _is_plain(gradient) and output not in call.upstream:
            call.upstream[output] = _kept(gradient)


def _see_gradients(call: TorchCall, names: Sequence[str], gradients: Gradients, _: object) -> None:
    given: Mapping[str, Tensor | None] = dict(zip(names, gradients, strict=False))
    if not call.real_gradients and len(given) == len(names):  # no tensor was given twice
        kept = {k: one for k, one in given.items() if one is not None and _is_worth_keeping(one)}
        call.real_gradients = {name: _kept(one) for name, one in kept.items()}


def _is_plain(tensor: Tensor) -> bool:
    is_batch = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return tensor.layout is torch.strided and not (
        is_wrapper(tensor) or is_batch or torch._C._functorch.is_legacy_batchedtensor(tensor)
    )


def _is_worth_keeping(tensor: Tensor) -> bool:
    return _is_plain(tensor) and tensor.nbytes <= GUARD_BYTES


def _kept(tensor: Tensor) -> Tensor:
    with unobserved(), torch.no_grad():
        return clone_as_it_lies(tensor)
