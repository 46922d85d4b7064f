"""How memory is reached: one protocol, with NumPy, PyTorch, JAX and CuPy behind it."""

from .dispatch import floats_of, framework_of, mutable_on_device, on_host, resident, to_numpy
from .framework import NUMPY, DeviceArray, Framework, Values
from .host import (
    BFLOAT16_BITS,
    Array,
    DType,
    Indices,
    cast,
    computable,
    is_inexact,
    is_plain,
    is_vector,
    plain,
)
from .via_cpu import exec_via_cpu

__all__ = [
    "BFLOAT16_BITS",
    "NUMPY",
    "Array",
    "DType",
    "DeviceArray",
    "Framework",
    "Indices",
    "Values",
    "cast",
    "computable",
    "exec_via_cpu",
    "floats_of",
    "framework_of",
    "is_inexact",
    "is_plain",
    "is_vector",
    "mutable_on_device",
    "on_host",
    "plain",
    "resident",
    "to_numpy",
]
