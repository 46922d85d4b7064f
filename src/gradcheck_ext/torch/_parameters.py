"""Choosing a module's weights by name. `buffers` are those that its backward pass steps."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .._problem import as_indices


def chosen_parameters(
    module: nn.Module, buffers: Mapping[str, Tensor], wrt: str | Iterable[str] | None
) -> dict[str, Tensor]:
    """The trainable ones at or under the names in `wrt`, each under its first name."""
    trainable = {
        name: one
        for name, one in module.named_parameters(remove_duplicate=False)
        if one.requires_grad and not is_lazy(one)
    } | dict(buffers)
    if not trainable:
        raise ValueError(
            "there is nothing to differentiate: the module has no parameter that requires grad"
        )
    chosen = set(trainable.values()) if wrt is None else set()
    for wanted in [wrt] if isinstance(wrt, str) else wrt or ():
        prefix = ".".join(wanted) if isinstance(wanted, tuple) else wanted  # a finding's path
        under = {one for name, one in trainable.items() if f"{name}.".startswith(f"{prefix}.")}
        if not under:
            raise ValueError(
                f"wrt names {wanted!r}, where the module has no trainable parameter; it has "
                f"{_some(trainable)}"
            )
        chosen |= under
    if not chosen:
        raise ValueError("wrt is empty, so there is nothing to differentiate; name a parameter")
    # A plain dict's entries would be reported in alphabetical order.
    named = (*module.named_parameters(), *buffers.items())
    return OrderedDict((name, one) for name, one in named if one in chosen)


def by_first_name(
    module: nn.Module, buffers: Mapping[str, Tensor], indices: Any, argument: str
) -> dict[str, Any]:
    """`rows` or `cols`, with a tied parameter's other names replaced by its first."""
    if indices is None:
        return {}
    named = dict(module.named_parameters(remove_duplicate=False)) | dict(buffers)
    if not isinstance(indices, Mapping):
        raise TypeError(
            f"{argument} is a {type(indices).__name__}; it must be a dict of indices by parameter "
            f"name, such as {_some(named)}"
        )
    if unknown := indices.keys() - named.keys():
        raise ValueError(
            f"{argument} names {unknown.pop()!r}, which is no parameter; the module has "
            f"{_some(named)}"
        )
    first_names = {one: name for name, one in (*module.named_parameters(), *buffers.items())}
    return {
        first_names[named[name]]: as_indices(chosen, f"{argument}[{name!r}]")
        for name, chosen in indices.items()
        if chosen is not None
    }


def _some(names: Mapping[str, Any]) -> str:
    return ", ".join(map(repr, list(names)[:5])) + (", ..." if len(names) > 5 else "")
