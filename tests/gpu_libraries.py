"""PyTorch, JAX and CuPy on a GPU; or on the CPU, playing the part, where there is none.

A build with GRADCHECK_CUDA_EMULATOR takes the pretended arrays through the CUDA backend, and any
other build takes them through host copies.
"""

import ctypes
import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from gradcheck_ext import _core

CORE = ctypes.CDLL(_core.__file__)
IS_EMULATED = hasattr(CORE, "emulator_share_host_memory")
NO_KERNELS = _core.cuda.why_unavailable()
ON_HARDWARE = not NO_KERNELS and not IS_EMULATED


class PretendedCupyArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Does arithmetic like cupy.ndarray, and like it does not convert to NumPy."""

    device = nullcontext()

    def __init__(self, memory):
        self.memory = memory = np.asarray(memory)
        self.data = SimpleNamespace(ptr=memory.ctypes.data)
        self.__cuda_array_interface__ = memory.__array_interface__

    def __getattr__(self, name):
        if name not in ("shape", "strides", "dtype", "itemsize", "ndim", "size", "nbytes"):
            raise AttributeError(name)
        return getattr(self.memory, name)

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array does not convert implicitly")

    def __array_ufunc__(self, ufunc, method, *inputs):
        return PretendedCupyArray(ufunc(*(getattr(one, "memory", one) for one in inputs)))

    def __getitem__(self, key):
        return PretendedCupyArray(self.memory[getattr(key, "memory", key)])

    def __setitem__(self, key, other):
        self.memory[key] = other.memory

    def __float__(self):
        return float(self.memory)

    def sum(self, *axis):
        return PretendedCupyArray(self.memory.sum(*axis))

    def view(self, dtype):
        return PretendedCupyArray(self.memory.view(dtype))

    def any(self):
        return self.memory.any()

    def reshape(self, *shape):
        return PretendedCupyArray(self.memory.reshape(*shape))

    def copy(self, order="C"):
        return PretendedCupyArray(self.memory.copy(order))

    def get(self):
        return self.memory.copy()

    def set(self, values):
        np.copyto(self.memory, values)


def pretended_cupy():
    cupy = ModuleType("cupy")
    cupy.ndarray = PretendedCupyArray
    cupy.array = lambda values: PretendedCupyArray(np.array(values))
    cupy.zeros = lambda shape, dtype: PretendedCupyArray(np.zeros(shape, dtype))
    cupy.zeros_like = lambda array: PretendedCupyArray(np.zeros_like(array.memory))
    cupy.cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0))
    return cupy


def library(name, monkeypatch):
    """put(values) makes an array on the GPU, and get(array) reads one."""
    if name == "cupy":
        cupy = pytest.importorskip("cupy") if ON_HARDWARE else pretended_cupy()
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        from gradcheck_ext._arrays.cupy import CUPY as framework

        put, get = cupy.array, lambda array: array.get()
    elif name == "torch":
        torch = pytest.importorskip("torch")
        from gradcheck_ext._arrays.torch import TORCH as framework

        if not ON_HARDWARE:
            monkeypatch.setattr("gradcheck_ext._arrays.torch._is_on_host", lambda tensor: False)
            monkeypatch.setattr(framework, "stream", lambda tensor: 0)
        elif not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        device = "cuda" if ON_HARDWARE else "cpu"
        put, get = lambda v: torch.tensor(v, device=device), lambda t: t.numpy(force=True).copy()
    else:
        jax = pytest.importorskip("jax")
        from gradcheck_ext._arrays.jax import JAX as framework

        if not ON_HARDWARE:
            monkeypatch.setattr("gradcheck_ext._arrays.jax._is_nvidia", lambda device: True)
        elif jax.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA")
        put, get = jax.numpy.array, np.array

    downloads = []  # the size of each array that was copied to the host

    def view(leaf, original=framework.view):
        downloads.append(int(np.prod(leaf.shape)))
        return original(leaf)

    monkeypatch.setattr(framework, "view", view)
    return SimpleNamespace(name=name, put=put, get=get, downloads=downloads)
