"""How each kind of array is reached. NumPy's way is here, and the others' override it."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import Array, is_inexact
from ._gpu import GpuArray, has_kernels
from ._trees import is_vector

if TYPE_CHECKING:
    from ._claims import Claim
    from ._function import Function
    from ._variables import Inputs


class Framework:
    """NumPy arrays, Python numbers and lists of them."""

    name = "NumPy"
    conjugate = True

    def view(self, leaf: Any) -> Array | None:
        """The values of an input or output, uncopied if possible. None if not floats."""
        if isinstance(leaf, np.ndarray):
            return leaf if is_inexact(leaf.dtype) else None
        if isinstance(leaf, float | complex | np.generic) or is_vector(leaf):
            return self.view(np.array(leaf))
        return None

    def input_view(self, leaf: Any) -> Array | None:
        """The same for a leaf of x. None if it passes through."""
        return self.view(leaf)

    def on_gpu(self, leaf: Any) -> GpuArray | None:
        """Where its values lie, if they are floats in the memory of one NVIDIA GPU."""
        return None

    def zeros_like(self, leaf: Any, shape: tuple[int, ...] | None) -> Any:
        """A new array on the same GPU; without a shape, laid out as `leaf` is."""
        raise NotImplementedError

    def note_write(self, array: GpuArray) -> None:
        """The core has queued a write to an array of this framework's."""

    def stored(self, gradient: Any) -> tuple[Sequence[Array], Any] | None:
        """If it is sparse, its indices along the leading axes and the values that it has there."""
        if not hasattr(gradient, "tocoo"):
            return None
        entries = gradient.tocoo()
        return entries.coords, entries.data

    def is_mutable(self, leaf: Any) -> bool:
        """Whether the leaf can be perturbed in place."""
        return isinstance(leaf, np.ndarray)

    def writer(self, work: Array, leaf: Any) -> Callable[[], Any] | None:
        """What makes `leaf` show what was written to `work`; None if it does so by itself."""
        return None if work is leaf else partial(np.copyto, leaf, work)

    def scratch(self, x: Array) -> Array:
        """Memory for the copy of `x` that is perturbed."""
        return np.empty_like(x, subok=not isinstance(x, np.memmap))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], scatter: bool) -> Array:
        """Memory for an upstream gradient; with `scatter` not C-contiguous, as is common."""
        if not scatter:
            return np.empty(shape, dtype)
        if sum(extent > 1 for extent in shape) > 1:
            return np.empty(shape, dtype, order="F")
        return np.zeros((*shape, 2), dtype)[..., 0]

    def lender(self, work: Array, leaf: Any) -> Callable[[], Any] | None:
        """What turns `work` into something like `leaf` before each call; None if it is that."""
        if isinstance(leaf, np.ndarray):
            return None
        return (lambda: work[()]) if isinstance(leaf, np.generic) else work.tolist

    def like(self, values: Array, leaf: Any) -> Any:
        """New values, such as an upstream gradient, as the same kind of thing as `leaf`."""
        lend = self.lender(values, leaf)
        return lend() if lend else values

    def perturbing(self, inputs: "Inputs") -> AbstractContextManager[None]:
        """Surrounds all writes to the inputs, the last one that puts them back included."""
        return nullcontext()

    def autodiff(self, function: "Function") -> "Claim":
        """The framework's own derivative of `function`."""
        raise TypeError(
            "there is no claim to check: give grad, vjp, jvp or jac (for a gradient that is zero "
            "throughout, grad=lambda x: None), or pass PyTorch or JAX arrays"
        )


NUMPY = Framework()

_BY_TYPE: dict[type, Framework] = {}


def framework_of(leaf: Any) -> Framework:
    return _BY_TYPE.get(type(leaf)) or _BY_TYPE.setdefault(type(leaf), _identify(leaf))


def resident(leaf: Any) -> Any:
    """A GpuArray to stand in for the leaf's `view`, or None. Lone numbers do come to the host."""
    array = framework_of(leaf).on_gpu(leaf)
    return array if array and array.size > 1 and has_kernels() else None


def _identify(leaf: Any) -> Framework:
    # Nobody has a framework's array without having imported that framework.
    if isinstance(leaf, getattr(sys.modules.get("torch"), "Tensor", ())):
        from .torch._tensors import TORCH

        return TORCH
    if isinstance(leaf, getattr(sys.modules.get("jax"), "Array", ())):
        from .jax._arrays import JAX

        return JAX
    if isinstance(leaf, getattr(sys.modules.get("cupy"), "ndarray", ())):
        from ._cupy import CUPY

        return CUPY
    if isinstance(leaf, getattr(sys.modules.get("cupyx.scipy.sparse"), "spmatrix", ())):
        from ._cupy import CUPY_SPARSE

        return CUPY_SPARSE
    return NUMPY
