"""The elementwise functions of `ops` on CUDA arrays."""

from typing import Any

import numpy as np

from .._arrays import DeviceArray
from .._core import cuda


def elementwise(name: str, out: Any, operands: dict[str, Any]) -> Any:
    """One or more of `out` and the operands is a DeviceArray. Returns its library's kind of array."""
    given = operands if out is None else {**operands, "out": out}
    model = next(array for array in given.values() if isinstance(array, DeviceArray))
    for argument, value in given.items():
        if not isinstance(value, DeviceArray) and (argument == "out" or np.ndim(value)):
            raise TypeError(f"{argument} is on the host, but another argument is on a GPU; move it")
        if isinstance(value, DeviceArray) and value.dtype != model.dtype:
            raise TypeError(
                f"{argument} has dtype {value.dtype}, but another argument has {model.dtype}; "
                "convert it first, since arrays on a GPU are not promoted"
            )
    inputs = [one if isinstance(one, DeviceArray) else float(one) for one in operands.values()]
    if out is None:
        shape = np.broadcast_shapes(*(one.shape for one in inputs if isinstance(one, DeviceArray)))
        out = model.zeros(None if shape == model.shape else shape)
    cuda.elementwise(name, out, inputs[0], inputs[-1])
    out.framework.note_write(out)
    return out.native
