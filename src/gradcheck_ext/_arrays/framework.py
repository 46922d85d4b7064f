"""What a library of arrays must be able to do. NumPy's way is here, and the others override it.

A `leaf` is always one of the library's own arrays.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._core import LAZY_BYTES, Undo, cuda
from .host import Array, DType, Indices, is_inexact, is_vector, whole_pages
from .strides import Strides, shared_like, shares_entries, strided_zeros


class Framework:
    """NumPy arrays, Python numbers and lists of them."""

    name = "NumPy"
    conjugate = True

    # Reading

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

    def download(self, leaf: Any) -> Array:
        return np.asarray(leaf.toarray() if hasattr(leaf, "toarray") else leaf)

    def stored(self, gradient: Any) -> tuple[Sequence[Array], object] | None:
        """If it is sparse, its indices along the leading axes and the values that it has there."""
        if not hasattr(gradient, "tocoo"):
            return None
        entries = gradient.tocoo()
        return entries.coords, entries.data

    # Making what f and the claim are handed

    def scratch(self, x: Array, strides: Strides | None, dtype: DType, leaf: Any) -> Array:
        """Memory for the copy of `x` that is perturbed: dense, or with these strides in entries."""
        is_plain = type(x) in (np.ndarray, np.memmap)
        if strides is not None and is_plain:
            return strided_zeros(x.shape, strides, dtype)
        if is_plain and x.nbytes >= LAZY_BYTES and x.flags.c_contiguous:
            return whole_pages(x.shape, dtype)
        return np.empty_like(x, dtype, subok=not isinstance(x, np.memmap))

    def empty(self, shape: tuple[int, ...], dtype: DType, scatter: bool) -> Array:
        """Memory for an upstream gradient; with `scatter` not C-contiguous, as is common."""
        if not scatter:
            return np.empty(shape, dtype)
        if sum(extent > 1 for extent in shape) > 1:
            return np.empty(shape, dtype, order="F")
        return np.zeros((*shape, 2), dtype)[..., 0]

    def lender(self, work: "Values", leaf: Any) -> Callable[[], object] | None:
        """What turns `work` into something like `leaf` before each call; None if it is that."""
        assert isinstance(work, np.ndarray)
        if isinstance(leaf, np.ndarray):
            if leaf.flags.forc or any(stride % leaf.itemsize for stride in leaf.strides):
                return None
            strides = tuple(stride // leaf.itemsize for stride in leaf.strides)
            is_shared = shares_entries(leaf.shape, strides)
            return partial(shared_like, work, strides) if is_shared else None
        return (lambda: work[()]) if isinstance(leaf, np.generic) else work.tolist

    def like(self, values: "Values", leaf: Any) -> Any:
        """New values, such as an upstream gradient, as the same kind of thing as `leaf`."""
        lend = None if isinstance(leaf, np.ndarray) else self.lender(values, leaf)
        return lend() if lend else values

    # Writing to the caller's arrays

    def is_mutable(self, leaf: Any) -> bool:
        return isinstance(leaf, np.ndarray)

    def writer(self, work: "Values", leaf: Any) -> Callable[[], object] | None:
        """What makes `leaf` show what was written to `work`; None if it does so by itself."""
        return None if work is leaf else partial(self.upload, leaf, work)

    def upload(self, leaf: Any, values: Any) -> None:
        np.copyto(leaf, values)

    def borrow(self, leaves: Sequence[Any], undo: Undo) -> None:
        """Saves all but the values of leaves that f is handed as they are."""

    def bits(self, leaf: Any) -> Any:
        """The memory of a leaf as an array of integers; None if it holds no numbers."""
        if not isinstance(leaf, np.ndarray) or leaf.dtype.kind in "SU" or leaf.dtype.hasobject:
            return None
        return np.asarray(leaf)[..., None].view(f"i{math.gcd(leaf.itemsize, 8)}")

    def place(self, leaf: Any) -> "Values":
        """Where its memory lies; empty if it has none that could be written."""
        bits = self.bits(leaf)
        return np.empty(0) if bits is None else self.on_device(bits) or bits

    def equal(self, a: Any, b: Any) -> bool:
        return not (a != b).any()

    def copy(self, leaf: Any) -> Any:
        return leaf.copy(order="K")

    def may_be_lazy(self, leaf: Any) -> bool:
        """Whether only the processor reads it, so that the pages which f touches can be told."""
        return True

    def is_gone(self, leaf: Any) -> bool:
        """Whether f has used it up."""
        return False

    # Memory outside the host's

    def on_device(self, leaf: Any) -> "DeviceArray | None":
        """Where its entries lie, if that is on one device."""
        return None

    def stream(self, leaf: Any) -> int | None:
        """The CUDA stream on which the core may work on such a leaf, if it may."""
        return None

    def zeros_like(self, leaf: Any, shape: tuple[int, ...] | None) -> Any:
        """A new array on the same device; without a shape, with its axes in the same order."""
        raise NotImplementedError

    def astype(self, leaf: Any, dtype: DType) -> Any:
        """A copy on the same device."""
        return leaf.astype(dtype)

    def note_write(self, array: "DeviceArray") -> None:
        """The core has queued a write to an array of this framework's."""


NUMPY = Framework()


@dataclass(frozen=True, eq=False, slots=True)
class DeviceArray:
    """An array outside host memory, with the attributes that describe a NumPy array's layout.

    New memory always comes from the library that owns `native`, so it is that library's to lend.
    The arithmetic is the core's, and is for those that are `resident`.
    """

    native: Any
    framework: Framework
    address: int
    dtype: DType  # opaque if NumPy lacks it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    space: Hashable = None  # within one, the same address holds the same value

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def holds_floats(self) -> bool:
        return is_inexact(self.dtype)

    @property
    def stream(self) -> int | None:
        return self.framework.stream(self.native)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this array is on a GPU, and is not copied to the host implicitly")

    def download(self) -> Array:
        view = self.framework.view(self.native) if self.holds_floats else None
        return self.framework.download(self.native) if view is None else view

    def is_like(self, other: "DeviceArray") -> bool:
        """Whether their library can do arithmetic on the two, in their own type."""
        alike = (self.framework, self.dtype) == (other.framework, other.dtype)
        return alike and bool(self.native.device == other.native.device)

    def wrap(self, native: object) -> "DeviceArray":
        """Another array of the same library."""
        array = self.framework.on_device(native)
        assert array is not None
        return array

    def zeros(self, shape: tuple[int, ...] | None = None) -> "DeviceArray":
        return self.wrap(self.framework.zeros_like(self.native, shape))

    def fill(
        self, source: "DeviceArray | cuda.Weights", factor: float = 1, conjugate: bool = False
    ) -> "DeviceArray":
        """Takes the values of `source`, times `factor` and rounded to its own type."""
        cuda.convert(self, source, factor, conjugate and self.dtype.kind == "c")
        self.framework.note_write(self)
        return self

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        return self.wrap(self.native.reshape(shape))

    def sum_rows(self, order: Indices, counts: Indices) -> "DeviceArray":
        """One row for each count: the sum of that many of its rows, taken in the given order."""
        sums = self.zeros((len(counts), *self.shape[1:]))
        cuda.sum_rows(sums, self, order, np.cumsum(counts))
        self.framework.note_write(sums)
        return sums

    def copy(self) -> "DeviceArray":
        return self.zeros().fill(self)

    def conj(self) -> "DeviceArray":
        return self.zeros().fill(self, conjugate=True)


Values = Array | DeviceArray  # what the core can be handed
