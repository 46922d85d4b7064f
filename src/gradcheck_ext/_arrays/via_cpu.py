"""Runs a function that needs host memory on arrays that live on a GPU."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from .._core import enclosing_blocks
from .dispatch import mutable_on_device
from .framework import DeviceArray
from .host import Array

Result = TypeVar("Result")

_ALIGNMENT = 16  # that of the widest dtype


def exec_via_cpu(
    fn: Callable[..., Result], /, *args: Any, writes: int | Iterable[int] = ()
) -> Result:
    """Returns `fn(*args)`, with a NumPy copy in place of each PyTorch or CuPy array on a GPU.

    The copies at the positions in `writes` are copied back once `fn` has returned, and the others
    are read-only. Arrays that share memory on the device share it on the host. Host arrays and all
    other arguments pass straight through. If `fn` raises, nothing is copied back.
    """
    positions = _positions(writes, len(args))
    arrays = {id(arg): array for arg in args if (array := mutable_on_device(arg))}
    written = {id(args[i]): i for i in positions if id(args[i]) in arrays}
    for key, position in written.items():
        if _is_broadcast(arrays[key]):
            raise ValueError(f"writes names position {position}, which is a broadcast array")

    copies = _download(arrays)
    for key, copy in copies.items():
        copy.flags.writeable = key in written
    views = {key: copy.view() for key, copy in copies.items()}  # fn may reshape these in place
    result = fn(*(views.get(id(arg), arg) for arg in args))
    for key in written:
        arrays[key].framework.upload(arrays[key].native, copies[key])
    return result


def _positions(writes: int | Iterable[int], count: int) -> list[int]:
    try:
        positions = [
            operator.index(i) for i in (writes if isinstance(writes, Iterable) else [writes])
        ]
    except TypeError:
        raise TypeError(f"writes is {writes!r}; it must hold positions of arguments") from None
    for position in positions:
        if not 0 <= position < count:
            raise ValueError(f"writes names position {position}, but there are {count} arguments")
    return positions


def _is_broadcast(array: DeviceArray) -> bool:
    axes = zip(array.shape, array.strides, strict=True)
    return all(array.shape) and any(extent > 1 and stride == 0 for extent, stride in axes)


def _download(arrays: dict[int, DeviceArray]) -> dict[int, Array]:
    copies = {key: array.framework.download(array.native) for key, array in arrays.items()}
    spaces: dict[Hashable, dict[int, DeviceArray]] = defaultdict(dict)
    for key, array in arrays.items():
        if copies[key].size:
            spaces[array.space][key] = array
    for members in spaces.values():
        _share_memory(members, copies)
    return copies


def _share_memory(members: dict[int, DeviceArray], copies: dict[int, Array]) -> None:
    """Moves the copies of arrays that overlap into one buffer, laid out as on the device."""
    blocks = enclosing_blocks(list(members.values()))
    buffers = {
        (begin, end): np.empty(end - begin + begin % _ALIGNMENT, np.uint8)
        for (begin, end), count in Counter(blocks).items()
        if count > 1
    }
    for (key, array), (begin, end) in zip(members.items(), blocks, strict=True):
        if (buffer := buffers.get((begin, end))) is not None:
            offset = array.address - begin + begin % _ALIGNMENT
            shared = np.ndarray(array.shape, copies[key].dtype, buffer, offset, array.strides)
            shared[...] = copies[key]
            copies[key] = shared
