"""What a training step keeps besides the weights, such as an optimizer's moments."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from .._core import Undo
from .references import is_array, is_library, package_of, reachable, read
from .saved import STATE_BYTES, Saved, overlapping

_OPEN = ("builtins", "torch")  # functions and methods; loss scalers and schedulers
_LONGEST = 1_000  # a longer dict is a vocabulary, and no state


def save_state(roots: Sequence[object], weights: Sequence[object], undo: Undo) -> None:
    """Has `undo` put back all that `roots` lead to, except the values of `weights`."""
    found = list(reachable(*roots, is_end=_is_end))
    arrays = list({id(one): one for one, _ in found if is_array(one)}.values())
    others = [
        one for one, is_x in zip(arrays, overlapping(arrays, weights), strict=True) if not is_x
    ]
    for saved in Saved.each((("an array of the step's", one) for one in others), STATE_BYTES):
        undo.push(saved.give_back)
    for one, slot in found:
        if slot and is_array(one):
            undo.push(_reassign, slot, one)
        elif isinstance(one, dict) and len(one) <= _LONGEST:
            undo.push(_refill, one, dict(one))
    if "torch" in sys.modules:
        from .torch_state import save_training_state

        save_training_state([one for one, _ in found], weights, undo)


def _is_end(value: object) -> bool:
    """Arrays and modules are saved in their own ways, and a logger or a queue is no state."""
    is_container = isinstance(value, dict | list | tuple | partial | SimpleNamespace)
    package = package_of(type(value).__module__)
    if is_array(value) or (is_library(package) and not is_container and package not in _OPEN):
        return True
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module | torch.optim.Optimizer)


def _reassign(slot: Any, value: object) -> None:
    if read(slot) is not value:
        with suppress(LookupError):
            slot[1](value)


def _refill(container: dict[Any, Any], items: dict[Any, Any]) -> None:
    for key in container.keys() - items.keys():
        del container[key]
    container.update(items)
