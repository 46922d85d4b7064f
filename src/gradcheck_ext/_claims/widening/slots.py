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


def _is_tracer(value: object) -> bool:
    return type(value).__name__.endswith("Tracer")  # JAX's, which is no number once it has escaped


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


class Holdings:
    """The attributes, items and variables that hold arrays, and the lists, that `roots` lead to."""

    def __init__(self, *roots: object) -> None:
        self._slots, self._lists = list[Slot](), list[list[Any]]()
        queue, seen = list(roots), set[int]()
        for holder in islice(queue, _MOST_OBJECTS):
            if id(holder) in seen or holder is None or _width(holder):
                continue
            seen.add(id(holder))
            queue += _parts_of(holder)
            self._lists += [holder] * (type(holder) is list)  # type: ignore[list-item]
            for slot in _slots_of(holder):
                queue.append(value := _read(slot))
                self._slots += [slot] * bool(_width(value))

    def __bool__(self) -> bool:
        return bool(self._slots or self._lists)

    def keep_narrow(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls the function, and then takes back the wider arrays and tracers that it has left."""
        with Undo() as undo:
            undo.push(self._put_back, list(map(_read, self._slots)), list(map(len, self._lists)))
            return function(*args)

    def _put_back(self, values: list[Any], lengths: list[int]) -> None:
        for slot, value in zip(self._slots, values, strict=True):
            now = _read(slot)
            if now is not value and (_width(now) > _width(value) or _is_tracer(now)):
                slot[1](value)
        for items, length in zip(self._lists, lengths, strict=True):
            items[length:] = [one for one in items[length:] if not _is_tracer(one)]
