"""What a function can get at besides its arguments: closures, globals, attributes and items."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

_MOST_OBJECTS = 100_000  # that are looked at, nearest first
_MOST_ITEMS = 1_000  # of one list or dict

_LIBRARIES = {
    *sys.stdlib_module_names,
    *("numpy", "scipy", "ml_dtypes", "numba", "pandas", "sklearn", "cupy", "cupyx"),
    *("torch", "triton", "jax", "jaxlib", "optree", "gradcheck_ext"),
}

Slot = tuple[Callable[[], Any], Callable[[Any], None]]  # what reads it, and what writes it


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_library(module: str | None) -> bool:
    return package_of(module) in _LIBRARIES


def is_array(value: object) -> bool:
    return hasattr(type(value), "dtype") and hasattr(type(value), "shape")


def read(slot: Slot) -> Any:
    with suppress(LookupError, ValueError):  # it has been emptied
        return slot[0]()


def reachable(
    *roots: object, is_end: Callable[[object], bool] = is_array
) -> Iterator[tuple[Any, Slot | None]]:
    """Each object, with the place that holds it if that can be assigned to."""
    queue: list[tuple[object, Slot | None]] = [(root, None) for root in roots]
    seen = set[int]()
    for holder, place in islice(queue, _MOST_OBJECTS):
        if holder is None or isinstance(holder, str | int | float | type | ModuleType):
            continue
        yield holder, place
        if id(holder) not in seen and not is_end(holder):
            seen.add(id(holder))
            queue += [(part, None) for part in _parts_of(holder)]
            queue += [(read(slot), slot) for slot in _slots_of(holder)]


def _items(holder: Any, keys: Iterable[Any]) -> Iterator[Slot]:
    for key in list(islice(keys, _MOST_ITEMS)):
        yield partial(holder.__getitem__, key), partial(holder.__setitem__, key)


def _slots_of(holder: object) -> Iterable[Slot]:
    if isinstance(holder, dict):
        return _items(holder, holder)
    if isinstance(holder, list):
        return _items(holder, range(len(holder)))
    if isinstance(holder, CellType):
        return [
            (partial(getattr, holder, "cell_contents"), partial(setattr, holder, "cell_contents"))
        ]
    if isinstance(holder, FunctionType) and not is_library(holder.__module__):
        names = holder.__code__.co_names
        return _items(holder.__globals__, filter(holder.__globals__.__contains__, names))
    return ()


def _parts_of(holder: object) -> Iterable[object]:
    """What it holds in ways that f does not assign to."""
    if isinstance(holder, tuple):
        return holder[:_MOST_ITEMS]
    if isinstance(holder, FunctionType):
        return (*(holder.__closure__ or ()), holder.__defaults__)
    if isinstance(holder, MethodType):
        return holder.__self__, holder.__func__
    if isinstance(holder, partial):
        return holder.func, holder.args, holder.keywords
    return [getattr(holder, "__dict__", None)]
