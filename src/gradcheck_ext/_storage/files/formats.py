"""One file: which reader it takes, and what is wrong with it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..._arrays import Array
from .pytorch import map_pytorch
from .safetensors import map_safetensors

# The libraries' words for what is wrong with a file, and ours.
_CAUSES = {
    "mmap length is greater": "it is truncated: its header promises more data than it holds",
    "EOF": "it is truncated within its header",
    "magic string is not correct": "it does not begin as one does",
    "Python objects in dtype": "it holds Python objects, which are never unpickled",
    "Object arrays": "it holds Python objects, which are never unpickled",
    "not a zip file": "it is truncated, or no zip archive",
    "not fully covered": "it is truncated, or its header does not match its data",
    "header too small": "it is truncated within its header",
    "invalid header length": "it is truncated within its header",
    "unknown variant": "it has a type that safetensors does not know; pip install -U safetensors",
    "unable to mmap": "PyTorch cannot map a file that is larger than memory; save it as safetensors",
}


def read_file(file: Path) -> Any:
    with file.open("rb") as stream:  # first, for the system's own words on a file that is missing
        if stream.read(64).startswith(b"version https://git-lfs"):
            raise ValueError(f"{file} is only a Git LFS pointer; fetch its data with git lfs pull")
    suffix = file.suffix.lower()
    if suffix not in READERS:
        raise ValueError(f"{file} is none of {', '.join(READERS)}; save it as one of them")
    try:
        return READERS[suffix](file)
    except MemoryError:
        raise
    except ImportError as error:
        raise ImportError(f"{file} cannot be read: {error}") from None
    except Exception as error:  # zipfile, zlib, tokenize, safetensors and PyTorch have their own
        cause = next((ours for words, ours in _CAUSES.items() if words in str(error)), error)
        raise ValueError(f"{file} cannot be read as a {suffix} file: {cause}") from None


def _map_npy(file: Path) -> Array:
    return np.lib.format.open_memmap(file, mode="r")


def _read_npz(file: Path) -> dict[str, Array]:
    with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        arrays = dict(archive)
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError(f"its member {name!r} is not an array")
    return arrays


READERS: dict[str, Callable[[Path], Any]] = {
    ".npy": _map_npy,
    ".npz": _read_npz,
    ".safetensors": map_safetensors,
    **dict.fromkeys((".pt", ".pth", ".bin"), map_pytorch),
}
