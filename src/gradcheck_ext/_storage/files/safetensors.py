"""Mapping a .safetensors file."""

import math
from pathlib import Path

import numpy as np

from ..._arrays import Array
from .dtypes import foreign_type

_NUMPY_TYPES = {
    "BOOL": "?",
    "C64": "<c8",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_FOREIGN_NAMES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn_x2",
}


def map_safetensors(file: Path) -> dict[str, Array]:
    import json

    try:
        from safetensors import safe_open
    except ImportError:
        raise ImportError("it needs safetensors: pip install safetensors") from None

    # The library checks the header. It would copy the tensors, and does not say where they lie.
    with safe_open(file, framework="numpy") as tensors:
        names = sorted(tensors.keys())
    data = np.memmap(file, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header, arrays = json.loads(data[8:start].tobytes()), {}
    for name in names:
        entry = header[name]
        begin, end = entry["data_offsets"]
        arrays[name] = _typed(data[start + begin : start + end], entry["dtype"], entry["shape"])
    return arrays


def _typed(data: Array, code: str, shape: list[int]) -> Array:
    if code in _NUMPY_TYPES:
        return data.view(_NUMPY_TYPES[code]).reshape(shape)
    values = data.view(foreign_type(_FOREIGN_NAMES.get(code, code), 2 if code == "BF16" else 1))
    if values.size == math.prod(shape):
        return values.reshape(shape)
    # Several entries to a byte. The rows are kept if each is a whole number of bytes.
    return values if values.size % math.prod(shape[:-1]) else values.reshape(*shape[:-1], -1)
