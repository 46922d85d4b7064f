"""load: arrays from .npy, .npz and .safetensors files. Nothing is ever unpickled."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Array, DType

_SAFETENSORS_TYPES = {
    "BOOL": "?",
    "C64": "<c8",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_ML_DTYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}

# NumPy's words for what is wrong with a file, and ours.
_CAUSES = {
    "mmap length is greater": "it is truncated: its header promises more data than it holds",
    "EOF": "it is truncated within its header",
    "magic string is not correct": "it does not begin as one does",
    "Python objects": "it holds Python objects, which are never unpickled",
    "Object arrays": "it holds Python objects, which are never unpickled",
    "not a zip file": "it is truncated, or no zip archive",
    "not fully covered": "it is truncated, or its header does not match its data",
    "header too small": "it is truncated within its header",
    "invalid header length": "it is truncated within its header",
}


def load(path: str | os.PathLike[str]) -> Any:
    """The array in a .npy file, or a dict of those in a .safetensors or .npz file.

    The first two are mapped read-only, and may be larger than memory. A .npz file is read whole.
    """
    file = Path(path)
    suffix = file.suffix.lower()
    if suffix not in READERS:
        raise ValueError(f"{file} is not a .npy, .npz or .safetensors file; save it as one of them")
    with file.open("rb"):  # for the system's own words on a file that is missing
        pass
    try:
        return READERS[suffix](file)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, tokenize and safetensors each have their own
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


def _map_safetensors(file: Path) -> dict[str, Array]:
    try:
        from safetensors import safe_open
    except ImportError:
        raise ImportError(f"reading {file} needs safetensors: pip install safetensors") from None

    # get_tensor would copy. The library has checked that the tensors fill the end of the file.
    with safe_open(file, framework="numpy") as tensors:
        slices = {name: tensors.get_slice(name) for name in tensors.offset_keys()}
        layouts = [(name, one.get_shape(), one.get_dtype()) for name, one in slices.items()]
    data, arrays = np.memmap(file, mode="r"), {}
    end = len(data)
    for name, shape, code in reversed(layouts):
        dtype = _safetensors_type(code, name, file)
        begin = end - math.prod(shape) * dtype.itemsize
        arrays[name], end = data[begin:end].view(dtype).reshape(shape), begin
    return dict(sorted(arrays.items()))


def _safetensors_type(code: str, name: str, file: Path) -> DType:
    if code in _SAFETENSORS_TYPES:
        return np.dtype(_SAFETENSORS_TYPES[code])
    if code not in _ML_DTYPES:
        raise ValueError(f"{name!r} has the type {code}, which NumPy lacks")
    try:
        import ml_dtypes
    except ImportError:
        raise ImportError(f"{code} in {file} needs ml_dtypes: pip install ml_dtypes") from None
    scalar: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES[code])
    return np.dtype(scalar)


READERS: dict[str, Callable[[Path], Any]] = {
    ".npy": _map_npy,
    ".npz": _read_npz,
    ".safetensors": _map_safetensors,
}
