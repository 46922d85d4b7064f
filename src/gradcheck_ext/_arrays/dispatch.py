"""Finds the framework that an array belongs to, and reads the array through it."""

import sys

from .._core import cuda
from .framework import NUMPY, DeviceArray, Framework, Values
from .host import Array

_BY_TYPE: dict[type, Framework] = {}


def framework_of(leaf: object) -> Framework:
    return _BY_TYPE.get(type(leaf)) or _BY_TYPE.setdefault(type(leaf), _identify(leaf))


def _identify(leaf: object) -> Framework:
    # Nobody has a framework's array without having imported that framework.
    if isinstance(leaf, getattr(sys.modules.get("torch"), "Tensor", ())):
        from .torch import TORCH

        return TORCH
    if isinstance(leaf, getattr(sys.modules.get("jax"), "Array", ())):
        from .jax import JAX

        return JAX
    if hasattr(leaf, "__cuda_array_interface__") and hasattr(leaf, "get"):
        from .cupy import CUPY

        return CUPY
    if isinstance(leaf, getattr(sys.modules.get("cupyx.scipy.sparse"), "spmatrix", ())):
        from .cupy import CUPY_SPARSE

        return CUPY_SPARSE
    return NUMPY


def resident(leaf: object, least_size: int = 2) -> DeviceArray | None:
    """The leaf, if the core's kernels can work on it. By default lone numbers come to the host."""
    array = framework_of(leaf).on_device(leaf)
    if array is None or array.size < least_size or not array.holds_floats:
        return None
    return array if cuda.why_unavailable() is None and array.stream is not None else None


def floats_of(leaf: object) -> Values | None:
    """Its values where the core can best read them; None if they are not floats."""
    return resident(leaf) or framework_of(leaf).view(leaf)


def mutable_on_device(leaf: object) -> DeviceArray | None:
    """A PyTorch or CuPy array outside host memory, which NumPy cannot convert by itself."""
    framework = framework_of(leaf)
    return framework.on_device(leaf) if framework.is_mutable(leaf) else None


def to_numpy(leaf: object) -> Array:
    """The values of an array of any dtype, dense or sparse and on any device, for reading."""
    return framework_of(leaf).download(leaf)


def on_host(values: Values) -> Array:
    return values.download() if isinstance(values, DeviceArray) else values
