"""Claimed gradients, dense or sparse, in the form that the engine takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ._arrays import BFLOAT16_BITS, Array, cast, computable, is_inexact, plain, real_view
from ._device_arrays import to_numpy
from ._frameworks import framework_of, resident
from ._gpu import GpuArray, on_host
from ._holes import nonzero_rows
from ._indices import Indices, as_indices
from ._trees import align, label
from ._variables import Inputs, Variable


@dataclass(frozen=True, eq=False)
class RowSparse:
    """A gradient that is `values[k]` in row `ids[k]` and zero elsewhere. Repeated ids add."""

    ids: Any
    values: Any


class Runs(NamedTuple):
    """Stretches of `length` entries that begin at the row-major positions `starts`."""

    starts: Indices
    values: Array  # one row for each stretch
    length: int
    repeated_rows: Indices


Gradient = Array | Runs | None

_NO_ROWS = np.empty(0, np.int64)


def gather(inputs: Inputs, claim: Any, argument: str) -> list[Gradient]:
    """One gradient for each variable, out of a claim that has the structure of x."""
    paths, claims = inputs.tree.paths, align(inputs.tree, claim, argument)
    gradients: list[Gradient] = []
    for variable in inputs.variables:
        total = None
        for number in variable.leaves:
            one, claims[number] = claims[number], None
            if variable.checked:
                total = add(total, convert(one, variable, argument, paths[number]))
        gradients.append(total)
    for path, one in zip(paths, claims, strict=True):
        if one is not None and _is_nonzero(one):
            raise ValueError(
                f"{label(argument, path)} is not zero, but {label('x', path)} holds no floats and "
                "is not differentiated; make it a float, or claim None for it"
            )
    return gradients


def _is_nonzero(claim: Any) -> bool:
    if isinstance(claim, RowSparse):
        claim = claim.values
    claim = claim.data if hasattr(claim, "tocoo") else claim
    view = framework_of(claim).view(claim)
    values = computable(to_numpy(claim) if view is None else np.asarray(view))
    return values.dtype.kind not in "SUOV" and bool(values.any())


def convert(claim: Any, variable: Variable, argument: str, path: Any) -> Gradient:
    if claim is None:
        return None
    x, framework = variable.x, framework_of(claim)
    if (on_gpu := _resident(claim, variable)) and on_gpu.shape == x.shape:
        return on_gpu  # type: ignore[no-any-return]
    stored = framework.stored(claim)
    if stored is None and (view := framework.view(claim)) is not None:
        claim = view
    if isinstance(claim, np.ndarray) and claim.shape == x.shape and (rows := nonzero_rows(claim)):
        claim = RowSparse(*rows)
    if type(claim) is np.ndarray and claim.dtype == x.dtype and claim.shape == x.shape:
        return claim if claim.flags.aligned else claim.copy()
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
    coords, values = stored
    length = math.prod(claim.shape[len(coords) :])
    starts = np.ravel_multi_index(coords, claim.shape[: len(coords)]).astype(np.int64) * length
    values = _numbers(values, variable, name).reshape(len(starts), length)
    return Runs(starts, values, length, _NO_ROWS)


def _resident(claim: Any, variable: Variable) -> Any:
    """A GpuArray, if the engine can read the claim's values where they lie."""
    on_gpu = resident(claim)
    fits = on_gpu and (on_gpu.dtype.kind == "c") == (variable.x.dtype.kind == "c")
    return on_gpu if fits else None


def _numbers(claim: Any, variable: Variable, name: str) -> Array:
    if on_gpu := _resident(claim, variable):
        return on_gpu  # type: ignore[no-any-return]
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
    if (outside := ids[(ids < -shape[0]) | (ids >= shape[0])]).size:
        raise IndexError(
            f"{name}.ids holds {outside[0]}, which is out of range for {variable.name} with "
            f"{shape[0]} rows; use ids below {shape[0]}"
        )
    length = math.prod(shape[1:])
    return Runs(ids % max(shape[0], 1) * length, values.reshape(len(ids), length), length, _NO_ROWS)


def add(a: Gradient, b: Gradient) -> Gradient:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, GpuArray) and isinstance(b, GpuArray) and a.is_like(b):
        return a.wrap(a.native + b.native)
    if isinstance(_values(a), GpuArray) or isinstance(_values(b), GpuArray):
        return add(_map(on_host, a), _map(on_host, b))
    dtypes = {_values(a).dtype, _values(b).dtype}
    if BFLOAT16_BITS in dtypes:  # the sum keeps the coarser type, whose rounding it carries
        total = add(_map(computable, a), _map(computable, b))
        return _map(lambda values: cast(values, BFLOAT16_BITS), total)
    if isinstance(a, Runs) and isinstance(b, Runs):
        if a.length != b.length:
            a, b = _as_entries(a), _as_entries(b)
        starts, values = np.concatenate([a.starts, b.starts]), np.concatenate([a.values, b.values])
        return Runs(starts, values, a.length, _NO_ROWS)
    dense, other = (b, a) if isinstance(a, Runs) else (a, b)
    assert not isinstance(dense, Runs)
    if not isinstance(other, Runs):
        return np.asarray(dense + other)
    total = dense.copy()
    entries = _as_entries(other)
    np.add.at(total.reshape(-1), entries.starts, entries.values[:, 0])
    return total


def _values(gradient: Array | Runs) -> Array:
    return gradient.values if isinstance(gradient, Runs) else gradient


def _map(change: Callable[[Array], Array], gradient: Gradient) -> Gradient:
    if isinstance(gradient, Runs):
        return gradient._replace(values=change(gradient.values))
    return None if gradient is None else change(gradient)


def _as_entries(runs: Runs) -> Runs:
    starts = (runs.starts[:, None] + np.arange(runs.length)).ravel()
    return Runs(starts, runs.values.reshape(-1, 1), 1, _NO_ROWS)


def mean(gradients: list[Gradient], divisor: int) -> Gradient:
    def divide(values: Array) -> Array:
        if isinstance(values, GpuArray):
            return values.zeros().fill(values, 1 / divisor)
        return cast(np.asarray(computable(values) / divisor), values.dtype)

    return _map(divide, reduce(add, gradients))


def for_engine(gradient: Gradient, conjugate: bool) -> Gradient:
    """Real arrays in the convention d/dx + i d/dy; sparse ones sorted, with repeats added up."""
    if gradient is None:
        return None
    if not isinstance(gradient, Runs):
        flip = not conjugate and gradient.dtype.kind == "c"
        if isinstance(gradient, GpuArray):
            return gradient.conj() if flip else gradient
        return real_view(np.asarray(gradient.conj()) if flip else gradient)
    if gradient.values.size == 0:
        return None
    order = np.argsort(gradient.starts, kind="stable")
    starts, first, counts = np.unique(gradient.starts[order], return_index=True, return_counts=True)
    dtype = gradient.values.dtype
    if isinstance(gradient.values, GpuArray):
        values = gradient.values.sum_rows(order, counts)
    else:
        wide = np.complex128 if dtype.kind == "c" else np.float64
        sums = np.add.reduceat(cast(gradient.values[order], wide), first)
        values = np.ascontiguousarray(cast(sums, dtype))
    parts = 2 if dtype.kind == "c" else 1
    repeated = starts[counts > 1] // gradient.length if gradient.length > 1 else _NO_ROWS
    flat = values if conjugate or parts == 1 else values.conj()
    return Runs(starts * parts, real_view(flat), gradient.length * parts, repeated)
