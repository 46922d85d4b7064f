"""A job on its way to the workers: pickled once, into a file that has no name."""

import os
import pickle
import tempfile
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from .._arrays import Array
from .._storage import SMALL_ARRAY, Extent, Mappings
from .job import Job


class Label(NamedTuple):
    """Names a payload, and lets a worker on the sender's machine fetch it."""

    token: str
    path: str
    stamp: tuple[int, ...]

    def fetch(self) -> BinaryIO | None:
        # On another machine, the path leads to something else or nowhere.
        with suppress(OSError):
            if _stamp(self.path) == self.stamp:
                return open(self.path, "rb")
        return None


def _stamp(path: str | int) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def pack(job: Job, token: str) -> tuple[BinaryIO, Label]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        _Packer(file).dump(job)
        file.flush()
    except (pickle.PicklingError, TypeError) as error:
        file.close()
        raise TypeError(
            f"executor= sends f, x and f's arguments to other processes, but they cannot be "
            f"pickled ({error}); open such things inside f, or use a ThreadPoolExecutor"
        ) from error
    return file, Label(token, f"/proc/{os.getpid()}/fd/{file.fileno()}", _stamp(file.fileno()))


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a mapped array as its place in its file, wherever f or x refers to one."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._mappings = Mappings()

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and value.nbytes > SMALL_ARRAY:
            extent = self._mappings.extent_of(value)
            if extent and os.path.isfile(extent.path):
                return _map_again, (extent, _version(extent.path))
        return super().reducer_override(value)


def _version(path: str) -> tuple[int, int]:
    """What a copy of a file has in common with it, on any file system."""
    status = os.stat(path)
    return status.st_size, int(status.st_mtime)


def _map_again(extent: Extent, version: tuple[int, int]) -> Array:
    if not os.path.isfile(extent.path) or _version(extent.path) != version:
        raise FileNotFoundError(
            f"a worker lacks {extent.path}, or has another version of it; a mapped file travels "
            "as its path, so put it on a file system that all workers share"
        )
    with open(extent.path, "rb") as file:
        return extent.map(file)
