"""Nested inputs, outputs and gradients: their leaves, and the paths that name them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._arrays import is_vector
from .._core import label
from .._report import Path
from .pytrees import DATACLASSES, NAMESPACE, adopt_containers

if TYPE_CHECKING:
    from optree import PyTreeSpec

PyTree: TypeAlias = Any  # the user's numbers and arrays, in any nesting of containers

MAX_DEPTH = 100

_PLAIN = (int, float, complex, np.generic, list)  # a list that is a leaf is one of numbers


class Tree(NamedTuple):
    paths: Sequence[Path]
    leaves: Sequence[Any]
    rebuild: Callable[[Iterable[object]], PyTree]
    spec: "PyTreeSpec | None"  # None for a lone leaf

    def settings(self) -> set[int]:
        """The leaves that are plain numbers inside a dataclass, such as an eps."""
        if self.spec is None or not DATACLASSES:
            return set()
        plain = [k for k, leaf in enumerate(self.leaves) if isinstance(leaf, _PLAIN)]
        routes = self.spec.accessors() if plain else []
        return {k for k in plain if any(step.type in DATACLASSES for step in routes[k])}


def _only(leaves: Iterable[object]) -> PyTree:
    return next(iter(leaves))


def flatten(tree: PyTree, argument: str) -> Tree:
    if hasattr(type(tree), "__dlpack__") or isinstance(tree, np.generic | float):
        return Tree(((),), (tree,), _only, None)
    import optree  # most checks are of one array, and need not pay for this import

    too_deep = f"{argument} is nested more than {MAX_DEPTH} levels deep, or contains itself"
    try:
        while True:
            paths, leaves, spec = optree.tree_flatten_with_path(
                tree, is_vector, none_is_leaf=True, namespace=NAMESPACE
            )
            if not adopt_containers(leaves):
                break
    except RecursionError:
        raise ValueError(f"{too_deep}; flatten it") from None
    if spec.num_nodes - spec.num_leaves > MAX_DEPTH and max(map(len, paths), default=0) > MAX_DEPTH:
        raise ValueError(f"{too_deep}; flatten it")
    return Tree(paths, leaves, spec.unflatten, None if spec.is_leaf() else spec)


def align(like: Tree, other: PyTree, argument: str) -> list[PyTree]:
    """What `other` holds for each leaf of `like`: None where it has None or lacks the key."""
    if like.spec is None:
        return [other]
    try:
        return list(like.spec.flatten_up_to(other))
    except ValueError:
        return list(_align(like.spec, other, argument, ()))


def _align(spec: "PyTreeSpec", other: PyTree, argument: str, path: Path) -> Iterator[PyTree]:
    if spec.is_leaf() or other is None:
        yield from [other] * spec.num_leaves
        return
    keys, here, there = spec.entries(), label(argument, path), label("x", path)
    kind = spec.type or object
    fields = getattr(kind, "_fields", None)
    if isinstance(other, Mapping):
        names = fields or keys
        if extra := other.keys() - set(names):
            raise ValueError(
                f"{here} has the key {extra.pop()!r}, which {there} lacks; "
                f"{argument} must have the structure of x"
            )
        children = [other.get(name) for name in names]
    elif kind in DATACLASSES and isinstance(other, kind):
        children = [getattr(other, name, None) for name in keys]
    elif not issubclass(kind, Mapping) and _length(other) == len(keys):
        children = list(other)
    else:
        length = "" if _length(other) is None else f" of length {_length(other)}"
        raise ValueError(
            f"{here} is a {type(other).__name__}{length}, but {there} is a {kind.__name__} "
            f"of length {len(keys)}; {argument} must have the structure of x"
        )
    for key, child_spec, child in zip(keys, spec.children(), children, strict=True):
        yield from _align(child_spec, child, argument, (*path, key))


def _length(node: object) -> int | None:
    sized = isinstance(node, list | tuple) or (isinstance(node, np.ndarray) and node.ndim > 0)
    return len(node) if sized else None  # type: ignore[arg-type]
