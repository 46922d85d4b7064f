"""After a module has failed: the op, or else the innermost submodule, that fails alone."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from .._arrays.torch import leave_inference_mode
from .._claims.torch import graph
from .._claims.torch.backward import accumulated, pull
from .._claims.torch.isolation import Isolated
from .._core import Undo
from .._entry.tracing.calls import Options, Origin, source_of
from .._entry.tracing.patches import patch
from .._entry.tracing.recording import Recording
from .._entry.tracing.session import Session, culprit_first
from .._entry.tracing.torch.origins import Invocation, origin_of_module
from .._entry.tracing.torch.recorder import TorchRecorder, is_in_backward
from .._entry.tracing.torch.replay import TorchCall, tensors_in
from .._problem import Call
from .._problem.template import Template
from .._report import Op, Report, Status

_CLAIMS = ("grad", "vjp", "jvp", "jac", "hvp", "reference")
_PASSED_ON = ("order", "widen", "rtol", "seed", "max_memory")


class _Recorder(TorchRecorder):
    """Of every call of an op or a submodule, with the tensors that it was really given."""

    def __init__(self, root: nn.Module, victims: Mapping[Tensor, tuple[Any, Any]]) -> None:
        super().__init__(Recording(every_call=True))
        self.paths.pin(root)
        self._victims = victims
        self.given: dict[TorchCall, list[Tensor] | None] = {}  # None inside a checkpoint

    def apply_patches(self) -> None:
        super().apply_patches()
        patch(nn.Module, "_call_impl", self._module, self._eager_patches)

    def _module(
        self, proceed: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self.paths.of(module) is None:
            return proceed(module, *args, **kwargs)
        replay = partial(_with_attributes, module, module)
        call = self.begin(origin_of_module(module), Invocation(replay, args, kwargs))
        result, attributes = _with_attributes(module, partial(proceed, module), *args, **kwargs)
        if call:
            call.module = self.paths.of(module)
            named = module.named_parameters()
            call.add_weights({name: one for name, one in named if one in self._victims})
            self._restrict(call, call.weights)
            self.watch(call, (result, attributes))
        return result

    def new_call(
        self, origin: Origin, path: str | None, template: Template, function: Any
    ) -> TorchCall:
        tensors = {name: one for name, one in template.arrays.items() if isinstance(one, Tensor)}
        call = super().new_call(origin, path, template, function)
        given = [one for one in tensors.values() if one.requires_grad]
        self.given[call] = None if is_in_backward() else given
        self._restrict(call, tensors)
        return call

    def _restrict(self, call: TorchCall, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            rows, cols = self._victims.get(tensor, (None, None))
            call.rows |= {} if rows is None else {name: rows}
            call.cols |= {} if cols is None else {name: cols}


def _with_attributes(
    module: nn.Module, call: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """What it returns, and what it hands on as attributes, such as an auxiliary loss."""
    before = dict(vars(module))
    result = call(*args, **kwargs)
    new = {key: one for key, one in vars(module).items() if one is not before.get(key)}
    return result, {key: one for key, one in new.items() if getattr(one, "grad_fn", None)}


def with_culprit(
    whole: Report,
    module: nn.Module,
    loss: Callable[..., Any],
    f: Isolated,
    parameters: Mapping[str, Tensor],
    options: Options,
) -> Report:
    """`whole` is the failure of `f`, which calls `loss`. This takes one more evaluation."""
    examples = [[one] for one in options["examples"] or ()] or [[]]
    spent, limit = max(whole.evaluations, f.calls), options.get("max_evals")
    has_own_truth = any(options.get(key) is not None for key in _CLAIMS)
    if has_own_truth or (limit is not None and spent + len(examples) > limit):
        return whole
    rows, cols = options["rows"] or {}, options["cols"] or {}
    names = [str(one.path[0]) for one in whole.arrays if one.status == Status.FAIL]
    victims = {parameters[name]: (rows.get(name), cols.get(name)) for name in names}
    call, recorder = (
        Call.of(f, options.get("args", ()), options.get("kwargs")),
        _Recorder(module, victims),
    )

    def step() -> list[Tensor]:
        results = [call.apply(f, None, *example) for example in examples]
        outputs = [y for y in tensors_in(results).values() if y.requires_grad]
        upstream = [torch.ones_like(y) if y.numel() == 1 else torch.randn_like(y) for y in outputs]
        with suppress(RuntimeError):  # the ops are then checked without their real gradients
            pull(accumulated, outputs, [[one] for one in victims], upstream, False)
        return outputs

    session = Session(recorder.recording, torch=recorder)
    with Undo() as undo:
        leave_inference_mode(undo)
        suspects = sorted(_suspects(recorder, session.record(step), set(victims)), key=_order)
    recorder.given.clear()  # with the graph
    f.snapshot.refresh()
    passed_on = {key: options[key] for key in _PASSED_ON if key in options}
    ops = session.check(suspects, passed_on, options.get("progress"), until_failure=True)
    if all(op.report for op in ops):
        name = getattr(loss, "__name__", type(loss).__name__)
        note = "Every op and module is right alone, so the fault lies in the loss around them."
        ops.append(Op(name, None, source_of(loss), whole.with_notes([note])))
    return Report(whole.result, whole.paths, culprit_first(ops)).replace(
        evaluations=spent + len(examples)
    )


def _suspects(
    recorder: _Recorder, outputs: Sequence[Tensor], victims: set[Tensor]
) -> list[TorchCall]:
    """The calls between the victims and the loss. Others may be wrong on purpose, and harmless."""
    calls = [one for one in recorder.given if one.chosen() and not one.is_own]
    if not victims <= set(graph.leaves_of(outputs)):  # the graph does not show the way
        return calls
    downstream = graph.downstream_of(
        victims, [t for one in calls for t in recorder.given[one] or ()]
    )

    def is_suspect(call: TorchCall) -> bool:
        given = recorder.given[call]
        if given is None or not victims.isdisjoint(call.weights.values()):
            return True
        return any(get_gradient_edge(one).node in downstream for one in given)

    return list(filter(is_suspect, calls))


def _order(call: TorchCall) -> tuple[bool, bool, int]:
    """Ops, those that hold others last, and then modules, the deepest first."""
    is_module = isinstance(call.origin.subject, nn.Module) and not call.is_region
    depth = call.module.count(".") + 1 if call.module and is_module else 0
    return is_module, (call.holds_ops or call.is_region) and not is_module, -depth
