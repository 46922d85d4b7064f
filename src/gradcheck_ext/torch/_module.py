"""check_module."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from .._arrays.torch import leave_inference_mode
from .._claims import Forms
from .._claims.torch.alterations import switch_off_alterations, unpadded_rows
from .._claims.torch.collectives import refuse_collectives
from .._claims.torch.isolation import Isolated, tensors_of, unshare
from .._core import Undo
from .._entry import check
from .._entry.pausing import pause_recordings
from .._problem import Call, take_turn
from .._problem.torch_state import RandomState, Snapshot
from .._report import Report, Status
from ._culprit import with_culprit
from ._parameters import by_first_name, chosen_parameters
from ._ranks.check import check_on_ranks
from ._ranks.layouts import local_part
from ._ranks.lockstep import Ended, Lockstep
from ._ranks.wrappers import abandon_iteration, keep_fsdp_state, refuse_without_group, reshard
from ._training import OTHER_DRAWS, Training

_ALL_EMPTY = (
    "every parameter that is to be checked is empty. A layer that keeps its weights in buffers, and "
    "steps them in its backward pass, gives no gradient to judge without its lr=."
)


def check_module(
    module: nn.Module,
    loss: Callable[..., Any],
    *,
    wrt: str | Iterable[str] | None = None,
    rows: Mapping[str, Any] | None = None,
    cols: Mapping[str, Any] | None = None,
    backward: Callable[..., object] | None = None,
    lr: float | None = None,
    group: Any = None,
    sharded: str | Iterable[str] | None = None,
    **options: Any,
) -> Report:
    """Checks autograd's gradient of `loss(module)` for every trainable parameter.

    The parameters are perturbed in place, and every call sees the same random numbers and state.
    Afterwards the module and the random state are as they were. The path of a finding is
    `(parameter_name,)`.

    `wrt` names parameters or submodules, and `rows` and `cols` are keyed by parameter name.
    `backward(module)` is your own way to fill `.grad`, and weights that the backward pass steps
    itself are read with its `lr`. With a process `group`, every rank calls this, and the objective
    is their mean loss; `sharded` names the plain parameters of which each holds its own part.

    The other keywords are those of `gradcheck_ext.check`.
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

    training = Training.of(backward, lr, group, sharded, options)

    with Undo() as undo:
        take_turn(tensors_of(module), undo, reseeds=True)
        pause_recordings(undo)
        if group is None:
            refuse_without_group(module)
            refuse_collectives(undo)
            return _Check(module, loss, wrt, rows, cols, training, options, undo).alone()
        ranks = Lockstep(group, undo)
        try:
            make = partial(_Check, module, loss, wrt, rows, cols, training, options, undo)
            return ranks.each(make).among(ranks)
        except Ended as end:
            abandon_iteration(module)
            raise end.args[0] from None


class _Check:
    """Saves the state of the module, for `undo` to put back."""

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[..., Any],
        wrt: str | Iterable[str] | None,
        rows: Mapping[str, Any] | None,
        cols: Mapping[str, Any] | None,
        training: Training,
        options: dict[str, Any],
        undo: Undo,
    ) -> None:
        self._module, self._loss, self._training = module, loss, training
        self._options, self._undo = options, undo
        leave_inference_mode(undo)
        options["examples"] = Call.of(loss, examples=options.get("examples")).examples
        self._calls = _initialise(module, loss, options)
        reshard(module)
        buffers, calls = training.stepped_buffers(module, loss, options)
        self._calls += calls
        if options.get("max_evals") is not None:
            options["max_evals"] = max(1, options["max_evals"] - self._calls)
        self._parameters = parameters = chosen_parameters(module, buffers, wrt)
        unpadded = unpadded_rows(module)
        padded = {name: unpadded[one] for name, one in parameters.items() if one in unpadded}
        rows = padded | by_first_name(module, buffers, rows, "rows")
        cols = by_first_name(module, buffers, cols, "cols")
        options |= {"rows": rows or None, "cols": cols or None}

        self._x = OrderedDict((name, local_part(one)) for name, one in parameters.items())
        unshare((local_part(one) for one in module.parameters() if not is_lazy(one)), undo)
        self._notes = switch_off_alterations(module, undo)
        if callable(options.get("reference")):
            options["reference"] = partial(_of_module, options["reference"], module)
        self._f = Isolated(
            partial(_of_module, training.forward(loss), module),
            {"module": module},
            self._x,
            rows,
            RandomState(tensors_of(module)),
            undo,
            keeps_hooks=not training.is_plain,
        )
        keep_fsdp_state(module, self._f.snapshot, undo)
        self._claim = training.claim(module, loss, self._f, parameters, options)

    def alone(self) -> Report:
        module, f, options = self._module, self._f, self._options
        has_entries = any(map(Tensor.numel, self._x.values()))
        if not has_entries and any(map(Tensor.numel, tensors_of(module))):
            return Report.unmeasured(reason=_ALL_EMPTY, evaluations=self._calls)
        report = check(f, self._x, inplace=True, **options, **self._claim)
        f.refuse_lasting_step()
        if report.status == Status.FAIL and self._training.is_plain:
            report = with_culprit(report, module, self._loss, f, self._x, options)
        elif report.status == Status.FAIL and self._draws_differ():
            report = report.undecided(OTHER_DRAWS)
        return self._finished(report)

    def among(self, ranks: Lockstep) -> Report:
        forms = Forms(**self._claim)
        report = check_on_ranks(
            self._f, self._x, forms, self._module, self._parameters,
            self._training.sharded_among(self._parameters), ranks, self._options, self._undo,
        )  # fmt: skip
        if report.status == Status.FAIL and any(ranks.together(self._draws_differ)):
            report = report.undecided(OTHER_DRAWS)
        return self._finished(report.replace(evaluations=max(ranks.gather(self._f.calls))))

    def _draws_differ(self) -> bool:
        return self._training.draws_differ(self._f, self._x, self._claim, self._options)

    def _finished(self, report: Report) -> Report:
        evaluations = max(report.evaluations, self._f.calls) + self._calls
        return report.with_notes(self._notes).replace(evaluations=evaluations)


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
