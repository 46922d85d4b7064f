"""Keeps wide values out of the user's objects, as when f assigns a running mean to a module."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from ..._core import Undo
from .screening import is_library

_MOST_OBJECTS = 100_000  # that are looked at, nearest first
_MOST_ITEMS = 1_000  # of one list or dict

Slot = tuple[Callable[[], Any], Callable[[Any], None]]  # what reads it, and what writes it


def _width(value: object) -> int:
    return getattr(getattr(value, "dtype", None), "itemsize", 0)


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
    return () if isinstance(holder, type | ModuleType) else [getattr(holder, "__dict__", None)]


def _read(slot: Slot) -> Any:
    with suppress(LookupError, ValueError):  # it has been emptied
        return slot[0]()


def array_slots(*roots: object) -> list[Slot]:
    """The attributes, items and variables that hold arrays, among those that `roots` lead to."""
    slots, queue, seen = [], list(roots), set[int]()
    for holder in islice(queue, _MOST_OBJECTS):
        if id(holder) in seen or holder is None or _width(holder):
            continue
        seen.add(id(holder))
        queue += _parts_of(holder)
        for slot in _slots_of(holder):
            queue.append(value := _read(slot))
            slots += [slot] * bool(_width(value))
    return slots


def _put_back(slots: list[Slot], values: list[Any]) -> None:
    for slot, value in zip(slots, values, strict=True):
        if (now := _read(slot)) is not value and _width(now) > _width(value):
            slot[1](value)


def keeping_narrow(slots: list[Slot], function: Callable[..., Any], *args: Any) -> Any:
    """Calls the function, and then takes back what it has replaced by a wider array."""
    with Undo() as undo:
        undo.push(_put_back, slots, list(map(_read, slots)))
        return function(*args)
