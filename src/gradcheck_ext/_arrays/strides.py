"""The strides for a copy of a slice, which must have gaps where the slice has them."""

from collections.abc import Sequence

Strides = tuple[int, ...]  # in entries


def span(shape: Sequence[int], strides: Strides) -> int:
    """The entries from the first in memory to the last, gaps included."""
    return 1 + sum((extent - 1) * abs(step) for extent, step in zip(shape, strides, strict=True))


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
