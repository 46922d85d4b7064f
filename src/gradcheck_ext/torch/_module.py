"""check_module."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from .._arrays.torch import leave_inference_mode
from .._claims.torch.alterations import switch_off_alterations, unpadded_rows
from .._claims.torch.isolation import Isolated, tensors_of, unshare
from .._core import Undo
from .._entry import check
from .._entry.pausing import pause_recordings
from .._problem import Call, as_indices, take_turn
from .._problem.torch_state import RandomState, Snapshot
from .._report import Report, Status
from ._culprit import with_culprit

_ALL_EMPTY = (
    "every parameter that is to be checked is empty. A layer that keeps its weights in buffers, and "
    "steps them in its backward pass, gives no gradient to judge."
)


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

    The parameters are perturbed in place, and every call sees the same random numbers and state.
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

    with Undo() as undo:
        tensors = tensors_of(module)
        take_turn(tensors, undo, reseeds=True)
        pause_recordings(undo)
        options["examples"] = Call.of(loss, examples=options.get("examples")).examples
        calls = _initialise(module, loss, options)
        if options.get("max_evals") is not None:
            options["max_evals"] = max(1, options["max_evals"] - calls)
        parameters = _chosen_parameters(module, wrt)
        if not any(map(Tensor.numel, parameters.values())) and any(map(Tensor.numel, tensors)):
            return Report.unmeasured(reason=_ALL_EMPTY, evaluations=calls)
        unpadded = unpadded_rows(module)
        padded = {name: unpadded[one] for name, one in parameters.items() if one in unpadded}
        rows = padded | _by_first_name(module, rows, "rows")
        options |= {"rows": rows or None, "cols": _by_first_name(module, cols, "cols") or None}

        unshare((one for one in module.parameters() if not is_lazy(one)), undo)
        notes = switch_off_alterations(module, undo)
        if callable(options.get("reference")):
            options["reference"] = partial(_of_module, options["reference"], module)
        of_parameters, random = partial(_of_module, loss, module), RandomState(tensors)
        f = Isolated(of_parameters, {"module": module}, parameters, rows, random, undo)
        report = check(f, parameters, inplace=True, **options)
        f.refuse_lasting_step()
        if report.status == Status.FAIL:
            report = with_culprit(report, module, loss, f, parameters, options)
    return report.with_notes(notes).replace(evaluations=max(report.evaluations, f.calls) + calls)


def _of_module(
    loss: Callable[..., Any], module: nn.Module, _: object, /, *args: object, **kwargs: object
) -> Any:
    return loss(module, *args, **kwargs)


def _initialise(module: nn.Module, loss: Callable[..., Any], options: dict[str, Any]) -> int:
    """Gives lazy layers their parameters. Returns the number of calls that this took."""
    lazy = [
        one
        for one in module.modules()
        if isinstance(one, LazyModuleMixin) and one.has_uninitialized_params()
    ]
    if not lazy:
        return 0
    call = Call.of(loss, options.get("args", ()), options.get("kwargs"), options.get("examples"))
    with Undo() as undo:
        leave_inference_mode(undo)
        switch_off_alterations(module, undo)
        snapshot = Snapshot(undo, unready=lazy)
        snapshot.add("module", module)
        snapshot.keep(RandomState(tensors_of(module)).restore)

        def save_new_buffers(layer: nn.Module, _: object) -> None:
            for name, buffer in layer.named_buffers():
                snapshot.add(name, buffer)

        for one in lazy:  # this hook runs after the one that initialises
            undo.push(one._forward_pre_hooks.pop, id(undo), None)
            one._forward_pre_hooks[id(undo)] = save_new_buffers
        call.apply(loss, module, *(call.examples or [])[:1])
    return 1


def _chosen_parameters(module: nn.Module, wrt: str | Iterable[str] | None) -> dict[str, Tensor]:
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
    return {
        first_names[named[name]]: as_indices(chosen, f"{argument}[{name!r}]")
        for name, chosen in indices.items()
        if chosen is not None
    }


def _some(names: Mapping[str, Any]) -> str:
    return ", ".join(map(repr, list(names)[:5])) + (", ..." if len(names) > 5 else "")
