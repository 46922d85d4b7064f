"""Reaches arrays that live on a GPU, through the library that owns them."""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Layout(NamedTuple):
    address: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes


class DeviceArray(Protocol):
    space: Hashable  # addresses are comparable within one space
    layout: Layout

    def download(self) -> NDArray[Any]: ...

    def upload(self, values: NDArray[Any]) -> None: ...


class _TorchArray:
    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor.detach()  # shares the version counter, so autograd notices a write
        # A lazily conjugated or negated view has other values than the memory under it.
        self.space: Hashable = tensor.device, tensor.is_conj(), tensor.is_neg()
        strides = tuple(tensor.itemsize * stride for stride in tensor.stride())
        self.layout = Layout(tensor.data_ptr(), tensor.itemsize, tuple(tensor.shape), strides)

    def download(self) -> NDArray[Any]:
        return np.asarray(self._tensor.numpy(force=True))

    def upload(self, values: NDArray[Any]) -> None:
        self._tensor.copy_(sys.modules["torch"].from_numpy(values))


class _CupyArray:
    def __init__(self, array: Any) -> None:
        self._array = array
        self.space: Hashable = "cuda"  # all of a process's GPUs share one address space
        address, _ = array.__cuda_array_interface__["data"]
        self.layout = Layout(address, array.itemsize, array.shape, array.strides)

    def download(self) -> NDArray[Any]:
        return np.asarray(self._array.get())

    def upload(self, values: NDArray[Any]) -> None:
        with self._array.device:
            packed = self._array.copy(order="C")  # set() takes no strided array
            packed.set(np.asarray(values, order="C"))
            self._array[...] = packed


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # nobody has a tensor without having imported it
    return torch is not None and isinstance(value, torch.Tensor)


def device_array(value: Any) -> DeviceArray | None:
    """The way to `value` if it is an array outside host memory, or else None."""
    if is_tensor(value):
        if not value.is_cpu and is_sparse_tensor(value):
            raise TypeError(
                "a sparse tensor on a GPU is not supported; pass its indices and values"
            )
        return None if value.is_cpu else _TorchArray(value)
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        return _CupyArray(value)
    return None


def is_sparse_tensor(value: Any) -> bool:
    return is_tensor(value) and value.layout != sys.modules["torch"].strided


def to_numpy(value: Any) -> NDArray[Any]:
    """The values of an array, dense or sparse and on any device, for reading."""
    if is_sparse_tensor(value):
        value = value.to_dense()
    elif hasattr(value, "toarray"):
        value = value.toarray()
    array = _TorchArray(value) if is_tensor(value) else device_array(value)
    return array.download() if array else np.asarray(value)
