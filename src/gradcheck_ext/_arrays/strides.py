"""The strides for a copy of a view, which must have gaps and overlaps where the view has them."""

import math
from collections.abc import Sequence

import numpy as np

from .host import Array, DType

Strides = tuple[int, ...]  # in entries

_SMALL = 1 << 16  # entries that cost nothing to copy
_WIDEST = 4  # times its own size, that a copy may span


def span(shape: Sequence[int], strides: Strides) -> int:
    """The entries from the first in memory to the last, gaps included."""
    return (
        0
        if 0 in shape
        else 1 + sum((extent - 1) * abs(step) for extent, step in zip(shape, strides, strict=True))
    )


def with_gaps(shape: Sequence[int], strides: Strides, room: int) -> Strides | None:
    """The same strides if they span no more than `room`, or else the like with narrower gaps.

    None if entries share memory, so that only a dense copy can be perturbed.
    """
    narrow, inner, narrow_inner = list(strides), 1, 1
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        if shape[axis] > 1:
            if abs(strides[axis]) < inner:
                return None
            step = narrow_inner + (abs(strides[axis]) > inner)
            narrow[axis] = step if strides[axis] > 0 else -step
            inner += (shape[axis] - 1) * abs(strides[axis])
            narrow_inner += (shape[axis] - 1) * step
    return strides if inner <= room else tuple(narrow)


def room_for(size: int) -> int:
    return max(_WIDEST * size, _SMALL)


def shares_entries(shape: Sequence[int], strides: Strides) -> bool:
    return 0 not in shape and with_gaps(shape, strides, room=0) is None


def strided_zeros(shape: Sequence[int], strides: Strides, dtype: DType, lead: int = 0) -> Array:
    """Its `base` is a vector with `lead` entries before it, and room for a dense reading of it."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    first = lead - sum(reach for reach in reaches if reach < 0)
    memory = np.zeros(lead + max(span(shape, strides), math.prod(shape)), dtype)
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, memory, first * dtype.itemsize, steps)


def shared_like(values: Array, strides: Strides) -> Array:
    """With strides by which entries share memory, unless a probe has moved those entries apart."""
    if span(values.shape, strides) > room_for(values.size):
        return values
    shared = strided_zeros(values.shape, strides, values.dtype)
    shared[...] = values
    return shared if shared.tobytes() == values.tobytes() else values
