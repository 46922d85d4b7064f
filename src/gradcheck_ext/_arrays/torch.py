"""How tensors are reached: where they lie if the core can, and otherwise through host copies."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor

from .._core import Undo, address
from .framework import DeviceArray, Framework, Values
from .host import BFLOAT16_BITS, Array, DType
from .strides import Strides, room_for, shared_like, shares_entries, span, strided_zeros, with_gaps

_CHECKABLE: dict[torch.dtype, DType] = {
    torch.float64: np.dtype(np.float64),
    torch.float32: np.dtype(np.float32),
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: BFLOAT16_BITS,
    torch.complex128: np.dtype(np.complex128),
    torch.complex64: np.dtype(np.complex64),
}
TORCH_DTYPES = {ours: theirs for theirs, ours in _CHECKABLE.items()}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_FAR = 1 << 30  # a version that training does not reach
_checks = count()


def is_inexact(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def _offset_like(tensor: Tensor) -> int:
    """A small one, that is zero only if its own is and that aligns a copy as it is aligned."""
    return min(int(tensor.storage_offset()), 64 + int(tensor.storage_offset()) % 64)


def clone_like(values: Tensor, like: Tensor) -> Tensor:
    """A copy with the device, class and attributes of `like`, and the gaps that `clone` closes."""
    strides = with_gaps(like.shape, like.stride(), room_for(like.numel()))
    offset = _offset_like(like)
    if strides is None:
        copy = values.to(like.device, copy=True)
    else:
        memory = values.new_zeros(offset + span(like.shape, strides), device=like.device)
        copy = memory.as_strided(like.shape, strides, offset).detach().copy_(values)
    copy = copy if type(copy) is type(like) else copy.as_subclass(type(like))
    vars(copy).update(vars(like))
    return copy


def clone_as_it_lies(tensor: Tensor) -> Tensor:
    """Like `clone_like`, and where entries share memory, so do those of the copy."""
    size = span(tensor.shape, tensor.stride())
    if not shares_entries(tensor.shape, tensor.stride()) or size > room_for(tensor.numel()):
        return clone_like(tensor, tensor)
    memory = tensor.new_zeros(max(size, tensor.numel()))  # a careless kernel stays in bounds
    memory[:size] = tensor.as_strided((size,), (1,))
    return memory.as_strided(tensor.shape, tensor.stride())


def versions_of(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors]


def set_versions(tensors: Sequence[Tensor], versions: Sequence[int]) -> None:
    """Lets a graph be used again once the tensors that it saved have their old values back."""
    torch._C._autograd._unsafe_set_version_counter(tensors, versions)  # type: ignore[arg-type]


def leave_inference_mode(undo: Undo) -> None:
    """It also turns grad mode on. The guard under `torch.inference_mode` can be left twice."""
    guard = torch._C._InferenceMode(False)
    undo.push(guard.__exit__, None, None, None)
    guard.__enter__()


def _wrap(array: Values) -> Tensor:
    """A tensor over the same memory."""
    if isinstance(array, DeviceArray):
        native: Tensor = array.native
        return native
    if array.dtype == BFLOAT16_BITS:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _as_it_lies(array: Values) -> Tensor:
    """The same, with the storage that lies around it if `strided_zeros` has made it."""
    vector = getattr(array, "base", None)
    if not (isinstance(vector, np.ndarray) and vector.ndim == 1 and vector.dtype == array.dtype):
        return _wrap(array)
    strides = [stride // array.itemsize for stride in array.strides]
    offset = (address(array) - address(vector)) // array.itemsize
    return _wrap(vector).as_strided(array.shape, strides, offset).detach()


def is_wrapper(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def _has_memory(tensor: Tensor) -> bool:
    """Whether its values lie in its storage as its strides say, up to their signs."""
    if tensor.layout is not torch.strided or is_wrapper(tensor) or tensor._is_zerotensor():
        return False
    return tensor.untyped_storage().nbytes() > 0 or tensor.numel() == 0


def _plain_copy(tensor: Tensor) -> Tensor:
    if is_wrapper(tensor) or tensor.is_meta:
        raise TypeError(
            f"the values of a {type(tensor).__name__} on {tensor.device} cannot be reached; pass a "
            "plain tensor, and wrap it inside f"
        )
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    return dense(tensor.detach()).to("cpu", copy=True).resolve_conj().resolve_neg()


class _Memory:
    """Shows a tensor to NumPy. After `Tensor.numpy`, its storage could never be resized again."""

    __slots__ = ("__array_interface__", "storage")

    def __init__(self, tensor: Tensor) -> None:
        self.storage, size = tensor.untyped_storage(), tensor.itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"|V{size}",
            "shape": tuple(tensor.shape),
            "strides": None
            if tensor.is_contiguous()
            else tuple([size * k for k in tensor.stride()]),
        }


def _pin(tensor: Tensor, undo: Undo) -> None:
    """Forbids resizing for now, since the engine writes to the memory that the tensor has."""
    storage: Any = tensor.untyped_storage()
    if not storage.resizable():
        return
    if not hasattr(storage, "_swap_data_ptr_"):  # an older PyTorch can forbid it only for good
        tensor.new_empty(0, dtype=torch.uint8).set_(storage).numpy()
        return
    place = storage.data_ptr(), tensor.device, storage.nbytes()
    undo.push(_unpin, storage)
    storage._owner = torch._C._construct_storage_from_data_pointer(*place)
    storage._swap_data_ptr_(storage._owner)


def _unpin(storage: Any) -> None:
    if hasattr(storage, "_owner"):
        if storage._owner.resizable():
            storage._swap_data_ptr_(storage._owner)
        del storage._owner


def _announce(tensor: Tensor) -> None:
    """Tells the caches that are keyed on a tensor of a write that PyTorch did not make."""
    torch.autograd.graph.increment_version(tensor)
    torch.clear_autocast_cache()


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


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
        if not (leaf.is_cpu and _has_memory(leaf)) or leaf.is_conj() or leaf.is_neg():
            leaf = _plain_copy(leaf)
        dtype = _CHECKABLE[leaf.dtype]
        return (
            np.asarray(_Memory(leaf)).view(dtype) if leaf.numel() else np.empty(leaf.shape, dtype)
        )

    def input_view(self, leaf: Tensor) -> Array | None:
        if leaf.layout is torch.strided:
            return self.view(leaf)
        if leaf.requires_grad:
            raise TypeError(
                f"x holds a {leaf.layout} tensor that requires grad; pass its values and build it "
                "inside f, or use gradcheck_ext.torch.gradcheck"
            )
        return None

    def download(self, leaf: Tensor) -> Array:
        return _plain_copy(leaf).numpy(force=True)

    def stored(self, gradient: Tensor) -> tuple[Sequence[Array], object] | None:
        if not gradient.is_sparse or gradient.sparse_dim() == 0:
            return None
        return tuple(gradient._indices().numpy(force=True)), gradient._values()

    def scratch(self, x: Array, strides: Strides | None, dtype: DType, leaf: Tensor) -> Array:
        if not (leaf.is_cpu and leaf.storage_offset()):
            return super().scratch(x, strides, dtype, leaf)
        strides = (
            strides
            or with_gaps(x.shape, leaf.stride(), room=0)
            or torch.empty(x.shape, device="meta").stride()
        )
        return strided_zeros(x.shape, strides, dtype, _offset_like(leaf))

    def lender(self, work: Values, leaf: Tensor) -> Callable[[], Tensor]:
        # An inference tensor would have no version to raise.
        with torch._C._InferenceMode(False):
            memory = _as_it_lies(work) if leaf.storage_offset() else _wrap(work)
        has_gaps = not leaf.is_contiguous() and memory.stride() != leaf.stride()
        is_shared = has_gaps and leaf.is_cpu and shares_entries(leaf.shape, leaf.stride())
        is_moved = not leaf.is_cpu and (memory.is_cpu or has_gaps or leaf.storage_offset() != 0)
        kind, requires_grad, attributes = type(leaf), leaf.requires_grad, vars(leaf)

        def lend() -> Tensor:
            _announce(memory)
            # A new object each time, so that f may reshape it and a claim may fill its .grad.
            tensor = clone_like(memory, leaf) if is_moved else memory.detach()
            if is_shared and isinstance(work, np.ndarray):
                tensor = _as_it_lies(shared_like(work, leaf.stride())).detach()
            if kind is not Tensor:  # such as a Parameter
                tensor = Tensor._make_subclass(kind, tensor)
            if attributes:
                vars(tensor).update(attributes)
            return tensor.requires_grad_() if requires_grad else tensor

        return lend

    def like(self, values: Values, leaf: Tensor) -> Tensor:
        return _wrap(values) if leaf.is_cpu else _wrap(values).to(leaf.device)

    def is_mutable(self, leaf: Tensor) -> bool:
        return True

    def writer(self, work: Values, leaf: Tensor) -> Callable[[], None]:
        source = None if leaf.data_ptr() == address(work) else _wrap(work)
        target = leaf.detach()

        def write() -> None:
            if not leaf.is_set_to(target):  # f has assigned to its .data, or reshaped it
                leaf.data = target
            if source is not None:
                target.copy_(source)
            _announce(target)

        return write

    def upload(self, leaf: Tensor, values: Array | Tensor) -> None:
        source = values if isinstance(values, Tensor) else _wrap(values)
        with torch._C._InferenceMode(leaf.is_inference()):
            leaf.detach().copy_(source)  # it shares the version counter, so autograd notices

    def borrow(self, leaves: Sequence[Tensor], undo: Undo) -> None:
        # The values come back bit for bit, so a graph that the caller holds stays usable.
        tensors = [leaf for leaf in leaves if not leaf.is_inference()]
        undo.push(set_versions, tensors, versions_of(tensors))
        # A cache may remember a version of the check's, so none of them must ever come again.
        set_versions(tensors, [_FAR + next(_checks) * 1_000_003 % _FAR] * len(tensors))
        for tensor in tensors:
            if not tensor.requires_grad:
                undo.push(tensor.requires_grad_, False)
        for leaf in leaves:
            if leaf.is_cpu and is_inexact(leaf) and _has_memory(leaf):
                _pin(leaf, undo)

    def bits(self, leaf: Tensor) -> Any:
        if leaf.is_quantized or leaf.is_meta or not _has_memory(leaf):
            return None
        memory = leaf.data  # it has a version counter of its own
        memory = memory.conj() if memory.is_conj() else memory
        memory = torch._neg_view(memory) if memory.is_neg() else memory
        return memory.unsqueeze(-1).view(_INTEGERS[min(leaf.itemsize, 8)])

    def may_be_lazy(self, leaf: Tensor) -> bool:
        return leaf.is_cpu and not (torch.cuda.is_initialized() and leaf.is_pinned())

    def equal(self, a: Tensor, b: Tensor) -> bool:
        return torch.equal(a, b)

    def place(self, leaf: Tensor) -> Values:
        bits = self.bits(leaf)
        if bits is None or not bits.numel():
            return np.empty(0)
        return np.asarray(_Memory(bits)) if bits.is_cpu else self.on_device(bits)  # type: ignore[return-value]

    def copy(self, leaf: Tensor) -> Tensor:
        with torch._C._InferenceMode(False):  # autograd may have to save it
            return clone_like(leaf.detach(), leaf)

    def on_device(self, leaf: Tensor) -> DeviceArray | None:
        if _is_on_host(leaf) or leaf.layout is not torch.strided:
            return None
        dtype = _CHECKABLE.get(leaf.dtype, np.dtype(f"V{leaf.itemsize}"))
        strides = tuple(leaf.itemsize * stride for stride in leaf.stride())
        space = leaf.device, leaf.is_conj(), leaf.is_neg()
        shape = tuple(leaf.shape)
        return DeviceArray(leaf.detach(), self, leaf.data_ptr(), dtype, shape, strides, space)

    def stream(self, leaf: Tensor) -> int | None:
        # A lazily conjugated or negated view has other values than the memory under it.
        if not leaf.is_cuda or torch.version.hip or leaf.is_conj() or leaf.is_neg():
            return None
        return torch.cuda.current_stream(leaf.device).cuda_stream

    def zeros_like(self, leaf: Tensor, shape: tuple[int, ...] | None) -> Tensor:
        with torch._C._InferenceMode(False):
            if shape is None:
                return torch.zeros_like(leaf)
            return torch.zeros(shape, dtype=leaf.dtype, device=leaf.device)

    def astype(self, leaf: Tensor, dtype: DType) -> Tensor:
        with torch._C._InferenceMode(False):
            return leaf.to(TORCH_DTYPES[dtype], copy=True)

    def note_write(self, array: DeviceArray) -> None:
        _announce(array.native)


TORCH = Torch()
