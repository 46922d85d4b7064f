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
    wider,
)
from .via_cpu import exec_via_cpu
