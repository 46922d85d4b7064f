"""What a forward pass changes besides its output, saved so that it can be put back."""

import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class RandomState:
    """The global generators of Python, NumPy and PyTorch, on the CPU and on these devices."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._cpu = torch.get_rng_state()
        self._devices = {
            device: torch.get_device_module(device).get_rng_state(device)
            for device in set(devices)
            if device.type not in ("cpu", "meta")
        }

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._cpu)
        for device, state in self._devices.items():
            torch.get_device_module(device).set_rng_state(state, device)


class ModuleState:
    """The mode, the buffers and the generators of one module, without those of its children."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._training = module, module.training
        self._attributes = dict(vars(module))
        self._buffers = dict(module._buffers.items())
        self._generators = [
            (one, one.get_state()) for one in vars(module).values() if type(one) is torch.Generator
        ]
        self._values = [
            (tensor, tensor.data, tensor.data.clone())
            for tensor in self._buffers.values()
            if tensor is not None and not nn.parameter.is_lazy(tensor)
        ]

    def restore(self) -> None:
        if self._module.training != self._training:
            self._module.training = self._training
        if _ids(self._module._buffers) != _ids(self._buffers):
            self._rebind_buffers()
        for generator, state in self._generators:
            generator.set_state(state)
        for tensor, memory, saved in self._values:
            tensor.data = memory  # it may have been replaced or resized
            if not _is_unchanged(memory, saved):
                memory.copy_(saved)  # by way of .data, since a graph may have saved the tensor

    def _rebind_buffers(self) -> None:
        buffers, attributes = self._module._buffers, vars(self._module)
        for name in set(buffers.keys()) - self._buffers.keys():
            del buffers[name]
        for name, tensor in self._buffers.items():
            buffers[name] = tensor
        # A buffer that was replaced is often a cache, and an attribute says how much it holds.
        attributes.clear()
        attributes.update(self._attributes)


def _ids(buffers: Mapping[str, Any]) -> dict[str, int]:
    return {name: id(tensor) for name, tensor in buffers.items()}


@contextmanager
def unshared(module: nn.Module) -> Iterator[None]:
    """Stands copies in for the parameters that other processes can see."""
    with ExitStack() as stack:
        for parameter in module.parameters():
            if not nn.parameter.is_lazy(parameter) and parameter.is_cpu and parameter.is_shared():
                stack.callback(setattr, parameter, "data", parameter.data)
                parameter.data = parameter.data.clone()
        yield


def _is_unchanged(tensor: Tensor, saved: Tensor) -> bool:
    return tensor.layout is torch.strided and torch.equal(tensor, saved)
