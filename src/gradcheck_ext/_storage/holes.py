"""Dense gradients in sparse files, as np.memmap makes when only some rows are written.

Reading the holes of one would take as long as reading data, so the file system is asked instead.
"""

import errno
import os
from collections.abc import Iterator

import numpy as np

from .._arrays import Array, Indices
from .mapped import Mappings

LEAST_BYTES = 1 << 26  # of a gradient that is worth asking about
MOST_KEPT = 1 << 24  # bytes of non-zero rows, and of one read


def nonzero_rows(array: Array) -> tuple[Indices, Array] | None:
    """Their ids and values, if the array is mostly holes and they are few."""
    if array.nbytes < LEAST_BYTES or not array.flags.c_contiguous:
        return None
    extent, row = Mappings().extent_of(array), array.nbytes // len(array)
    if not extent or row > MOST_KEPT or not (file := extent.open()):
        return None
    ids, values, kept = [np.empty(0, np.int64)], [np.empty((0, row), np.uint8)], 0
    with file:
        status = os.fstat(file.fileno())
        if status.st_blocks * 512 > status.st_size / 2:
            return None
        for first, count in _stored(file.fileno(), extent.begin, row, len(array)):
            data = os.pread(file.fileno(), count * row, extent.begin + first * row)
            rows = np.frombuffer(data, np.uint8).reshape(count, row)
            found = np.flatnonzero(rows.any(axis=1))
            ids.append(first + found)
            values.append(rows[found])
            if (kept := kept + len(found) * row) > MOST_KEPT:
                return None
    stacked = np.concatenate(values).view(array.dtype)
    return np.concatenate(ids), stacked.reshape(len(stacked), *array.shape[1:])


def _stored(descriptor: int, start: int, row: int, rows: int) -> Iterator[tuple[int, int]]:
    """The first row and the length of each stretch that is not all holes."""
    first = 0
    while first < rows:
        try:
            data = os.lseek(descriptor, start + first * row, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # only holes are left
                return
            raise
        hole = os.lseek(descriptor, data, os.SEEK_HOLE)
        first = (data - start) // row
        end = min(rows, -((start - hole) // row), first + MOST_KEPT // row)
        if first < end:
            yield first, end - first
        first = end
