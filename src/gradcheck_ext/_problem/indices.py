"""rows=, cols= and wrt=: which parts of x are checked."""

from collections.abc import Mapping, Set
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from .._arrays import Indices, to_numpy
from .._core import label
from .._report import Path
from .trees import PyTree, Tree, align


def as_indices(indices: Any, argument: str) -> Indices:
    """Flat, with repeats kept: they say which rows must be accumulated."""
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step, dtype=np.int64)
    listed = isinstance(indices, Set) or hasattr(indices, "__next__")
    array = to_numpy(list(indices) if listed else indices).ravel()
    if array.size > 0 and array.dtype.kind not in "iu":
        hint = " (for a mask, np.flatnonzero(mask))" if array.dtype.kind == "b" else ""
        raise TypeError(
            f"{argument} holds {array.dtype} values; give a set, list, range or array of "
            f"64-bit integers{hint}"
        )
    if array.dtype == np.uint64:
        array = np.minimum(array, np.uint64(2**63 - 1))  # out of range, not wrapped to negative
    return np.ascontiguousarray(array, dtype=np.int64)


def per_leaf(indices: PyTree, x: Tree, checked: list[int], argument: str) -> dict[int, Indices]:
    """By the number of each leaf that has some. A lone set goes to the one leaf that is checked."""
    if indices is None:
        return {}
    if x.spec is not None and _is_nested(indices):
        chosen = dict(enumerate(align(x, indices, argument)))
    elif len(checked) == 1:
        chosen = {checked[0]: indices}
    else:
        raise ValueError(
            f"{argument} is one set of indices, but x has {len(checked)} arrays to check; give it "
            f"the structure of x, with indices for {label('x', x.paths[checked[0]])} and so on"
        )
    return {
        k: as_indices(v, label(argument, x.paths[k])) for k, v in chosen.items() if v is not None
    }


def _is_nested(indices: object) -> bool:
    if isinstance(indices, list | tuple):
        return any(not isinstance(item, int | np.integer) for item in indices)
    return isinstance(indices, Mapping) or is_dataclass(indices)


def chosen_leaves(wrt: Any, x: Tree, inexact: list[int]) -> list[int]:
    """Those of the `inexact` leaves that lie at or under a path of `wrt`."""
    if wrt is None:
        return inexact
    under: dict[Path, list[int]] = {}
    for number in inexact:
        path = x.paths[number]
        for depth in range(len(path) + 1):
            under.setdefault(path[:depth], []).append(number)

    # A tuple is one path if it can be, and otherwise several.
    one_path = isinstance(wrt, tuple) and all(np.isscalar(key) for key in wrt) and wrt in under
    several = isinstance(wrt, list | tuple | Set | range) and not one_path
    chosen: set[int] = set()
    for item in wrt if several else [wrt]:
        path = tuple(item) if isinstance(item, list | tuple) else (item,)
        if path not in under:
            known = ", ".join(repr(x.paths[number]) for number in inexact[:5])
            raise ValueError(
                f"wrt names {label('x', path)}, where x has nothing to differentiate; "
                f"its float leaves are at {known}{', ...' if len(inexact) > 5 else ''}"
            )
        chosen.update(under[path])
    if not chosen:
        raise ValueError("wrt is empty, so there is nothing to differentiate; name a leaf of x")
    return sorted(chosen)
