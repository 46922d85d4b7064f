"""How tensors are reached: where they lie if the core can, and otherwise through host copies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._arrays import BFLOAT16_BITS, Array
from .._claims import Claim
from .._frameworks import Framework
from .._function import Function
from .._gpu import GpuArray
from .._variables import Inputs

_CHECKABLE: dict[torch.dtype, np.dtype[Any]] = {
    torch.float64: np.dtype(np.float64),
    torch.float32: np.dtype(np.float32),
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: BFLOAT16_BITS,
    torch.complex128: np.dtype(np.complex128),
    torch.complex64: np.dtype(np.complex64),
}


def is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def _wrap(array: Array) -> Tensor:
    """A tensor over the same memory."""
    if isinstance(array, GpuArray):
        return array.native
    if array.dtype == BFLOAT16_BITS:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _cuda_stream(tensor: Tensor) -> int | None:
    """The caller's stream on the tensor's GPU; None unless that is an NVIDIA one."""
    if not tensor.is_cuda or torch.version.hip:
        return None
    return torch.cuda.current_stream(tensor.device).cuda_stream


def _announce(tensor: Tensor) -> None:
    """Tells the caches that are keyed on a tensor of a write that PyTorch did not make."""
    torch.autograd.graph.increment_version(tensor)
    torch.clear_autocast_cache()


def versions_of(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors]


def set_versions(tensors: Sequence[Tensor], versions: Sequence[int]) -> None:
    """Lets a graph be used again once the tensors that it saved have their old values back."""
    torch._C._autograd._unsafe_set_version_counter(tensors, versions)  # type: ignore[arg-type]


class Torch(Framework):
    name = "PyTorch"

    def view(self, leaf: Tensor) -> Array | None:
        if leaf.dtype not in _CHECKABLE:
            if not is_inexact(leaf):
                return None
            raise TypeError(
                f"tensors of {leaf.dtype} cannot be checked; use float64, float32, float16, "
                "bfloat16, complex128 or complex64"
            )
        if leaf.layout is not torch.strided:
            leaf = leaf.detach().to_dense()
        if leaf.dtype is torch.bfloat16:
            bits = leaf.detach().resolve_neg().view(torch.int16)
            return bits.numpy(force=True).view(BFLOAT16_BITS)
        return leaf.numpy(force=True)

    def input_view(self, leaf: Any) -> Array | None:
        if leaf.layout is torch.strided:
            return self.view(leaf)
        if leaf.requires_grad:
            raise TypeError(
                f"x holds a {leaf.layout} tensor that requires grad; pass its values and build it "
                "inside f, or use gradcheck_ext.torch.gradcheck"
            )
        return None

    def on_gpu(self, leaf: Tensor) -> GpuArray | None:
        stream = _cuda_stream(leaf)
        if stream is None or leaf.dtype not in _CHECKABLE or leaf.layout is not torch.strided:
            return None
        if leaf.is_conj() or leaf.is_neg():  # its values are not those in its memory
            return None
        strides = tuple(leaf.itemsize * stride for stride in leaf.stride())
        dtype, shape = _CHECKABLE[leaf.dtype], tuple(leaf.shape)
        return GpuArray(leaf.detach(), self, leaf.data_ptr(), dtype, shape, strides, stream)

    def zeros_like(self, leaf: Tensor, shape: tuple[int, ...] | None) -> Tensor:
        with torch.inference_mode(False):
            if shape is None:
                return torch.zeros_like(leaf)
            return torch.zeros(shape, dtype=leaf.dtype, device=leaf.device)

    def note_write(self, array: GpuArray) -> None:
        _announce(array.native)

    def stored(self, gradient: Any) -> tuple[Sequence[Array], Any] | None:
        if not gradient.is_sparse or gradient.sparse_dim() == 0:
            return None
        return tuple(gradient._indices().numpy(force=True)), gradient._values()

    def is_mutable(self, leaf: Any) -> bool:
        return True

    def writer(self, work: Array, leaf: Any) -> Callable[[], Any]:
        source = None if leaf.data_ptr() == _core.address(work) else _wrap(work)
        target = leaf.detach()

        def write() -> None:
            if source is not None:
                target.copy_(source)
            _announce(target)

        return write

    def lender(self, work: Array, leaf: Any) -> Callable[[], Any]:
        # An inference tensor would have no version to raise.
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
            host = _wrap(work)
        device = None if leaf.is_cpu else leaf.device
        kind, requires_grad = type(leaf), leaf.requires_grad

        def lend() -> Tensor:
            _announce(host)
            # A new object each time, so that f may reshape it and a claim may fill its .grad.
            tensor = host.detach() if device is None else host.detach().to(device)
            if kind is not Tensor:  # such as a Parameter
                tensor = Tensor._make_subclass(kind, tensor)
            return tensor.requires_grad_() if requires_grad else tensor

        return lend

    def like(self, values: Array, leaf: Any) -> Tensor:
        return _wrap(values) if leaf.is_cpu else _wrap(values).to(leaf.device)

    @contextmanager
    def perturbing(self, inputs: Inputs) -> Iterator[None]:
        # The values come back bit for bit, so a graph that the caller holds stays usable.
        leaves = (
            inputs.tree.leaves[number]
            for variable in inputs.variables
            if variable.access == _core.IN_PLACE
            for number in variable.leaves
        )
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor) and not leaf.is_inference()]
        versions = versions_of(tensors)
        try:
            yield
        finally:
            set_versions(tensors, versions)

    def autodiff(self, function: Function) -> Claim:
        return self._autograd(function)

    @cached_property
    def _autograd(self) -> Callable[[Function], Claim]:
        from ._autograd import Autograd  # which imports this module

        return Autograd


TORCH = Torch()
