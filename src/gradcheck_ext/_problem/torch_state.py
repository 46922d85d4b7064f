"""What a forward or backward pass changes besides its result, saved so that it can be put back."""

import math
import random
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import is_
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .._arrays.torch import TORCH, set_versions
from .._core import Undo
from .references import is_library, package_of
from .saved import STATE_BYTES, Saved, overlapping

_LONGEST = 10_000  # a longer container is a data set or a vocabulary, and no state
_DEEPEST = 6  # containers, one in another
_STATEFUL = ("torch.amp.grad_scaler", "torch.distributed.algorithms")  # even without tensors
_CONTAINERS = (dict, list, tuple, set, deque)
_SHARED = {"_thread", "threading", "queue", "_io", "socket", "multiprocessing", "asyncio"}

Step = Callable[[], object]


class RandomState:
    """The global generators of Python, NumPy and PyTorch, on the CPU and on these tensors' devices."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._cpu = torch.get_rng_state()
        self._devices = {
            device: torch.get_device_module(device).get_rng_state(device)
            for device in {one.device for one in tensors}
            if device.type not in ("cpu", "meta")
        }

    def of_torch(self) -> bytes:
        return b"".join(one.numpy().tobytes() for one in (self._cpu, *self._devices.values()))

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._cpu)
        for device, state in self._devices.items():
            torch.get_device_module(device).set_rng_state(state, device)


class Snapshot:
    """Tensors, arrays, generators and attributes, all of which `undo` puts back.

    The values of the tensors that are `moving` are the engine's to save. Lazy layers that are
    `unready` keep the attributes that they get.
    """

    def __init__(
        self, undo: Undo, moving: Sequence[Tensor] = (), unready: Sequence[object] = ()
    ) -> None:
        self.saved: list[tuple[Saved, object]] = []
        self.tensors: list[Tensor] = []  # all that were met
        self._undo, self._moving, self._unready = undo, moving, set(map(id, unready))
        self._seen: dict[int, object] = {}
        self._steps: list[Step] = []
        self._fixed: list[tuple[Saved, object]] = []  # those that share no memory with `moving`
        self._versions: dict[Saved, int] = {}

    def add(self, name: str, root: object, room: float = math.inf) -> None:
        """Saves all that can be reached from `root`: buffers, and `room` bytes of other tensors."""
        found: list[tuple[str, object]] = []
        self._visit(name, root, _DEEPEST, found)
        moving = set(map(id, self._moving))
        tensors = {name: tensor for name, tensor in found if id(tensor) not in moving}
        buffers = set(map(id, root.buffers())) if isinstance(root, nn.Module) else set()
        saved = [
            *Saved.each(pair for pair in tensors.items() if id(pair[1]) in buffers),
            *Saved.each((pair for pair in tensors.items() if id(pair[1]) not in buffers), room),
        ]
        pairs = [(one, tensors[one.name]) for one in saved]
        shared = overlapping([tensor for _, tensor in pairs], self._moving)
        self.saved += pairs
        self._fixed += [
            pair for pair, is_shared in zip(pairs, shared, strict=True) if not is_shared
        ]
        for one in saved:
            self._undo.push(one.give_back)

    def refresh(self, spare: Collection[Saved] = (), is_suspect: bool = False) -> None:
        """Before a call of f."""
        for step in self._steps:
            step()
        for one, tensor in self._fixed:
            version = (
                tensor._version if isinstance(tensor, Tensor) and not tensor.is_inference() else 0
            )
            if one not in spare:
                one.refresh(is_suspect or self._versions.get(one, version) != version)
            self._versions[one] = version

    def keep(self, step: Callable[..., object], *arguments: object) -> None:
        """A step that puts something back, before each call and at the end."""
        self._steps.append(partial(step, *arguments))
        self._undo.push(self._steps[-1])

    def _visit(self, name: str, value: Any, depth: int, found: list[tuple[str, object]]) -> None:
        if (
            id(value) in self._seen
            or isinstance(value, str | int | float | type | None)
            or is_lazy(value)
        ):
            return
        self._seen[id(value)] = value
        if type(value).__name__ == "ShardedTensor":  # it supports almost no method of a tensor
            self._visit(name, [one.tensor for one in value.local_shards()], depth, found)
            return
        if isinstance(value, nn.Module):
            depth = _DEEPEST
            self.keep(_set_mode, value, value.training)
            for key, one in (
                *value._parameters.items(),
                *value._buffers.items(),
                *value._modules.items(),
            ):
                self._visit(f"{name}.{key}", one, depth, found)
            if isinstance(value, nn.parallel.DistributedDataParallel):
                # Its other attributes must stay in step with its reducer, which cannot be put back.
                for key in ("require_forward_param_sync", "require_backward_grad_sync"):
                    self.keep(setattr, value, key, getattr(value, key))
                self._visit(
                    f"{name}.hooks", [state for _, state in value._comm_hooks], depth, found
                )
                return
            if isinstance(value, torch.jit.ScriptModule):  # it keeps them outside its __dict__
                for key, buffer in value._buffers.items():
                    self.keep(setattr, value, key, buffer)
        elif isinstance(value, Tensor):
            found.append((name, value))
            self._keep_tensor(value)
        elif isinstance(value, np.ndarray):
            found.append((name, value))
        elif isinstance(value, torch.Generator):
            self.keep(value.set_state, value.get_state())
        elif type(value) is random.Random:
            self.keep(value.setstate, value.getstate())
        elif isinstance(value, np.random.RandomState):
            self.keep(value.set_state, value.get_state())
        elif isinstance(value, np.random.Generator):
            self.keep(setattr, value.bit_generator, "state", value.bit_generator.state)
        is_owner = isinstance(value, nn.Module | Tensor | torch.optim.Optimizer)
        is_plain = not is_owner and _is_plain_object(value)
        for key, item in _slots(value) if is_plain and depth else ():
            self.keep(object.__setattr__, value, key, item)
            self._visit(f"{name}.{key}", item, depth - 1, found)
        contents = getattr(value, "__dict__", None) if is_owner or is_plain else value
        if not isinstance(contents, _CONTAINERS) or depth == 0 or id(value) in self._unready:
            return
        if len(contents) <= _LONGEST:
            if not isinstance(contents, tuple):
                self.keep(_refill, contents, _items(contents))
            items = contents.values() if isinstance(contents, dict) else contents
            for number, (key, item) in enumerate(list(zip(contents, items, strict=True))):
                label = key if isinstance(contents, dict) and isinstance(key, str) else number
                self._visit(f"{name}.{label}", item, depth - 1, found)

    def _keep_tensor(self, tensor: Tensor) -> None:
        self.tensors.append(tensor)
        if not tensor.is_inference():
            self._undo.push(set_versions, [tensor], [tensor._version])
        if TORCH.bits(tensor) is not None:
            self.keep(_rebind, tensor, tensor.data)
        elif tensor.is_sparse and not tensor.requires_grad:
            self.keep(_refill_sparse, tensor, tensor.clone())
        if tensor.is_leaf:
            self._undo.push(tensor.requires_grad_, tensor.requires_grad)
            self.keep(_keep_hooks, tensor, dict(tensor._backward_hooks or {}))
        owner = tensor if tensor._base is None else tensor._base
        if not owner.requires_grad:
            self.keep(_detach, owner)


def save_training_state(objects: Sequence[object], weights: Sequence[object], undo: Undo) -> None:
    """The modules and optimizers among `objects`, and the .grad of their tensors."""
    owners = [one for one in objects if isinstance(one, nn.Module | torch.optim.Optimizer | Tensor)]
    snapshot = Snapshot(undo, [one for one in weights if isinstance(one, Tensor)])
    for owner in owners:
        snapshot.add("the step's state", owner, STATE_BYTES)
    for tensor in (one for one in snapshot.tensors if one.is_leaf and one.requires_grad):
        undo.push(setattr, tensor, "grad", tensor.grad)
        tensor.grad = None


def _is_plain_object(value: object) -> bool:
    """Such as a cache or a moving average; not what other threads or the system have a part in."""
    kind = type(value)
    if callable(value) or isinstance(value, _CONTAINERS):
        return False
    if kind.__module__.startswith(_STATEFUL):
        return True
    attributes = getattr(value, "__dict__", {}).values()
    if kind is SimpleNamespace or not is_library(kind.__module__):
        return not any(package_of(type(one).__module__) in _SHARED for one in attributes)
    return kind is not type(math) and any(isinstance(one, Tensor) for one in attributes)


def _slots(value: object) -> list[tuple[str, object]]:
    members = (
        pair
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for pair in vars(kind).items()
    )
    names = [name for name, one in members if isinstance(one, MemberDescriptorType)]
    return [(name, getattr(value, name)) for name in names if hasattr(value, name)]


def _refill_sparse(tensor: Tensor, values: Tensor) -> None:
    with torch.no_grad():
        tensor.copy_(values)


def _keep_hooks(tensor: Tensor, hooks: dict[int, object]) -> None:
    if now := tensor._backward_hooks:
        for key in now.keys() - hooks.keys():
            del now[key]


def _detach(tensor: Tensor) -> None:
    """A cache joins the graph of whatever is copied into it."""
    if tensor.grad_fn is not None:
        tensor.detach_()


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, items: list[object]) -> None:
    now = _items(container) if container else []
    if len(now) == len(items) and all(map(is_, now, items)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _set_mode(module: nn.Module, training: bool) -> None:
    if module.training != training:
        module.training = training


def _rebind(tensor: Tensor, memory: Tensor) -> None:
    if not tensor.is_set_to(memory) or tensor.dtype != memory.dtype:
        tensor.data = memory
