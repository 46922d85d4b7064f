"""Random strings, sparse matrices and sequence offsets. An integer seed gives what C++ gives."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array, Indices
from .._core import testing as _native
from ..ops._operands import indices
from ..ops._seeds import Seed, to_seed


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Compressed sparse rows, with SciPy's names. Without `data`, every stored entry is 1."""

    shape: tuple[int, int]
    indptr: Indices
    indices: Indices
    data: Array | None = None

    @property
    def nnz(self) -> int:
        return len(self.indices)

    def toarray(self) -> Array:
        """A dense copy."""
        values = self._values()
        dense = np.zeros(self.shape, values.dtype)
        rows = np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))
        np.add.at(dense, (rows, self.indices), values)
        return dense

    def to_scipy(self) -> Any:
        """A copy, as a `scipy.sparse.csr_array`."""
        parts = self._values(), self.indices, self.indptr
        return import_module("scipy.sparse").csr_array(parts, shape=self.shape, copy=True)

    def to_torch(self, device: Any = "cpu") -> Any:
        """A copy, as a sparse CSR tensor on `device`."""
        torch = import_module("torch")
        parts = map(torch.tensor, (self.indptr, self.indices, self._values()))
        return torch.sparse_csr_tensor(*parts, self.shape, device=device, check_invariants=True)

    def _values(self) -> Array:
        return np.ones(self.nnz) if self.data is None else self.data


def uniform_random(n: int, rng: Seed = None) -> int:
    """An unbiased integer in [0, n), or 0 when n is 0."""
    return _native.uniform_random(_count(n, "n"), to_seed(rng, "rng"))


def random_string(n: int, rng: Seed = None) -> str:
    """n ASCII letters and digits."""
    return _native.random_string(_count(n, "n"), to_seed(rng, "rng"))


def random_sparse_matrix(
    height: int, width: int, with_values: bool = True, equal_nnz: bool = False, rng: Seed = None
) -> SparseMatrix:
    """A matrix whose rows have 0 to 9 entries, in distinct columns, with values in [0, 1).

    With `equal_nnz`, all rows have the same number, from 1 to 9. No row has more than `width`.
    """
    shape = _count(height, "height"), _count(width, "width")
    parts = _native.random_sparse_matrix(*shape, with_values, equal_nnz, to_seed(rng, "rng"))
    return SparseMatrix(shape, *parts)


def sequence_starts(batch_size: int, rng: Seed = None) -> Indices:
    """The offsets of `batch_size // 10 + 1` non-empty sequences, from 0 to `batch_size`."""
    return np.array(_native.sequence_starts(_count(batch_size, "batch_size"), to_seed(rng, "rng")))


def subsequence_starts(starts: ArrayLike, rng: Seed = None) -> Indices:
    """The same offsets, with every sequence longer than 1 cut in two at a random point."""
    return np.array(_native.subsequence_starts(_offsets(starts), to_seed(rng, "rng")))


def sequence_dims(starts: ArrayLike, rng: Seed = None) -> Indices:
    """One row for each sequence: two integers whose product is its length."""
    return np.array(_native.sequence_dims(_offsets(starts), to_seed(rng, "rng")))


def _count(value: int, name: str) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be an integer")
    if abs(int(value)) >= 2**63:
        raise ValueError(f"{name} is {value}; it must lie in [0, 2**63)")
    return int(value)


def _offsets(starts: ArrayLike) -> list[int]:
    offsets = indices(starts, "starts")
    if offsets.ndim != 1:
        raise ValueError(f"starts has shape {offsets.shape}; it must be a vector")
    return list(map(int, offsets.tolist()))
