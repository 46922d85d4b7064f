"""Containers that are registered with JAX or PyTorch, made known to optree when they turn up."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

NAMESPACE = "gradcheck_ext"

_LEAF_TYPES = (np.ndarray, np.generic, float, int, complex, str, type(None))


def adopt_containers(leaves: Iterable[Any]) -> bool:
    """Registers the types among `leaves` that a framework can open. True if there were any."""
    adopted = False
    for kind, leaf in {type(leaf): leaf for leaf in leaves}.items():
        if kind is list or issubclass(kind, _LEAF_TYPES) or hasattr(kind, "__dlpack__"):
            continue
        for module in filter(None, map(sys.modules.get, ("jax.tree_util", "torch.utils._pytree"))):
            if _children(module, leaf)[1].num_nodes > 1:
                import optree

                flatten = partial(_children, module)
                optree.register_pytree_node(kind, flatten, _rebuild, namespace=NAMESPACE)
                adopted = True
                break
    return adopted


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
    fields: Iterator[Hashable] = (
        getattr(entry, name) for name in ("key", "name", "idx") if hasattr(entry, name)
    )
    return next(fields, entry)


def _rebuild(structure: Any, children: Iterable[Any]) -> Any:
    return structure.unflatten(children)
