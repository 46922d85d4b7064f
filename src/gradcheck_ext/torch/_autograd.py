"""torch.autograd as the claim."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._autodiff import Autodiff, Backward
from .._frameworks import NUMPY
from .._function import Function
from .._report import Report, Status
from . import _backward, _graph
from ._tensors import dense, is_inexact, set_versions, versions_of


class Autograd(Autodiff):
    """Every call of f has grad mode on, since f may take another path without it, or need it."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._numbers = [number for variable in self.variables for number in variable.leaves]
        self._chosen: list[int] | None = None
        self._in_place = [one for one in self.variables if one.access == _core.IN_PLACE]
        self._overwrites = False  # whether f writes to its argument, which a leaf does not allow
        self._retains = True  # whether the backward pass can be run twice on one graph
        self._accumulates = False  # whether gradients reach .grad alone
        self._is_spent = self._is_surveyed = self._has_searched = False
        self._aliases: dict[int, list[Tensor]] = {}
        self._closure: str | None = None
        self._missing: list[str] = []  # the variables that got no gradient
        for variable in self._in_place:
            if self.inputs.tree.leaves[variable.leaves[0]].is_inference():
                raise ValueError(
                    f"inplace=True, but {variable.name} was made in inference mode, and autograd "
                    "cannot follow it; leave inplace off, or pass a clone"
                )

    def follows(self, leaf: Any) -> bool:
        return isinstance(leaf, Tensor)

    def running(self, problem: _core.Problem) -> AbstractContextManager[None]:
        running = super().running(problem)
        is_ready = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        return running if is_ready and not self._in_place else self._with_grad(running)

    @contextmanager
    def _with_grad(self, running: AbstractContextManager[None]) -> Iterator[None]:
        leaves = [self.inputs.tree.leaves[n] for one in self._in_place for n in one.leaves]
        frozen = [leaf for leaf in leaves if not leaf.requires_grad]
        try:
            # Leaving inference mode also turns grad mode on.
            with torch.inference_mode(False), running:
                yield
        finally:
            for leaf in frozen:
                leaf.requires_grad_(False)

    def choose(self, results: list[Any]) -> list[Any]:
        if self._chosen is None:
            floats = [k for k, y in enumerate(results) if is_inexact(y)]
            if not floats and any(NUMPY.view(y) is not None for y in results):
                raise TypeError(
                    "f returned numbers that are not tensors, which autograd cannot follow; leave "
                    "out .item() and .numpy(), or give a claim"
                )
            # If none has a gradient, then the claim is that none of them moves.
            self._chosen = [k for k in floats if results[k].requires_grad] or floats
            if (left_out := len(floats) - len(self._chosen)) and not self.function.examples:
                self.notes.append(f"Outputs that do not require grad were left out ({left_out}).")
        if self.function.examples:
            return [torch.as_tensor(loss) for loss in results]
        return [dense(results[k]) for k in self._chosen]

    def run(self, leaves: Sequence[Any]) -> Sequence[Any]:
        leaves = list(leaves)
        for number in self._numbers:
            leaves[number].requires_grad_()
            if self._overwrites:
                leaves[number] = leaves[number].clone()
        return super().run(leaves)

    def differentiate(self, leaves: Sequence[Any]) -> tuple[Sequence[Any], Backward]:
        outputs = self.run(leaves)
        return outputs, partial(self._differentiable_backward, outputs, self._sources(leaves))

    def _differentiable_backward(
        self, outputs: Sequence[Tensor], sources: list[list[Tensor]], upstream: Sequence[Tensor]
    ) -> list[Tensor | None]:
        gradients = _backward.pull(_backward.differentiable, outputs, sources, upstream, True)
        return [None if gradient is None else dense(gradient) for gradient in gradients]

    def _sources(self, leaves: Sequence[Tensor]) -> list[list[Tensor]]:
        """For each variable, the distinct tensors through which f gets it."""
        return [
            [*dict.fromkeys(leaves[number] for number in one.leaves), *self._aliases.get(k, ())]
            for k, one in enumerate(self.variables)
        ]

    def record(self, leaves: Sequence[Any]) -> None:
        self.outputs = []  # frees the last graph first
        try:
            self.outputs = self.run(leaves)
        except RuntimeError as error:
            if self._overwrites or "a leaf Variable" not in str(error):
                raise
            self._overwrites = True
            self.outputs = self.run(leaves)
        self._recorded = self._sources(leaves)
        tensors = (leaves[n] for one in self.inputs.variables for n in one.leaves)
        self._tensors = [t for t in tensors if isinstance(t, Tensor) and not t.is_inference()]
        self._versions = versions_of(self._tensors)
        self._is_spent = False
        if not self._is_surveyed:
            self._is_surveyed = True
            if any(one.x.dtype.char in "fF" for one in self.variables):  # all that autocast lowers
                self.inner_precision = _graph.inner_precision(self.outputs)
            self.learn(any(y.requires_grad for y in self.outputs))

    def backward(self, upstream: list[Any]) -> Sequence[Any]:
        if self._is_spent:
            self.record(self.inputs.current_leaves())
        try:
            gradients = self._pull_recorded(upstream)
        except Exception as error:
            if "use_reentrant" in str(error) and not self._accumulates:
                self._accumulates = True
            elif self._retains:
                # A compiled backward pass reuses its buffers, and a hand-written one may free them.
                self._retains, self._is_spent = False, True
            else:
                raise
        else:
            missing = [k for k, gradient in enumerate(gradients) if gradient is None]
            if not missing or self._has_searched or not self._search_graph(missing):
                self._missing = [self.variables[k].name for k in missing]
                return gradients
        return self.backward(upstream)

    def _pull_recorded(self, upstream: list[Tensor]) -> _backward.Gradients:
        # The inputs have the values that the graph saved again, whatever happened in between.
        latest = versions_of(self._tensors)
        if has_moved := latest != self._versions:
            set_versions(self._tensors, self._versions)
        self._is_spent = not self._retains
        try:
            way = _backward.accumulated if self._accumulates else _backward.captured
            return _backward.pull(way, self.outputs, self._recorded, upstream, self._retains)
        finally:
            if has_moved:
                set_versions(self._tensors, latest)

    def _search_graph(self, missing: list[int]) -> bool:
        """Looks for other ways by which f reads the variables that got no gradient.

        True if the backward pass should be run again.
        """
        self._has_searched = True
        reached = {_place(leaf): leaf for leaf in _graph.leaves_of(self.outputs)}
        self.learn(any(_place(tensors[0]) in reached for tensors in self._recorded))
        is_hidden = False
        for k in missing:
            variable = self.variables[k]
            alias = reached.get(_place(self.inputs.tree.leaves[variable.leaves[0]]))
            if alias is None or variable.x.size == 0:
                is_hidden |= variable.access == _core.IN_PLACE
            elif variable.access != _core.IN_PLACE:  # f has read the original and not its copy
                self._closure = self._closure or variable.name
            elif all(alias is not tensor for tensor in self._recorded[k]):
                self._aliases[k] = [alias]  # such as the parameter behind a state_dict()
                self._recorded[k].append(alias)
        # A checkpoint or a reversible layer may run a backward pass of its own into .grad.
        self._accumulates |= is_hidden and _graph.runs_python(self.outputs)
        return self._accumulates or bool(self._aliases)

    def amend(self, report: Report) -> Report:
        if self._missing:
            others = f" and {len(self._missing) - 1} more" if len(self._missing) > 1 else ""
            self.notes.append(f"Autograd gave no gradient for {self._missing[0]}{others}.")
        report = super().amend(report)
        if self._closure is None or report.status == Status.FAIL:
            return report
        reason = (
            f"f reads {self._closure} through a closure or a model, and not through its argument. "
            "Pass inplace=True, or make f use its argument."
        )
        return dataclasses.replace(report, status=Status.INCONCLUSIVE, reason=reason)


def _place(tensor: Tensor) -> object:
    if tensor.layout is not torch.strided:
        return None
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
