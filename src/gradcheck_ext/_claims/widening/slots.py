"""Keeps wide values out of the user's objects, as when f assigns a running mean to a module."""

from collections.abc import Callable
from typing import Any

from ..._core import Undo
from ..._problem.references import reachable, read


def _width(value: object) -> int:
    return getattr(getattr(value, "dtype", None), "itemsize", 0)


def _is_tracer(value: object) -> bool:
    return type(value).__name__.endswith("Tracer")  # JAX's, which is no number once it has escaped


class Holdings:
    """The attributes, items and variables that hold arrays, and the lists, that `roots` lead to."""

    def __init__(self, *roots: object) -> None:
        found = list(reachable(*roots))
        self._slots = [slot for value, slot in found if slot and _width(value)]
        self._lists = [value for value, _ in found if type(value) is list]

    def __bool__(self) -> bool:
        return bool(self._slots or self._lists)

    def keep_narrow(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls the function, and then takes back the wider arrays and tracers that it has left."""
        with Undo() as undo:
            undo.push(self._put_back, list(map(read, self._slots)), list(map(len, self._lists)))
            return function(*args)

    def _put_back(self, values: list[Any], lengths: list[int]) -> None:
        for slot, value in zip(self._slots, values, strict=True):
            now = read(slot)
            if now is not value and (_width(now) > _width(value) or _is_tracer(now)):
                slot[1](value)
        for items, length in zip(self._lists, lengths, strict=True):
            items[length:] = [one for one in items[length:] if not _is_tracer(one)]
