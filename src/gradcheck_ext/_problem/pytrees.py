"""Dataclasses, and the containers of JAX and PyTorch, made known to optree when they turn up."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from copy import copy
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

NAMESPACE = "gradcheck_ext"

DATACLASSES: set[type] = set()  # those that no framework knows

_LEAF_TYPES = (np.ndarray, np.generic, float, int, complex, str, type(None))


def adopt_containers(leaves: list[Any]) -> bool:
    """Registers the types among `leaves` that can be opened. True if there were any."""
    adopted = False
    for kind, leaf in dict(zip(map(type, leaves), leaves, strict=True)).items():
        if kind is list or issubclass(kind, _LEAF_TYPES) or hasattr(kind, "__dlpack__"):
            continue
        import optree

        register: Any = partial(optree.register_pytree_node, namespace=NAMESPACE)
        modules = filter(None, map(sys.modules.get, ("jax.tree_util", "torch.utils._pytree")))
        if module := next((one for one in modules if _children(one, leaf)[1].num_nodes > 1), None):
            register(kind, partial(_children, module), _rebuild)
        elif is_dataclass(kind):
            DATACLASSES.add(kind)
            register(kind, _Instance.open, _Instance.close)
        else:
            continue
        adopted = True
    return adopted


class _Instance:
    """A dataclass is rebuilt as a copy, since its constructor may convert or refuse its fields."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.names = tuple(one.name for one in fields(original) if hasattr(original, one.name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Instance) and self.names == other.names

    @classmethod
    def open(cls, node: Any) -> tuple[list[object], Any, tuple[str, ...]]:
        instance = cls(node)
        return [getattr(node, name) for name in instance.names], instance, instance.names

    def close(self: Any, children: Iterable[object]) -> Any:
        values = dict(zip(self.names, children, strict=True))
        if all(getattr(self.original, name) is value for name, value in values.items()):
            return self.original
        node = copy(self.original)
        for name in list(getattr(node, "__dict__", ())):
            if isinstance(getattr(type(node), name, None), cached_property):
                del node.__dict__[name]  # it is of the old values
        for name, value in values.items():
            object.__setattr__(node, name, value)  # it may be frozen
        return node


def _children(module: Any, node: Any) -> tuple[list[Any], Any, tuple[Hashable, ...]]:
    def is_child(one: Any) -> bool:
        return one is not node

    try:
        keyed, structure = module.tree_flatten_with_path(node, is_child)
    except ValueError:  # PyTorch lets a container be registered without names for its children
        children, structure = module.tree_flatten(node, is_child)
        return children, structure, tuple(range(len(children)))
    keys = tuple(_key(path[0]) for path, _ in keyed if path)
    return [child for _, child in keyed], structure, keys


def _key(entry: Any) -> Hashable:
    """The plain key, attribute name or position in a step of a framework's path."""
    values: Iterator[Hashable] = (
        getattr(entry, name) for name in ("key", "name", "idx") if hasattr(entry, name)
    )
    return next(values, entry)


def _rebuild(structure: Any, children: Iterable[Any]) -> Any:
    return structure.unflatten(children)
