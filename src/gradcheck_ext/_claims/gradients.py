"""Claimed gradients, dense or sparse, in the form that the engine takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .._arrays import (
    BFLOAT16_BITS,
    Array,
    DeviceArray,
    Indices,
    Values,
    cast,
    computable,
    framework_of,
    is_inexact,
    on_host,
    plain,
    resident,
    to_numpy,
)
from .._core import SparseGradient, gradients_for, wrap_indices
from .._problem import Inputs, PyTree, Variable, align, as_indices, label
from .._report import Path
from .._storage import LEAST_BYTES, nonzero_rows


@dataclass(frozen=True, eq=False)
class RowSparse:
    """A gradient that is `values[k]` in row `ids[k]` and zero elsewhere. Repeated ids add."""

    ids: Any
    values: Any


class Runs(NamedTuple):
    """Stretches of `length` entries that begin at the row-major positions `starts`."""

    starts: Indices
    values: Values  # one row for each stretch
    length: int
    repeated: Indices | None = None  # the rows that came up again, once they are merged


Gradient = Values | Runs | None


def gather(inputs: Inputs, claim: PyTree, argument: str) -> list[Gradient]:
    """One gradient for each variable, out of a claim that has the structure of x."""
    paths, claims = inputs.tree.paths, align(inputs.tree, claim, argument)

    def total(variable: Variable) -> Gradient:
        return reduce(
            add, [convert(claims[k], variable, argument, paths[k]) for k in variable.leaves]
        )

    for number in inputs.undifferentiated:
        if claims[number] is not None and _is_nonzero(claims[number]):
            path = paths[number]
            raise ValueError(
                f"{label(argument, path)} is not zero, but {label('x', path)} holds no floats and "
                "is not differentiated; make it a float, or claim None for it"
            )
    return gradients_for(inputs.variables, claims, total, LEAST_BYTES - 1)


def _is_nonzero(claim: Any) -> bool:
    if isinstance(claim, RowSparse):
        claim = claim.values
    claim = claim.data if hasattr(claim, "tocoo") else claim
    view = framework_of(claim).view(claim)
    values = computable(to_numpy(claim) if view is None else np.asarray(view))
    return values.dtype.kind not in "SUOV" and bool(values.any())


def convert(claim: Any, variable: Variable, argument: str, path: Path) -> Gradient:
    if claim is None:
        return None
    x, framework = variable.x, framework_of(claim)
    if (on_gpu := _resident(claim, variable)) and on_gpu.shape == x.shape:
        return on_gpu
    stored = framework.stored(claim)
    if stored is None and (view := framework.view(claim)) is not None:
        claim = view
    if isinstance(claim, np.ndarray) and claim.shape == x.shape and (rows := nonzero_rows(claim)):
        claim = RowSparse(*rows)
    if (
        isinstance(claim, np.ndarray)
        and type(claim) in (np.ndarray, np.memmap)
        and claim.dtype == x.dtype
        and claim.shape == x.shape
    ):
        return claim
    name = label(argument, path)
    if isinstance(claim, RowSparse):
        return _from_rows(claim, variable, name)
    if stored is None:
        claim = _numbers(claim, variable, name)
    if claim.shape != x.shape and not math.prod(claim.shape) == x.size == 1:
        raise ValueError(
            f"{name} has shape {tuple(claim.shape)}, but {variable.name} has shape {x.shape}; "
            "a gradient is shaped like its variable"
        )
    if stored is None:
        return claim.reshape(x.shape)  # type: ignore[no-any-return]
    coords, entries = stored
    length = math.prod(claim.shape[len(coords) :])
    starts = np.ravel_multi_index(coords, claim.shape[: len(coords)]).astype(np.int64) * length
    values = _numbers(entries, variable, name).reshape((len(starts), length))
    return Runs(starts, values, length)


def _resident(claim: object, variable: Variable) -> DeviceArray | None:
    """The claim, if the engine can read its values where they lie."""
    on_gpu = resident(claim)
    fits = on_gpu and (on_gpu.dtype.kind == "c") == (variable.x.dtype.kind == "c")
    return on_gpu if fits else None


def _numbers(claim: object, variable: Variable, name: str) -> Values:
    if on_gpu := _resident(claim, variable):
        return on_gpu
    values = framework_of(claim).view(claim)
    values = to_numpy(claim) if values is None else np.asarray(values)
    if values.dtype.kind in "biu":
        values = values.astype(np.float64)
    if not is_inexact(values.dtype):
        raise TypeError(
            f"{name} is a {type(claim).__name__}, but {variable.name} is an array; give an array "
            "of numbers, a RowSparse, a SciPy sparse matrix or None"
        )
    if variable.x.dtype.kind == "c":
        values = computable(values)
        return plain(values.astype(np.result_type(values.dtype, np.complex64), copy=False))
    if values.dtype.kind == "c" and values.imag.any():
        raise TypeError(f"{name} is complex, but {variable.name} is real; take its real part")
    return plain(values.real if values.dtype.kind == "c" else values)


def _from_rows(claim: RowSparse, variable: Variable, name: str) -> Runs:
    shape = variable.x.shape
    ids, values = as_indices(claim.ids, f"{name}.ids"), _numbers(claim.values, variable, name)
    fits = values.shape in ((len(ids), *shape[1:]), (*np.shape(claim.ids), *shape[1:]))
    if not shape or not (fits or len(ids) == values.size == 0):
        raise ValueError(
            f"{name} has {len(ids)} ids and values of shape {values.shape}, but {variable.name} "
            f"has shape {shape}; give one row of values for each id"
        )
    ids = wrap_indices(ids, shape[0], f"{name}.ids", f"{variable.name} with {shape[0]} rows")
    length = math.prod(shape[1:])
    return Runs(ids * length, values.reshape((len(ids), length)), length)


def add(a: Gradient, b: Gradient) -> Gradient:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, DeviceArray) and isinstance(b, DeviceArray) and a.is_like(b):
        return a.wrap(a.native + b.native)
    a, b = _map(on_host, a), _map(on_host, b)
    if BFLOAT16_BITS not in (_values(a).dtype, _values(b).dtype):
        return _add_on_host(a, b)
    # The sum keeps the coarser type, whose rounding it carries.
    total = _add_on_host(*(_map(lambda v: computable(on_host(v)), one) for one in (a, b)))
    return _map(lambda values: cast(on_host(values), BFLOAT16_BITS), total)


def _add_on_host(a: Values | Runs, b: Values | Runs) -> Array | Runs:
    if isinstance(a, Runs) and isinstance(b, Runs):
        if a.length != b.length:
            a, b = _as_entries(a), _as_entries(b)
        values = np.concatenate([_values(a), _values(b)])
        return Runs(np.concatenate([a.starts, b.starts]), values, a.length)
    dense, other = (b, a) if isinstance(a, Runs) else (a, b)
    if not isinstance(other, Runs):
        return np.asarray(_values(dense) + _values(other))
    total, entries = _values(dense).copy(), _as_entries(other)
    np.add.at(total.reshape(-1), entries.starts, _values(entries)[:, 0])
    return total


def _values(gradient: Values | Runs) -> Array:
    return on_host(gradient.values if isinstance(gradient, Runs) else gradient)


def _map(change: Callable[[Values], Values], gradient: Values | Runs) -> Values | Runs:
    if isinstance(gradient, Runs):
        return gradient._replace(values=change(gradient.values))
    return change(gradient)


def _as_entries(runs: Runs) -> Runs:
    starts = (runs.starts[:, None] + np.arange(runs.length)).ravel()
    return Runs(starts, runs.values.reshape((-1, 1)), 1)


def mean(gradients: list[Gradient], divisor: int) -> Gradient:
    def divide(values: Values) -> Values:
        if isinstance(values, DeviceArray):
            return values.zeros().fill(values, 1 / divisor)
        return cast(np.asarray(computable(values) / divisor), values.dtype)

    total = reduce(add, gradients)
    return None if total is None else _map(divide, total)


def for_engine(gradients: list[Gradient], conjugate: bool) -> list[Values | SparseGradient | None]:
    """In the convention d/dx + i d/dy."""
    if not conjugate:
        gradients = [None if one is None else _map(_conjugated, one) for one in gradients]
    return [_sparse(merged(one)) if isinstance(one, Runs) else one for one in gradients]


def _conjugated(values: Values) -> Values:
    if values.dtype.kind != "c":
        return values
    return values.conj() if isinstance(values, DeviceArray) else np.asarray(values.conj())


def merged(runs: Runs) -> Runs:
    """Sorted, with repeats added up."""
    if runs.values.size == 0 or runs.repeated is not None:
        return runs
    order = np.argsort(runs.starts, kind="stable")
    starts, first, counts = np.unique(runs.starts[order], return_index=True, return_counts=True)
    dtype = runs.values.dtype
    if isinstance(runs.values, DeviceArray):
        values: Values = runs.values.sum_rows(order, counts)
    else:
        wide = np.complex128 if dtype.kind == "c" else np.float64
        sums = np.add.reduceat(cast(runs.values[order], wide), first)
        values = np.ascontiguousarray(cast(sums, dtype))
    repeated = starts[counts > 1] // runs.length if runs.length > 1 else starts[:0]
    return Runs(starts, values, runs.length, repeated)


def _sparse(runs: Runs) -> SparseGradient | None:
    if runs.repeated is None:  # it is empty
        return None
    parts = 2 if runs.values.dtype.kind == "c" else 1
    return SparseGradient(runs.values, runs.starts * parts, runs.length * parts, runs.repeated)
