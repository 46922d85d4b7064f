"""torch.autograd as the claim."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._arrays import NUMPY
from ..._arrays.torch import (
    TORCH,
    clone_like,
    dense,
    is_inexact,
    leave_inference_mode,
    set_versions,
    versions_of,
)
from ..._core import GUARD_BYTES, Access, Undo
from ..._problem import Function, PyTree, Saved, Stateful, Variable
from ..._problem.references import reachable
from ..._report import Report, Status
from ..autodiff import Arrays, Autodiff, Backward
from ..claim import Claim, Restart
from . import graph
from .backward import Gradients, accumulated, captured, differentiable, pull, set_gradients_aside
from .collectives import refuse_collectives

_FILLING = threading.RLock()  # checks on other threads may set the same gradients aside


class Autograd(Autodiff):
    """Every call of f has grad mode on, since f may take another path without it, or need it."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._numbers = [number for variable in self.variables for number in variable.leaves]
        self._chosen: list[int] | None = None
        self._in_place = [one for one in self.variables if one.access == Access.IN_PLACE]
        self._overwrites = False  # whether f writes to its argument, which a leaf does not allow
        self._rebinds = False  # whether f assigns to .data, which changes what a graph has saved
        self._retains = True  # whether the backward pass can be run twice on one graph
        self._accumulates = False  # whether gradients reach .grad alone
        self._is_spent = self._is_surveyed = self._has_searched = False
        self._aliases: dict[int, list[Tensor]] = {}
        self._weights: set[Tensor] = set()  # that a backward pass inside this one may reach
        self._closure: str | None = None
        self._missing: list[str] = []  # the variables that got no gradient
        for variable in self._in_place:
            if self.inputs.leaf_of(variable).is_inference():
                raise ValueError(
                    f"inplace=True, but {variable.name} was made in inference mode, and autograd "
                    "cannot follow it; leave inplace off, or pass a clone"
                )

    def follows(self, variable: Variable) -> bool:
        return variable.framework is TORCH

    def prepare(self, undo: Undo) -> None:
        leave_inference_mode(undo)
        refuse_collectives(undo)
        self._undo = undo

    def take_after(self, real: Claim, around: Callable[[Any], Any]) -> None:
        super().take_after(real, around)
        if isinstance(real, Autograd):
            self._retains, self._accumulates = real._retains, real._accumulates
            self._overwrites = real._overwrites

    def choose(self, results: list[PyTree]) -> Arrays:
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

    def run(self, leaves: Arrays) -> Arrays:
        self._is_spent |= self._rebinds
        for number in self._numbers:
            leaves[number].requires_grad_()
        return super().run(leaves)

    def argument(self, leaves: Arrays) -> PyTree:
        overwritten = self.variables if self._overwrites else []
        if overwritten := [*overwritten, *self.function.guard.overwritten]:
            leaves = list(leaves)
            for number in {k for one in overwritten if self.follows(one) for k in one.leaves}:
                leaves[number] = clone_like(leaves[number], leaves[number])
        return super().argument(leaves)

    def differentiate(self, leaves: Arrays) -> tuple[Arrays, Backward]:
        outputs = self.run(leaves)
        return outputs, partial(self._differentiable_backward, outputs, self._sources(leaves))

    def _differentiable_backward(
        self, outputs: Sequence[Tensor], sources: list[list[Tensor]], upstream: Sequence[Tensor]
    ) -> list[Tensor | None]:
        gradients = pull(differentiable, outputs, sources, upstream, True)
        return [None if gradient is None else dense(gradient) for gradient in gradients]

    def _sources(self, leaves: Sequence[Tensor]) -> list[list[Tensor]]:
        """For each variable, the distinct tensors through which f gets it."""
        return [
            [*dict.fromkeys(leaves[number] for number in one.leaves), *self._aliases.get(k, ())]
            for k, one in enumerate(self.variables)
        ]

    def record(self, leaves: Arrays) -> None:
        self.outputs = []  # frees the last graph first
        borrowed = [leaves[one.leaves[0]] for one in self._in_place]
        addresses = [tensor.data_ptr() for tensor in borrowed]
        try:
            self.outputs = self.run(leaves)
        except RuntimeError as error:
            if self._overwrites or "a leaf Variable" not in str(error):
                raise
            self._overwrites = True
            if self._is_surveyed or "has been used" not in str(error):  # it raised before it wrote
                self.outputs = self.run(leaves)
            else:
                raise Restart from None
        self._recorded = self._sources(leaves)
        tensors = (leaves[n] for one in self.inputs.variables for n in one.leaves)
        self._tensors = [t for t in tensors if isinstance(t, Tensor) and not t.is_inference()]
        self._versions = versions_of(self._tensors)
        self._is_spent = False
        self._rebinds = addresses != [tensor.data_ptr() for tensor in borrowed]
        if not self._is_surveyed:
            self._is_surveyed = True
            if any(
                one.work.dtype.char in "fF" for one in self.variables
            ):  # all that autocast lowers
                self.problem.inner_precision = graph.inner_precision(self.outputs)
            self.learn(any(y.requires_grad for y in self.outputs))
            if not isinstance(self.function.call.f, Stateful):  # which looks after its own
                self._guard_what_a_function_may_fill()

    def _guard_what_a_function_may_fill(self) -> None:
        """The .grad of the weights that f reads, and attributes of x such as a `main_grad`."""
        if self._is_counterpart or not graph.runs_python(self.outputs):
            return
        call = self.function.call
        found = (one for one, _ in reachable(call.f, call.args, call.kwargs))
        self._weights = {
            one for one in found if isinstance(one, Tensor) and one.requires_grad and one.is_leaf
        }
        attributes = [pair for one in self._tensors for pair in vars(one).items()]
        for saved in Saved.each(attributes, GUARD_BYTES):
            self._undo.push(saved.give_back)

    def backward(self, upstream: Arrays) -> Arrays | None:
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
        return None

    def _pull_recorded(self, upstream: Arrays) -> Gradients:
        # The inputs have the values that the graph saved again, whatever happened in between.
        latest = versions_of(self._tensors)
        self._is_spent = not self._retains
        with _FILLING if self._weights else nullcontext(), Undo() as undo:
            if latest != self._versions:
                undo.push(set_versions, self._tensors, latest)
                set_versions(self._tensors, self._versions)
            set_gradients_aside(self._weights, undo)
            way = accumulated if self._accumulates else captured
            return pull(way, self.outputs, self._recorded, upstream, self._retains)

    def _search_graph(self, missing: list[int]) -> bool:
        """Looks for other ways by which f reads the variables that got no gradient.

        True if the backward pass should be run again.
        """
        self._has_searched = True
        reached = {_place(leaf): leaf for leaf in graph.leaves_of(self.outputs)}
        self.learn(any(_place(tensors[0]) in reached for tensors in self._recorded))
        for k in missing:
            variable = self.variables[k]
            alias = reached.get(_place(self.inputs.leaf_of(variable)))
            if alias is None or variable.x.size == 0:
                continue
            if variable.access != Access.IN_PLACE:  # f has read the original and not its copy
                self._closure = self._closure or variable.name
            elif all(alias is not tensor for tensor in self._recorded[k]):
                self._aliases[k] = [alias]  # such as the parameter behind a state_dict()
                self._recorded[k].append(alias)
        # A checkpoint may run a backward pass of its own into .grad, and a fused kernel add to it.
        self._accumulates |= graph.runs_python(self.outputs)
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
        return report.replace(status=Status.INCONCLUSIVE, reason=reason)


def _place(tensor: Tensor) -> object:
    if tensor.layout is not torch.strided:
        return None
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
