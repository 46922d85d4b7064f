"""Approximate equality of nested values."""

from collections.abc import Mapping

import numpy as np

from .._arrays import Array, to_numpy
from .._problem import PyTree
from ..ops._operands import number


def equivalent(a: PyTree, b: PyTree, *, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether two numbers, arrays, or nested dicts, lists and tuples of them, agree.

    Shapes must be the same, and each pair of entries within `atol + rtol * max(|a|, |b|)`. As in a
    gradient, None stands for zeros of any shape, and a missing key for None. NaN equals nothing.
    """
    for name, tolerance in ("rtol", rtol), ("atol", atol):
        if not number(tolerance, name) >= 0:
            raise ValueError(f"{name} is {tolerance}; it must be zero or more")
    return _agree(a, b, rtol, atol)


def _agree(a: PyTree, b: PyTree, rtol: float, atol: float) -> bool:
    if a is None:
        return b is None or _agree(b, None, rtol, atol)
    if isinstance(a, Mapping):
        b = {} if b is None else b
        return isinstance(b, Mapping) and all(
            _agree(a.get(key), b.get(key), rtol, atol) for key in a.keys() | b.keys()
        )
    if isinstance(a, list | tuple):
        b = [None] * len(a) if b is None else b
        return (
            (isinstance(b, list | tuple) or len(getattr(b, "shape", ())) > 0)
            and len(a) == len(b)
            and all(_agree(x, y, rtol, atol) for x, y in zip(a, b, strict=True))
        )
    if isinstance(b, Mapping | list | tuple):
        return _agree(b, a, rtol, atol)

    x = to_numpy(a)
    y = np.zeros(x.shape) if b is None else to_numpy(b)
    if x.shape != y.shape:
        return False
    if not (_is_numeric(x) and _is_numeric(y)):
        return _is_numeric(x) == _is_numeric(y) and bool(np.all(x == y))
    x, y = (v.astype(np.promote_types(v.dtype, np.float64)) for v in (x, y))
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.abs(x - y)
        near = np.isfinite(gap) & (gap <= atol + rtol * np.maximum(np.abs(x), np.abs(y)))
    return bool(np.all(near | (x == y)))


def _is_numeric(array: Array) -> bool:
    return np.can_cast(array.dtype, np.clongdouble)
