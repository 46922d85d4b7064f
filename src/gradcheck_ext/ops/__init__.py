"""Math kernels for hand-written forward and backward passes, in float32 and float64.

The elementwise ones behave like NumPy's: inputs broadcast and may have any strides, the dtype is
kept, and `out` may overlap an input. NaN in gives NaN out.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from .._arrays import Array
from .._core import ops as _native
from ._operands import (
    call_converted,
    float_dtype,
    indices,
    number,
    plain,
    reachable,
    real_array,
    writable,
)
from ._seeds import Seed, to_seed

__all__ = [
    "assign",
    "clip",
    "drelu",
    "dropout",
    "dsigmoid",
    "dtanh",
    "exp",
    "inv_sqrt",
    "log",
    "norm2one",
    "random",
    "relu",
    "select_elements",
    "sigmoid",
    "sqrt",
    "square",
    "squarenorm",
    "tanh",
    "xe_dx",
    "xe_ll",
]

# A native kernel returns None if its arguments need converting. Asking it first, from the public
# function itself, keeps a call on a small array as cheap as NumPy's.


def tanh(a: ArrayLike, out: Array | None = None) -> Array:
    """The hyperbolic tangent."""
    result = _native.tanh(a, out)
    return call_converted(_native.tanh, out, a=a) if result is None else result


def dtanh(y: ArrayLike, out: Array | None = None) -> Array:
    """(1 - y)(1 + y): the derivative of `tanh`, from its output."""
    result = _native.dtanh(y, out)
    return call_converted(_native.dtanh, out, y=y) if result is None else result


def sigmoid(a: ArrayLike, out: Array | None = None) -> Array:
    """1 / (1 + exp(-a))."""
    result = _native.sigmoid(a, out)
    return call_converted(_native.sigmoid, out, a=a) if result is None else result


def dsigmoid(y: ArrayLike, out: Array | None = None) -> Array:
    """(1 - y) y: the derivative of `sigmoid`, from its output."""
    result = _native.dsigmoid(y, out)
    return call_converted(_native.dsigmoid, out, y=y) if result is None else result


def relu(a: ArrayLike, out: Array | None = None) -> Array:
    """a if a > 0, else 0."""
    result = _native.relu(a, out)
    return call_converted(_native.relu, out, a=a) if result is None else result


def drelu(a: ArrayLike, out: Array | None = None) -> Array:
    """1 if a > 0, else 0."""
    result = _native.drelu(a, out)
    return call_converted(_native.drelu, out, a=a) if result is None else result


def exp(a: ArrayLike, out: Array | None = None) -> Array:
    """The exponential."""
    result = _native.exp(a, out)
    return call_converted(_native.exp, out, a=a) if result is None else result


def log(a: ArrayLike, out: Array | None = None) -> Array:
    """The natural logarithm."""
    result = _native.log(a, out)
    return call_converted(_native.log, out, a=a) if result is None else result


def square(a: ArrayLike, out: Array | None = None) -> Array:
    """a times a."""
    result = _native.square(a, out)
    return call_converted(_native.square, out, a=a) if result is None else result


def sqrt(a: ArrayLike, out: Array | None = None) -> Array:
    """The square root."""
    result = _native.sqrt(a, out)
    return call_converted(_native.sqrt, out, a=a) if result is None else result


def clip(a: ArrayLike, limit: ArrayLike = 10.0, out: Array | None = None) -> Array:
    """a, held between -limit and limit."""
    result = _native.clip(a, limit, out)
    return call_converted(_native.clip, out, a=a, limit=limit) if result is None else result


def inv_sqrt(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """a / (sqrt(b) + 1e-4): the step of AdaGrad."""
    result = _native.inv_sqrt(a, b, out)
    return call_converted(_native.inv_sqrt, out, a=a, b=b) if result is None else result


def dropout(p: ArrayLike, r: ArrayLike, out: Array | None = None) -> Array:
    """0 if p > r, else 1 / (1 - p): the mask for a rate p and uniform draws r."""
    result = _native.dropout(p, r, out)
    return call_converted(_native.dropout, out, p=p, r=r) if result is None else result


def xe_ll(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """log(a + 1e-10) if b > 0.5, else log(1 - a + 1e-10): the log-likelihood of the label b."""
    result = _native.xe_ll(a, b, out)
    return call_converted(_native.xe_ll, out, a=a, b=b) if result is None else result


def xe_dx(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """(b - a) / (a (1 - a) + 1e-6).

    This is close to the derivative of `xe_ll` only where b is 0 or 1 and a is far from both.
    """
    result = _native.xe_dx(a, b, out)
    return call_converted(_native.xe_dx, out, a=a, b=b) if result is None else result


def squarenorm(w: ArrayLike) -> float:
    """The sum of squares of all entries, accumulated in float64."""
    array = real_array(w, "w")
    return _native.squarenorm(plain(array, float_dtype(array)))


def norm2one(w: Array, rows: int | Iterable[int] | None = None) -> None:
    """Divides rows of a matrix, in place, by sqrt(1e-6 + their sum of squares).

    `rows` is one index, several, or None for all. A row that is listed twice is divided once.
    """
    listed = None if rows is None else indices(rows, "rows").ravel()
    with reachable(writable(w, "w")) as (target,):
        _native.norm2one(target, listed)


def random(w: Array, low: float = 0, high: float = 1, seed: Seed = 0) -> None:
    """Fills `w` uniformly from [low, high).

    An entry depends on the seed, the dtype and its row-major position alone.
    """
    with reachable(writable(w, "w")) as (target,):
        _native.random(target, number(low, "low"), number(high, "high"), to_seed(seed, "seed"))


def assign(w: Array | Sequence[Array], value: ArrayLike) -> None:
    """Copies an array of its shape into `w`, or fills `w`, or each of a list, with a number."""
    if isinstance(w, list | tuple):
        with reachable(*(writable(array, f"w[{i}]") for i, array in enumerate(w))) as targets:
            _native.fill(targets, number(value, "value"))
        return
    source = real_array(value, "value")
    with reachable(writable(w, "w")) as (target,):
        if source.ndim == 0:
            _native.fill([target], number(value, "value"))
        else:
            _native.copy(target, plain(source, target.dtype))


def select_elements(out: Array, table: ArrayLike, ids: ArrayLike) -> None:
    """Adds `table[i, ids[i]]` to `out[i]`, where `out` has the shape (n,) or (n, 1)."""
    sums, entries, columns = writable(out, "out"), real_array(table, "table"), indices(ids, "ids")
    dtype = float_dtype(sums, entries)
    with reachable(sums, dtype=dtype) as (target,):
        _native.select_elements(target, plain(entries, dtype), columns)
