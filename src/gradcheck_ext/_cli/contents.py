"""What a FILE or NAME=FILE on the command line holds, by name."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._storage import load
from .arguments import Source

Name = str | None  # None for a file's lone array, which has none
Contents = dict[Name, Any]


def read(source: Source) -> tuple[Name, Contents]:
    """The NAME that is still to be applied, and the file's values with nested names joined by dots.

    NAME is used up if it picks a nested dict, as model=FILE does in {"model": {...}, "step": 3}.
    """
    name, loaded = source.name, load(source.path)
    if name and isinstance(loaded, dict) and isinstance(loaded.get(name), dict):
        name, loaded = None, loaded[name]
    contents: Contents = {}
    for key, value in _flattened(loaded, None):
        if isinstance(value, np.ndarray):
            value.flags.writeable = False  # as if it were mapped, whatever the format
        add(contents, key, value, source.path)
    if not any(map(is_array, contents.values())):
        raise ValueError(f"{source.path} holds no arrays")
    return name, contents


def _flattened(node: object, name: Name) -> Iterator[tuple[Name, object]]:
    if isinstance(node, list | tuple) and not all(map(np.isscalar, node)):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _flattened(child, str(key) if name is None else f"{name}.{key}")
    else:
        yield name, node


def is_array(value: object) -> bool:
    """A sparse tensor is one. A checkpoint's step, or the None of a frozen layer, is not."""
    return hasattr(value, "shape")


def named(name: Name, contents: Contents, path: str) -> Contents:
    """With NAME=FILE, the file's one array or else its array of that name. Otherwise all."""
    if name is None:
        return contents
    if len(contents) == 1:
        return {name: next(iter(contents.values()))}
    if name in contents:
        return {name: contents[name]}
    raise ValueError(f"{path} holds several arrays, and none is named {name!r}")


def merged(sources: list[Source]) -> tuple[Contents, dict[Name, str]]:
    """The values of all the files, and where each came from."""
    values: Contents = {}
    origins: dict[Name, str] = {}
    for source in sources:
        for name, value in named(*read(source), source.path).items():
            if name is None and len(sources) > 1:
                raise ValueError(f"{source.path} is one of several files; write NAME=FILE")
            add(values, name, value, source.path)
            origins[name] = label(name, source.path)
    return values, origins


def add(contents: Contents, name: Name, value: Any, path: str) -> None:
    if name in contents:
        table = "the table" if name is None else repr(name)
        raise ValueError(f"{path} gives a second array for {table}; give only one")
    contents[name] = value


def label(name: Name, path: str) -> str:
    return path if name is None else f"{name!r} in {path}"


def listing(names: list[Name]) -> str:
    return ", ".join(map(repr, names[:8])) + f" and {len(names) - 8} more" * (len(names) > 8)
