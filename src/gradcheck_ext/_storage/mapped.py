"""Arrays that lie in mapped files.

They are recognised by their address, in the kernel's list of mappings. A sliced np.memmap keeps its
parent's offset, and a tensor or a plain view of one does not show that it is mapped at all.
"""

import os
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._arrays import Array, DType
from .._core import address, map_privately


class Extent(NamedTuple):
    """Where an array lies in a file."""

    path: str
    inode: int
    begin: int  # the bytes of the file that it spans
    end: int
    first: int  # the byte of entry 0, which is not the lowest if a stride is negative
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    def map(self, file: BinaryIO) -> Array:
        """A new view of the file, whose changes go nowhere."""
        memory = map_privately(file.fileno(), self.begin, self.end - self.begin)
        return np.ndarray(self.shape, self.dtype, memory, self.first - self.begin, self.strides)

    def open(self) -> BinaryIO | None:
        """None for shared memory, a device, and a file that is out of reach."""
        for path in self._aliases():
            with suppress(OSError):
                if os.path.isfile(path) and os.stat(path).st_ino == self.inode:
                    return open(path, "rb")
        return None

    def _aliases(self) -> Iterator[str]:
        yield self.path
        # A file that was deleted or replaced lives on in the descriptor that mmap keeps.
        for entry in list(os.scandir("/proc/self/fd")):
            if os.path.realpath(entry.path) == self.path:
                yield entry.path


class Mapping(NamedTuple):
    begin: int
    end: int
    shared: bool
    offset: int
    inode: int
    path: str

    def has_own_pages(self) -> bool:
        with open("/proc/self/smaps", "rb") as lines:
            next(line for line in lines if line.startswith(b"%08x-" % self.begin))
            sizes = (line for line in lines if line.startswith((b"Anonymous:", b"Swap:")))
            return any(int(next(sizes).split()[1]) for _ in range(2))


class Mappings:
    """This process's mapped files, read only as far as they are asked about."""

    def __init__(self) -> None:
        self._files: list[Mapping] = []
        self._known_up_to = 0

    def holding(self, array: Array) -> Mapping | None:
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if owner.flags.owndata or array.size == 0:
            return None
        first = address(array)
        if first >= self._known_up_to:
            self._read(first)
        before = bisect(self._files, first, key=attrgetter("begin"))
        return self._files[before - 1] if before and first < self._files[before - 1].end else None

    def extent_of(self, array: Array) -> Extent | None:
        """None if the array is not a file's. A copy-on-write one is not, once it has changed."""
        mapping = self.holding(array)
        if mapping is None:
            return None
        low, high = byte_bounds(array)
        if high > mapping.end or (not mapping.shared and mapping.has_own_pages()):
            return None
        shift = mapping.offset - mapping.begin
        span = (low + shift, high + shift, address(array) + shift)
        return Extent(mapping.path, mapping.inode, *span, array.shape, array.strides, array.dtype)

    def _read(self, up_to: int) -> None:
        self._files = []
        with suppress(FileNotFoundError), open("/proc/self/maps", "rb") as lines:
            for line in lines:
                span, mode, offset, _, inode, *path = line.rstrip(b"\n").split(maxsplit=5)
                begin, self._known_up_to = (int(text, 16) for text in span.split(b"-"))
                if inode != b"0":
                    place = (int(offset, 16), int(inode), os.fsdecode(b"".join(path)))
                    self._files.append(Mapping(begin, self._known_up_to, b"s" in mode, *place))
                if self._known_up_to > up_to:
                    return

    def refuse_shared(self, array: Array, name: str) -> None:
        mapping = self.holding(array)
        if mapping and mapping.shared:
            place = mapping.path
        elif isinstance(array, np.memmap) and array.mode in ("r+", "w+"):
            place = str(array.filename)
        else:
            return
        kind = "shared" if array.flags.writeable else "read-only"
        raise ValueError(
            f"inplace=True, but {name} is a {kind} mapping of {place}, which a check must never "
            "write; leave inplace off, and a private mapping is perturbed instead"
        )
