"""The arguments of a call with their arrays taken out, so that it can be made again with others."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from .._core import label
from .references import is_array, is_library
from .trees import flatten

_DEEPEST = 4  # objects, one in another
_NUMBERS = int | float | complex | np.generic

Arrays = Mapping[str, Any]
Build = Callable[[Arrays], Any]


class Template:
    """`names` are those of the positional parameters, as far as they are known.

    Containers and plain objects, such as a cache, are made anew for each call, as they are now.
    """

    def __init__(
        self, args: Sequence[object], kwargs: Mapping[str, object], names: Sequence[str]
    ) -> None:
        self.arrays: dict[str, Any] = {}  # the distinct ones, by name
        self.others: list[object] = []  # the leaves that are shared with the real call
        self._names: dict[int, str] = {}
        self._opened: set[int] = set()
        self._kind: list[object] = []
        names = [*names, *(f"args[{k}]" for k in range(len(names), len(args)))]
        self._args = [self._open(name, one, _DEEPEST) for name, one in zip(names, args)]  # noqa: B905
        self._kwargs = {name: self._open(name, one, _DEEPEST) for name, one in kwargs.items()}

    def kind(self, describe: Callable[[Any], Hashable]) -> Hashable:
        """Equal for calls that are alike."""
        return tuple(self._kind), tuple(map(describe, self.arrays.values()))

    def name_of(self, array: object) -> str:
        """Of one of the real arguments, while the real call lasts."""
        return self._names[id(array)]

    def fill(self, arrays: Arrays) -> tuple[list[Any], dict[str, Any]]:
        keywords = {name: build(arrays) for name, build in self._kwargs.items()}
        return [build(arrays) for build in self._args], keywords

    def _open(self, name: str, value: object, depth: int) -> Build:
        tree = flatten(value, name)
        self._kind += [name, *tree.paths]
        builds = [
            self._leaf(label(name, path), leaf, depth)
            for path, leaf in zip(tree.paths, tree.leaves, strict=True)
        ]
        rebuild = tree.rebuild
        return lambda arrays: rebuild([build(arrays) for build in builds])

    def _leaf(self, name: str, leaf: Any, depth: int) -> Build:
        if is_array(leaf) and not isinstance(leaf, _NUMBERS):
            name = self._names.setdefault(id(leaf), name)
            self.arrays[name] = leaf
            self._kind.append(name)
            return lambda arrays: arrays[name]
        if depth and _is_plain_object(leaf) and id(leaf) not in self._opened:
            self._opened.add(id(leaf))
            self._kind.append(type(leaf))
            attributes = vars(leaf).items()
            builds = {key: self._open(f"{name}.{key}", one, depth - 1) for key, one in attributes}
            return partial(_instance, type(leaf), builds)
        self._kind.append(identity(leaf))
        self.others.append(leaf)
        return lambda _: leaf


def _is_plain_object(value: object) -> bool:
    kind: Any = type(value)
    has_more_than_attributes = getattr(kind, "__slots__", ()) or hasattr(kind, "__del__")
    return (
        kind.__new__ is object.__new__
        and bool(getattr(value, "__dict__", None))
        and not (callable(value) or has_more_than_attributes or is_library(kind.__module__))
    )


def _instance(kind: type, builds: Mapping[str, Build], arrays: Arrays) -> object:
    instance: object = object.__new__(kind)
    vars(instance).update({key: build(arrays) for key, build in builds.items()})
    return instance


def identity(value: Any) -> Any:
    """Values by what they are, and other things by which they are, without keeping them alive."""
    if isinstance(value, _NUMBERS | list | slice):  # as text, since NaN differs from itself
        return type(value), repr(value)
    if isinstance(value, MethodType):
        return identity(value.__self__), identity(value.__func__)
    hashing: object = type(value).__hash__
    if hashing not in (None, object.__hash__) and not callable(value):
        return type(value), value
    return _Same(value)


class _Same:
    def __init__(self, value: object) -> None:
        self._id = id(value)
        self._get: Callable[[], object] = (
            weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value
        )

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._id == other._id and self._get() is other._get()
