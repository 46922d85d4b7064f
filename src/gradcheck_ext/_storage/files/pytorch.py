"""Mapping a file that torch.save wrote."""

import pickle
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._arrays import Array
from .dtypes import foreign_type

if TYPE_CHECKING:
    from torch import Tensor

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def map_pytorch(file: Path) -> Any:
    """What was saved, in the same nesting, with arrays for the dense tensors."""
    _refuse_unmappable(file)
    try:
        import torch
    except ImportError:
        raise ImportError("it needs PyTorch: pip install torch") from None
    try:
        # PyTorch would otherwise trust the indices of a sparse tensor.
        with torch.sparse.check_sparse_tensor_invariants(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # its advice is about a call that the user did not make
            saved = torch.load(file, weights_only=True, mmap=True, map_location="cpu")
    except pickle.UnpicklingError as error:
        kind = re.search(r"GLOBAL (\S+)", str(error))
        what = f"Python objects ({kind[1]})" if kind else "Python objects or a newer pickle"
        raise ValueError(
            f"it holds {what}, which are never unpickled; save only tensors, as in "
            "torch.save(model.state_dict(), file)"
        ) from None

    def converted(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: converted(value) for key, value in node.items()}
        if type(node) in (list, tuple):
            return type(node)(map(converted, node))
        if not isinstance(node, torch.Tensor):
            return node
        node.requires_grad_(False)
        return _as_array(node) if node.layout is torch.strided else node.to_sparse_coo()

    return converted(saved)


def _refuse_unmappable(file: Path) -> None:
    import zipfile

    with file.open("rb") as stream:
        start = stream.read(32)
    if _LEGACY_MAGIC in start:
        raise ValueError(
            "it has the legacy format of PyTorch before 1.6, which cannot be mapped; convert it "
            "with torch.save(torch.load(file, weights_only=True), new_file)"
        )
    if not start.startswith(b"PK"):
        raise ValueError("it is truncated, or torch.save did not write it")
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if any(one.filename.endswith("/constants.pkl") for one in members):
        raise ValueError("it is a TorchScript program; save its state_dict() with torch.save")
    # PyTorch would map the compressed bytes as if they were the values.
    if any(one.compress_type != zipfile.ZIP_STORED for one in members):
        raise ValueError("it was compressed, and cannot be mapped; save it again with torch.save")


def _as_array(tensor: "Tensor") -> Array:
    import torch

    if tensor.is_meta:
        raise ValueError("it holds a meta tensor, which has no values; save real ones")
    try:
        array = tensor.numpy(force=True)
    except TypeError:  # NumPy lacks the type
        dtype = foreign_type(str(tensor.dtype).removeprefix("torch."), tensor.itemsize)
        integers = getattr(torch, f"uint{8 * tensor.itemsize}")
        bits = tensor.int_repr() if tensor.is_quantized else tensor.resolve_neg().view(integers)
        array = bits.numpy().view(dtype)
    array.flags.writeable = False
    return array
