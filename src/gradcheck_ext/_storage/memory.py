"""max_memory: which arrays are copied, which are mapped, and how much is left for a part."""

import re
import sys
from collections.abc import Sized
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._arrays import Array, Values, is_plain
from .._arrays.strides import Strides, span, with_gaps
from .mapped import Extent, Mappings

# An array this small is copied whatever the limit, and a check this small need not ask the system.
SMALL_ARRAY = 1 << 18
SMALL_CHECK = 1 << 26

# Of the default. It is fixed, so that one seed gives one report on any machine that has the room.
LARGEST_PART = 1 << 31


class Memory:
    def __init__(self, max_memory: int | None, views: list[Values], aligned: bool) -> None:
        """With `aligned`, f is never handed a mapping that is not."""
        self._aligned = aligned
        self.max_memory, self.mappings = max_memory, Mappings()
        if max_memory is not None and max_memory <= 0:
            raise ValueError(f"max_memory is {max_memory}; it must be a positive number of bytes")
        self._total = sum(view.nbytes for view in views if isinstance(view, np.ndarray))
        self._copied = self._saved = 0
        self._maps = False
        self._gaps = 0  # the bytes between the entries of copies

    @cached_property
    def _limit(self) -> int:
        if self.max_memory is not None:
            return self.max_memory
        return sys.maxsize if self._total <= SMALL_CHECK else max(SMALL_CHECK, available() // 2)

    def will_write(self, x: Array, rows: Sized | None, name: str) -> bool:
        """Notes an array that is perturbed in place, or refuses it. True if all may be saved."""
        self.mappings.refuse_shared(x, name)
        if not x.flags.writeable:
            raise ValueError(
                f"inplace=True, but {name} is read-only; leave inplace off, or pass a writable copy"
            )
        if x.ndim and x.size:
            self._saved += x.nbytes if rows is None else len(rows) * x.nbytes // len(x)
        return rows is None and self._saved <= self._limit

    def strides_for(self, x: Array) -> Strides | None:
        """Those for a copy of a slice: its own while there is room. None for a dense copy."""
        if x.flags.forc or any(stride % x.itemsize for stride in x.strides):
            return None
        spare = min(SMALL_CHECK + 3 * self._total, self._limit - self._total) - self._gaps
        own = tuple(stride // x.itemsize for stride in x.strides)
        strides = with_gaps(x.shape, own, room=x.size + spare // x.itemsize)
        self._gaps += span(x.shape, strides) * x.itemsize - x.nbytes if strides else 0
        return strides

    @property
    def part_size(self) -> int | None:
        if self.max_memory is not None:
            return max(self._limit - self._copied, 1)
        if not self._maps and self._copied + self._saved <= SMALL_CHECK:
            return None
        return min(LARGEST_PART, 1 << max(self._limit - self._copied, 1).bit_length() - 1)

    def has_room_for(self, copies: int) -> bool:
        """For more copies of x, of so many bytes. By default, their gradients must fit as well."""
        if self.max_memory is None:
            return has_room(2 * copies)
        return copies <= SMALL_ARRAY or self._copied + self._saved + copies <= self.max_memory

    def map_instead(self, view: Array, name: str) -> tuple[Array, Array] | None:
        """Two mappings of the array, to read and to perturb; or None if it is to be copied."""
        if type(view) not in (np.ndarray, np.memmap) or view.nbytes <= SMALL_ARRAY:
            return None
        is_usable = is_plain(view) if self._aligned else view.dtype.isnative
        extent = self.mappings.extent_of(view) if is_usable else None
        if extent and (file := extent.open()):
            return self._map_twice(extent, file)
        needed = view.nbytes * (1 if is_plain(view) else 2)
        for_copies = self._limit if self._total <= self._limit else self._limit // 2
        if self._copied + needed > for_copies:
            return self._map_twice(*_spill(view, name))
        self._copied += needed
        return None

    def _map_twice(self, extent: Extent, file: BinaryIO) -> tuple[Array, Array]:
        self._maps = True
        with file:
            return extent.map(file), extent.map(file)


def _spill(view: Array, name: str) -> tuple[Extent, BinaryIO]:
    """Copies an array to a file that has no name, and so is gone however the process ends."""
    import tempfile

    dtype = view.dtype.newbyteorder("=")
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        flags: Any = ["external_loop", "buffered"]
        for chunk in np.nditer(view, flags, order="C", buffersize=1 << 17):
            file.write(np.asarray(chunk, dtype).tobytes())
        file.flush()
    except OSError as error:
        file.raw.close()
        raise MemoryError(
            f"a copy of {name} ({view.nbytes:,} bytes) fits neither in max_memory nor in "
            f"{tempfile.gettempdir()} ({error.strerror}); pass inplace=True, map it from a file, "
            "or set TMPDIR"
        ) from None
    strides = tuple(int(np.prod(view.shape[k + 1 :])) * view.itemsize for k in range(view.ndim))
    return Extent("", 0, 0, view.nbytes, 0, view.shape, strides, dtype), file


def has_room(nbytes: int) -> bool:
    return nbytes <= SMALL_CHECK or nbytes <= available() // 2


def available(root: Path = Path("/")) -> int:
    """The bytes that this process can still take, within the limits of its container or job."""
    kilobytes = _number(root / "proc/meminfo", "MemAvailable:")
    room = [2 * LARGEST_PART if kilobytes is None else kilobytes * 1024]
    for controllers, group in re.findall(
        r"^\d+:(|memory):/(.*)", _text(root / "proc/self/cgroup"), re.M
    ):
        limit_file, used = (
            ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        )
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            if limit := _number(folder / limit_file, ""):
                room.append(limit - (_number(folder / "memory.stat", used) or 0))
    return min(room)


def _number(file: Path, key: str) -> int | None:
    found = re.search(rf"^{key}\s*(\d+)", _text(file), re.M)
    return int(found[1]) if found else None


def _text(file: Path) -> str:
    return file.read_text() if file.exists() else ""
