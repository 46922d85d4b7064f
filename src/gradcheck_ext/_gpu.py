"""CUDA arrays that the core reads and writes where they lie."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _core

if TYPE_CHECKING:
    from ._frameworks import Framework


def has_kernels() -> bool:
    return _core.cuda.why_unavailable() is None


@dataclass(frozen=True, eq=False, slots=True)
class GpuArray:
    """Stands in for a NumPy array wherever only its layout is read, or the core is handed it.

    New memory always comes from the library that owns `native`, so it is that library's to lend.
    """

    native: Any
    framework: "Framework"
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    stream: int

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
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> SimpleNamespace:
        writeable = self.framework.is_mutable(self.native)
        return SimpleNamespace(aligned=True, forc=False, writeable=writeable)

    def __array__(self, *args: Any, **kwargs: Any) -> NDArray[Any]:
        raise TypeError("this array is on a GPU, and is not copied to the host implicitly")

    def __float__(self) -> float:
        return float(self.native)

    def for_core(self) -> tuple[int, np.dtype[Any], tuple[int, ...], tuple[int, ...], int]:
        """With a complex entry as two reals, and a bfloat16 as its bits."""
        if self.dtype.kind != "c":
            dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.uint16)
            return self.address, dtype, self.shape, self.strides, self.stream
        part = np.dtype(self.dtype.char.lower())
        return self.address, part, (*self.shape, 2), (*self.strides, part.itemsize), self.stream

    def is_like(self, other: "GpuArray") -> bool:
        """Whether their library can do arithmetic on the two, in their own type."""
        alike = (self.framework, self.dtype) == (other.framework, other.dtype)
        return alike and bool(self.native.device == other.native.device)

    def wrap(self, native: Any) -> "GpuArray":
        """Another array of the same library."""
        array = self.framework.on_gpu(native)
        assert array is not None
        return array

    def zeros(self, shape: tuple[int, ...] | None = None) -> "GpuArray":
        return self.wrap(self.framework.zeros_like(self.native, shape))

    def fill(self, source: Any, factor: float = 1, conjugate: bool = False) -> "GpuArray":
        """Takes the values of `source`, times `factor` and rounded to its own type."""
        _core.cuda.convert(self, source, factor, conjugate and self.dtype.kind == "c")
        self.framework.note_write(self)
        return self

    def reshape(self, *shape: Any) -> "GpuArray":
        return self.wrap(self.native.reshape(*shape))

    def sum_rows(self, order: NDArray[np.intp], counts: NDArray[np.intp]) -> "GpuArray":
        """One row for each count: the sum of that many of its rows, taken in the given order."""
        sums = self.zeros((len(counts), *self.shape[1:]))
        _core.cuda.sum_rows(sums, self, order, np.cumsum(counts))
        self.framework.note_write(sums)
        return sums

    def copy(self) -> "GpuArray":
        return self.zeros().fill(self)

    def conj(self) -> "GpuArray":
        return self.zeros().fill(self, conjugate=True)

    def astype(self, dtype: np.dtype[Any]) -> "GpuArray":
        raise TypeError(
            f"an array of {self.dtype} on a GPU is used with {dtype}; convert it first, since "
            "arrays on a GPU are not promoted"
        )

    def download(self) -> NDArray[Any]:
        values = self.framework.view(self.native)
        assert values is not None
        return values

    def footprint(self) -> NDArray[Any]:
        """An array at the same addresses, for NumPy to find overlaps with. Reading it crashes."""
        interface = {"data": (self.address, True), "typestr": f"|V{self.itemsize}", "version": 3}
        interface |= {"shape": self.shape, "strides": self.strides}
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(_Footprint)


class _Footprint(np.ndarray[Any, Any]):
    def __repr__(self) -> str:  # debuggers and tracebacks print what they find
        return f"<{self.shape} entries on a GPU>"

    __str__ = __repr__


def on_host(array: Any) -> Any:
    return array.download() if isinstance(array, GpuArray) else array


def upstream_like(
    framework: "Framework", output: Any, weights: Any, conjugate: bool, scatter: bool
) -> Any:
    """The engine's weights in the type of `output`; with gaps between them if `scatter` is set."""
    values = framework.zeros_like(output, (*output.shape, 2) if scatter else tuple(output.shape))
    array = framework.on_gpu(values[..., 0] if scatter else values)
    assert array is not None
    return array.fill(weights, conjugate=not conjugate).native
