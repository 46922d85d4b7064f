"""A function that uses modules and other state, as a function of the checked tensors alone."""

import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.optimizer import _global_optimizer_pre_hooks
from torch.overrides import TorchFunctionMode

from ..._arrays import Indices
from ..._arrays.torch import TORCH, dense
from ..._core import GUARD_BYTES, Undo
from ..._problem import PyTree, Saved, Stateful, flatten
from ..._problem.saved import STATE_BYTES
from ..._problem.torch_state import RandomState, Snapshot
from ..claim import Undecidable
from .alterations import TrueLookups
from .backward import set_gradients_aside

T = TypeVar("T")


def tensors_of(module: nn.Module) -> list[Tensor]:
    tensors = (*module.parameters(), *module.buffers())
    return [one for one in tensors if not nn.parameter.is_lazy(one)]


def unshare(tensors: Iterable[Tensor], undo: Undo) -> None:
    """Stands copies in for the tensors that other processes can see."""
    for tensor in tensors:
        if tensor.is_cpu and tensor.is_shared():
            undo.push(setattr, tensor, "data", tensor.data)
            tensor.data = tensor.data.clone()


class Isolated(Stateful):
    """Every call of f starts from what `state` holds now, and `undo` goes back to that.

    `copies` names those of `checked` that are nobody's weights, and that a kernel may use as scratch.
    `keeps_hooks` is for the hooks that run once a gradient has been accumulated.
    """

    def __init__(
        self,
        f: Callable[..., PyTree],
        state: Mapping[str, object],
        checked: Mapping[str, Tensor],
        rows: Mapping[str, object],
        random: RandomState,
        undo: Undo,
        copies: Collection[str] = (),
        keeps_hooks: bool = False,
    ) -> None:
        self._f, self._state, self._checked, self._rows = f, state, checked, rows
        self.random, self._has_claimed, self.calls = random, False, 0
        self._copies = copies
        self._rows_read: dict[str, Indices] = {}
        self.lookups: TrueLookups | None = TrueLookups()
        self._before_step: dict[str, int] = {}
        self.snapshot = Snapshot(undo, list(checked.values()))
        for name, root in state.items():
            self.snapshot.add(name, root, STATE_BYTES)
        self.snapshot.keep(random.restore)
        tensors = self.snapshot.tensors
        leaves = [one for one in tensors if one.is_leaf]
        if keeps_hooks:  # .grad may be a view of a bucket, which a gradient sync fills
            for saved in Saved.each((".grad", one.grad) for one in leaves):
                undo.push(saved.give_back)
        set_gradients_aside(leaves, undo, keeps_hooks)

        def save_optimizer(optimizer: torch.optim.Optimizer, *_: object) -> None:
            stepped = {id(one) for group in optimizer.param_groups for one in group["params"]}
            if not stepped.isdisjoint(map(id, tensors)):
                self.snapshot.add("the optimizer", optimizer)

        # The public way to add the hook returns its handle too late for an interrupt.
        undo.push(_global_optimizer_pre_hooks.pop, id(self), None)
        _global_optimizer_pre_hooks[id(self)] = save_optimizer

    def __reduce__(self) -> tuple[object, ...]:
        """An executor's worker has its own copy of the state, which nobody needs back."""
        return _on_worker, (self._f, self._state, self._checked, self.random)

    def restrict(self, rows_read: Mapping[int, Indices]) -> None:
        names = list(self._checked)
        self._rows_read = {names[number]: rows for number, rows in rows_read.items()}

    def changed(self, change: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _f=change(self._f), _has_claimed=True)
        return other

    def __call__(self, *args: object, **kwargs: object) -> PyTree:
        self.snapshot.refresh()
        self._arguments = args, kwargs
        result = self._evaluate()
        self._result = None if self._has_claimed else result
        return result

    def _evaluate(self) -> PyTree:
        self.calls += 1
        return self.run(partial(self._f, *self._arguments[0], **self._arguments[1]))

    def run(self, function: Callable[[], T]) -> T:
        with Undo() as undo:
            push_mode(self.lookups, undo)
            try:
                return function()
            except KeyboardInterrupt as interrupt:
                # PyTorch lifts a mode inside a generator, which pushes it again when it is freed.
                traceback.clear_frames(interrupt.__traceback__)
                raise

    def around_claim(self, claim: Callable[[], list[T]]) -> list[T]:
        if self._has_claimed:
            return claim()
        before, self._has_claimed = self._checksums(), True
        untouched = [pair for pair in self.snapshot.saved if not pair[0].has_changed()]
        result = claim()
        moved = {one: tensor for one, tensor in untouched if one.has_changed()}
        gradients = dict(zip(self._checked, result, strict=False))
        stepped = [
            name
            for name, now in self._checksums().items()
            if now != before[name] and (name not in self._copies or gradients[name] is None)
        ]
        stepped += [one.name for one, tensor in moved.items() if isinstance(tensor, nn.Parameter)]
        if not stepped and moved and self._depends_on(list(moved)):
            stepped = [one.name for one in moved]
        if stepped:
            self._before_step = {k: one for k, one in before.items() if k not in self._copies}
            raise Undecidable(
                f"the backward pass changes {stepped[0]} itself, as a fused optimizer does, so there "
                "is no gradient to judge. The step was undone. Give check_module its lr=, if it is "
                "plain SGD, or else switch it off."
            )
        return result

    def refuse_lasting_step(self) -> None:
        """After the check. Of a large table, the engine has saved only the part that it held."""
        now = self._checksums() if self._before_step else {}
        for name, checksum in self._before_step.items():
            if now[name] != checksum or self._is_watched_in_part(name):
                raise RuntimeError(
                    f"the backward pass updates weights itself, and {name} is too large to "
                    "be saved whole, so it may stay changed; leave out rows, cols and max_memory"
                )

    def _is_watched_in_part(self, name: str) -> bool:
        """With rows=, the cost must not follow the size of a large table."""
        return name in self._rows and self._checked[name].nbytes > GUARD_BYTES

    def _checksums(self) -> dict[str, int]:
        sums = {}
        for name, tensor in self._checked.items():
            bits = TORCH.bits(tensor)
            if name in self._rows_read:
                bits = bits[self._rows_read[name]]
            elif self._is_watched_in_part(name):
                bits = bits[self._rows[name]]
            sums[name] = 0 if bits is None else int(bits.sum())
        return sums

    def _depends_on(self, changes: list[Saved]) -> bool:
        """Whether the loss reads what the backward pass changed, as it does not a statistic."""
        before = [one.clone() for one in _tensors(self._result)]
        self.snapshot.refresh(spare=changes)
        pairs = zip(before, _tensors(self._evaluate()), strict=True)
        return not all(torch.allclose(a, b, 0, 0, equal_nan=True) for a, b in pairs)


def _on_worker(f: Any, state: Any, checked: Any, random: RandomState) -> Isolated:
    with Undo() as undo:
        return Isolated(f, state, checked, {}, random, undo)


def _tensors(result: PyTree) -> list[Tensor]:
    leaves = flatten(result, "the loss").leaves
    return [dense(one.detach()) for one in leaves if isinstance(one, Tensor)]


def push_mode(mode: TorchFunctionMode | None, undo: Undo) -> None:
    """`undo` also pops any mode that is left above it."""
    undo.push(_pop_modes_to, torch._C._len_torch_function_stack())
    if mode:
        torch._C._push_on_torch_function_stack(mode)


def _pop_modes_to(depth: int) -> None:
    while torch._C._len_torch_function_stack() > depth:
        torch._C._pop_torch_function_stack()
