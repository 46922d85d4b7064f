"""Stand-ins for arrays on a GPU, whose values are reached only by copying."""

from contextlib import nullcontext

import numpy as np


class FakeCupyArray:
    """The part of cupy.ndarray that gradcheck_ext uses, over host memory."""

    device = nullcontext()

    def __init__(self, memory):
        self.memory = memory
        self.shape, self.strides, self.itemsize = memory.shape, memory.strides, memory.itemsize
        self.__cuda_array_interface__ = memory.__array_interface__
        self.writes = 0

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array does not convert implicitly")

    def __setitem__(self, key, other):
        self.memory[key] = other.memory
        self.writes += 1

    def copy(self, order):
        return FakeCupyArray(self.memory.copy(order))

    def get(self):
        return self.memory.copy()

    def set(self, values):
        assert self.memory.flags.c_contiguous
        assert (values.shape, values.dtype) == (self.shape, self.memory.dtype)
        np.copyto(self.memory, values)


def fake_cuda_tensor(tensor):
    """A view of a CPU tensor that says it is elsewhere."""
    import torch

    class FakeCudaTensor(torch.Tensor):
        is_cpu = False

        def numpy(self, *, force):
            return super().numpy(force=force).copy()

    return tensor.as_subclass(FakeCudaTensor)
