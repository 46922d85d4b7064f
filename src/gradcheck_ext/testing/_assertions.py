"""Equality to the last few bits."""

from typing import Any

import numpy as np

from .._arrays import Array, on_host, to_numpy
from .._core import testing as _native
from ..ops._operands import number, plain, real_array
from ._data import SparseMatrix


def approximately_equal(a: float, b: float, epsilon: float) -> bool:
    """Whether |a - b| <= max(|a|, |b|) * epsilon. An infinity is close to itself alone."""
    numbers = number(a, "a"), number(b, "b"), number(epsilon, "epsilon")
    return _native.approximately_equal(*numbers)


def assert_vector_equal(a: object, b: object) -> None:
    """Like `assert_matrix_equal`, for vectors."""
    __tracebackhide__ = True
    _native.assert_vector_equal(_dense(a, "a"), _dense(b, "b"))


def assert_matrix_equal(a: object, b: object) -> None:
    """Raises an AssertionError that names the first mismatch and the count, if there is one.

    The shapes must be the same, floats within 4 ULP of the narrower dtype, and integers equal. NaN
    equals nothing. Either matrix may be dense or sparse, and on any device.
    """
    __tracebackhide__ = True
    _native.assert_matrix_equal(_matrix(a, "a"), _matrix(b, "b"))


def _dense(value: Any, name: str) -> Array:
    array = on_host(real_array(value if isinstance(value, np.ndarray) else to_numpy(value), name))
    if array.dtype.kind == "f":
        return on_host(plain(array))
    if array.dtype.kind == "u" and array.max(initial=0) >= 2**63:
        raise ValueError(f"{name} holds {array.max()}, which does not fit in int64")
    return on_host(plain(array, np.dtype(np.int64)))


def _matrix(value: Any, name: str) -> object:
    """An array, or the parts of a sparse matrix in the order that the core takes."""
    if len(getattr(value, "shape", ())) != 2:
        return _dense(value, name)  # the core says what is wrong with the shape
    if str(getattr(value, "layout", "")).startswith("torch.sparse"):
        csr = value.detach().to_sparse_coo().coalesce().to_sparse_csr()
        parts = csr.crow_indices(), csr.col_indices(), csr.values()
    elif isinstance(value, SparseMatrix) or hasattr(value, "tocsr"):
        csr = value if isinstance(value, SparseMatrix) else value.tocsr()
        parts = csr.indptr, csr.indices, csr.data
    else:
        return _dense(value, name)
    return *value.shape, *(None if part is None else _dense(part, name) for part in parts)
