"""check_module."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from .._claims.torch.backward import set_gradients_aside
from .._core import Undo
from .._entry import check
from .._report import Report
from ._alterations import TrueLookups, true_gradients, unpadded_rows
from ._state import ModuleState, RandomState, unshared

States = dict[nn.Module | None, ModuleState | RandomState]


def check_module(
    module: nn.Module,
    loss: Callable[..., Any],
    *,
    wrt: str | Iterable[str] | None = None,
    rows: Mapping[str, Any] | None = None,
    cols: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Checks autograd's gradient of `loss(module)` for every trainable parameter.

    The parameters are perturbed in place, and every call sees the same random numbers and buffers.
    Afterwards the module and the random state are as they were. The path of a finding is
    `(parameter_name,)`.

    `wrt` names parameters or submodules, and `rows` and `cols` are keyed by parameter name. The
    other keywords are those of `gradcheck_ext.check`.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module is a {type(module).__name__}; it must be a torch.nn.Module")
    if not callable(loss):
        raise TypeError(
            f"loss is a {type(loss).__name__}; it must be a function that takes the module and "
            "returns the loss, such as lambda module: module(batch).mean()"
        )
    if not options.pop("inplace", True):
        raise ValueError(
            "inplace is False, but a module can only be checked in place; leave it out"
        )

    calls = _initialise(module, loss, options)
    if options.get("max_evals") is not None:
        options["max_evals"] = max(1, options["max_evals"] - calls)
    parameters = _chosen_parameters(module, wrt)
    unpadded = unpadded_rows(module)
    restricted = {name: unpadded[one] for name, one in parameters.items() if one in unpadded}
    restricted |= _by_first_name(module, rows, "rows")
    options |= {"rows": restricted or None, "cols": _by_first_name(module, cols, "cols") or None}

    with unshared(module), true_gradients(module) as notes, _preserved(module) as states:

        def f(_: Any, *args: Any, **kwargs: Any) -> Any:
            _restore(states)
            with TrueLookups():
                return loss(module, *args, **kwargs)

        report = check(f, parameters, inplace=True, **options)
    return report.with_notes(notes).replace(evaluations=report.evaluations + calls)


def _restore(states: States) -> None:
    for state in states.values():
        state.restore()


@contextmanager
def _preserved(module: nn.Module) -> Iterator[States]:
    """Puts everything but the trainable parameters back at the end."""
    tensors = [*module.parameters(), *module.buffers()]
    states: States = {one: ModuleState(one) for one in module.modules()}
    states[None] = RandomState(one.device for one in tensors)
    try:
        with Undo() as undo:
            set_gradients_aside((one for one in module.parameters() if not is_lazy(one)), undo)
            yield states
    finally:
        _restore(states)


def _initialise(module: nn.Module, loss: Callable[..., Any], options: dict[str, Any]) -> int:
    """Gives lazy layers their parameters. Returns the number of calls that this took."""
    lazy = [
        one
        for one in module.modules()
        if isinstance(one, LazyModuleMixin) and one.has_uninitialized_params()
    ]
    if not lazy:
        return 0
    if options.get("examples") is not None:
        options["examples"] = list(options["examples"])
    args = options.get("args", ())
    args = (*options.get("examples", ())[:1], *(args if isinstance(args, tuple | list) else [args]))
    with true_gradients(module), _preserved(module) as states, ExitStack() as stack:
        unsaved = set(lazy)

        def save_new_buffers(one: Any, _: Any) -> None:
            if one in unsaved:
                unsaved.remove(one)
                states[one] = ModuleState(one)

        for one in lazy:  # these hooks run after the one that initialises
            stack.enter_context(one.register_forward_pre_hook(save_new_buffers))
        with torch.inference_mode(False):
            loss(module, *args, **(options.get("kwargs") or {}))
    return 1


def _chosen_parameters(module: nn.Module, wrt: str | Iterable[str] | None) -> dict[str, Any]:
    """The trainable ones at or under the names in `wrt`, each under its first name."""
    trainable = {
        name: one
        for name, one in module.named_parameters(remove_duplicate=False)
        if one.requires_grad and not is_lazy(one)
    }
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
    return OrderedDict((name, one) for name, one in module.named_parameters() if one in chosen)


def _by_first_name(module: nn.Module, indices: Any, argument: str) -> dict[str, Any]:
    """`rows` or `cols`, with a tied parameter's other names replaced by its first."""
    if indices is None:
        return {}
    named = dict(module.named_parameters(remove_duplicate=False))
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
    first_names = {one: name for name, one in module.named_parameters()}
    return {first_names[named[name]]: chosen for name, chosen in indices.items()}


def _some(names: Mapping[str, Any]) -> str:
    return ", ".join(map(repr, list(names)[:5])) + (", ..." if len(names) > 5 else "")
