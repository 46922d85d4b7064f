"""Which ranks hold which part of each parameter."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..._arrays import Array, DType, Indices, on_host
from ..._claims import Undecidable
from ..._problem import Variable
from .wrappers import ddp_layers, is_dtensor


@dataclass(frozen=True)
class Part:
    """What one rank holds of one parameter."""

    shape: tuple[int, ...]
    dtype: DType
    checksum: int
    is_constant: bool
    is_synced: bool  # known to be a replica
    offset: tuple[int, ...] | None  # in a DTensor
    place: Hashable  # equal on the ranks that hold the same part of a DTensor
    rows: Indices | None
    cols: Indices | None


@dataclass(frozen=True)
class Piece:
    """One variable of the objective: a shard, or a replica that moves alike on all its holders."""

    parameter: str
    part: Part
    holders: tuple[int, ...]  # the first speaks for it
    is_assumed: bool = False  # to be a replica, for being equal on all ranks


def local_part(tensor: Any) -> Tensor:
    return tensor._local_tensor if is_dtensor(tensor) else tensor  # type: ignore[no-any-return]


def local_gradient(parameter: Any) -> Tensor | None:
    """As an optimizer would apply it, with any sum that is still due."""
    gradient = parameter.grad
    if not is_dtensor(gradient):
        return gradient  # type: ignore[no-any-return]
    from torch.distributed.tensor import Replicate

    placements = [Replicate() if one.is_partial() else one for one in parameter.placements]
    return gradient.redistribute(placements=placements).to_local() + 0  # type: ignore[no-any-return]


def whole(value: Any) -> Any:
    return value.full_tensor() if is_dtensor(value) else value


def checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)


def parts_of(
    module: nn.Module, parameters: Mapping[str, Tensor], variables: Sequence[Variable]
) -> dict[str, Part]:
    synced = {
        id(one)
        for layer in ddp_layers(module)
        for name, one in layer.module.named_parameters()
        if name not in layer.parameters_to_ignore
    }
    parts = {}
    for variable in (one for one in variables if one.x.size):
        name, x = str(variable.path[0]), on_host(variable.x)
        bits = x.view(f"V{x.itemsize}")
        parts[name] = Part(
            x.shape,
            x.dtype,
            checksum(x),
            bool((bits == bits.flat[0]).all()),
            id(parameters[name]) in synced,
            *_position(parameters[name]),
            variable.rows,
            variable.cols,
        )
    return parts


def _position(parameter: Any) -> tuple[tuple[int, ...] | None, Hashable]:
    if not is_dtensor(parameter):
        return None, None
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    mesh, placements = parameter.device_mesh, parameter.placements
    _, offset = compute_local_shape_and_global_offset(parameter.shape, mesh, placements)
    coordinates = zip(mesh.get_coordinate(), placements, strict=True)
    place = tuple(k for k, one in coordinates if not one.is_replicate())
    is_block = all(type(one).__name__ in ("Shard", "Replicate") for one in placements)
    return tuple(offset) if is_block else None, place


def pieces_of(
    ranks: Sequence[Mapping[str, Part]], sharded: Collection[str], is_settled: bool
) -> list[Piece]:
    """A plain parameter is a shard if `sharded` says so or, unless that settles it, if it differs."""
    pieces = []
    for name in dict.fromkeys(name for parts in ranks for name in parts):
        held = {rank: parts[name] for rank, parts in enumerate(ranks) if name in parts}
        first = next(iter(held.values()))
        is_plain = first.place is None and not first.is_synced
        are_equal = len({(one.shape, one.checksum) for one in held.values()}) == 1
        is_split = is_plain and (name in sharded or not (are_equal or is_settled))
        holders = defaultdict[Hashable, list[int]](list)
        for rank, part in held.items():
            holders[rank if is_split else part.place].append(rank)
        for same in holders.values():
            if len({(held[k].shape, held[k].checksum) for k in same}) > 1:
                raise Undecidable(
                    f"the replicas of {name} differ between the ranks. Name it in sharded= if each "
                    "holds its own part; otherwise their updates were not synced."
                )
            is_assumed = is_plain and not is_settled and len(same) > 1
            pieces.append(Piece(name, held[same[0]], tuple(same), is_assumed))
    return pieces
