"""load: arrays from files and checkpoints. No code in a file is ever run."""

import os
from pathlib import Path
from typing import Any

from .dtypes import unchecked_type
from .formats import READERS, read_file
from .shards import read_folder, read_index

__all__ = ["READERS", "load", "unchecked_type"]


def load(path: str | os.PathLike[str]) -> Any:
    """The array in a .npy file, or a dict of those in a .safetensors, .npz or PyTorch file.

    A checkpoint in shards is named by its folder or its index.json, and gives one dict.
    Arrays are mapped read-only, except those of a .npz file, which is read whole.
    """
    file = Path(path)
    if file.is_dir():
        return read_folder(file)
    return read_index(file) if file.suffix.lower() == ".json" else read_file(file)
