"""A recorded call of a PyTorch op or module, made again on copies of its inputs."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...._arrays import framework_of
from ...._arrays.strides import shares_entries
from ...._arrays.torch import (
    TORCH_DTYPES,
    clone_as_it_lies,
    dense,
    is_inexact,
    is_wrapper,
    leave_inference_mode,
)
from ...._claims import Derived
from ...._claims.torch.alterations import switch_off_alterations, unpadded_rows
from ...._claims.torch.backward import Gradients, accumulated, pull
from ...._claims.torch.collectives import intercept_collectives, may_communicate
from ...._claims.torch.forward import push_forward
from ...._claims.torch.isolation import Isolated, unshare
from ...._core import GUARD_BYTES, Undo
from ...._problem import flatten, take_turn
from ...._problem.references import is_array, reachable
from ...._problem.template import Template
from ...._problem.torch_state import RandomState
from ...._report import Report, Status
from ...check import check
from ..calls import Options, Origin, RecordedCall, Unreplayable, followed_by, undecided
from . import reproducer

Autocast = tuple[tuple[str, torch.dtype], ...]  # for each type of device where it is on

# In norm. Only a replay that is plainly the same call, with another gradient, is looked into.
_SAME_OUTPUTS, _SAME_GRADIENTS = 1e-5, 1e-3

_SHARES_STATE = (
    "This is the gradient that it really returned. Alone it returns another, so look for state that "
    "its calls share, such as a workspace or an attribute of the class."
)
_NEEDS_OTHERS = (
    "its real gradient is right, but alone it returns a wrong one. It depends on state that other "
    "calls leave, so check the whole with check_module."
)


def autocast_state(template: Template) -> Autocast:
    tensors = (one for one in template.arrays.values() if isinstance(one, Tensor))
    devices = sorted({"cpu", "cuda", *(one.device.type for one in tensors)})
    return tuple(
        (device, torch.get_autocast_dtype(device))
        for device in devices
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    )


def layout_of(array: Any) -> Hashable:
    if not isinstance(array, Tensor):
        return array.shape, array.dtype
    strides = array.stride() if array.layout is torch.strided else array.layout
    return array.shape, strides, array.dtype, array.device, array.requires_grad


def tensors_in(result: object) -> dict[int, Tensor]:
    leaves = flatten(result, "the output").leaves
    return {k: leaf for k, leaf in enumerate(leaves) if is_inexact(leaf)}


def weights_in(root: object) -> dict[str, Tensor]:
    """The trainable parameters of the modules that it leads to."""
    found = (one for one, _ in reachable(root, is_end=_is_state))
    named: dict[Tensor, str] = {}
    for number, module in enumerate(
        dict.fromkeys(one for one in found if isinstance(one, nn.Module))
    ):
        for name, weight in module.named_parameters(f"module {number}" if number else ""):
            if weight.requires_grad and not is_wrapper(weight):
                named.setdefault(weight, name)
    return {name: weight for weight, name in named.items()}


class TorchCall(RecordedCall):
    def __init__(
        self, origin: Origin, module: str | None, template: Template, function: Callable[..., Any]
    ) -> None:
        super().__init__(origin, module, template)
        self.function, self.autocast = function, autocast_state(template)
        self.weights: dict[str, Tensor] = {}  # that it reads by other ways than its arguments
        self.rows: dict[str, Any] = {}
        self.cols: dict[str, Any] = {}
        tensors = {name: one for name, one in template.arrays.items() if isinstance(one, Tensor)}
        self.differentiated = {name for name, one in tensors.items() if one.requires_grad}
        self.real_outputs: dict[int, Tensor] = {}
        self.real_gradients: dict[str, Tensor] = {}
        self._random = RandomState(tensors.values())
        self._alters_lookups = True

        # A checkpoint or a reversible block answers for the weights of the module that it is handed.
        read = (
            {one: name for name, one in weights_in(template.others).items()} if origin.rule else {}
        )
        self.weights = {name: one for name, one in tensors.items() if one in read}
        self.add_weights(
            {name: one for one, name in read.items() if one not in set(tensors.values())}
        )
        self._uncopied = {
            name
            for name, one in tensors.items()
            if isinstance(one, nn.Parameter)
            and one not in read
            and one.numel() * one.itemsize > GUARD_BYTES
        }
        template.arrays = {
            name: one if name in self._uncopied or name in self.weights else _copy(one)
            for name, one in template.arrays.items()
        }

    def add_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in weights.items():
            name = f"self.{name}" if name in self.template.arrays else name
            self.weights[name] = weight
            self.differentiated.add(name)

    def floats(self) -> list[str]:
        return [
            name
            for name, one in {**self.template.arrays, **self.weights}.items()
            if isinstance(one, Tensor)
            and one.dtype in TORCH_DTYPES.values()
            and one.layout is torch.strided
        ]

    def has_real_upstream(self) -> bool:
        gradients = self.upstream.values()
        return any(one.any() for one in gradients) and all(
            one.isfinite().all() for one in gradients
        )

    def without_gradient(self, names: list[str]) -> list[str]:
        gradients = zip(names, self.rehearse(names)[1], strict=True)
        return [name for name, one in gradients if one is None or not dense(one).any()]

    def rehearse(
        self, names: list[str], is_real: bool = False
    ) -> tuple[dict[int, Tensor], Gradients]:
        """One forward and one backward pass, uncompiled, that stop at a collective."""
        with Undo() as undo:
            arrays = self._arrays()
            inputs = {
                k: arrays[k].detach().requires_grad_() for k in names if k not in self.weights
            }
            f = self._isolated(partial(self._outputs, arrays), arrays, {}, undo)
            intercept_collectives(_stop_at_collective, undo)
            with _uncompiled():
                outputs = f({k: clone_as_it_lies(one) for k, one in inputs.items()})
                self._alters_lookups = bool(f.lookups and f.lookups.has_switched)
                values = {k: y.detach().clone() for k, y in outputs.items()} if is_real else {}
                generator = torch.Generator().manual_seed(0)
                upstream = [
                    clone_as_it_lies(self.upstream[k])
                    if is_real
                    else torch.randn(y.shape, generator=generator).to(y)
                    for k, y in outputs.items()
                ]
                sources = [[(inputs | self.weights)[name]] for name in names]
                return values, pull(accumulated, list(outputs.values()), sources, upstream, False)

    def against_the_real_run(self, report: Report, options: Options) -> Report:
        """A call alone cannot show state that calls share, but its real gradient can."""
        names = [name for name in self.chosen() if name in self.real_gradients]
        if not (names and self.has_real_upstream() and self.upstream.keys() == self.used):
            return report
        outputs, gradients = self.rehearse(names, is_real=True)
        if not all(
            _is_close(one, self.real_outputs[k], _SAME_OUTPUTS) for k, one in outputs.items()
        ):
            return report
        pairs = zip(gradients, map(self.real_gradients.get, names), strict=True)
        if all(one is None or _is_close(dense(one), real, _SAME_GRADIENTS) for one, real in pairs):
            return report
        claim = OrderedDict((name, self.real_gradients[name]) for name in names)
        real = self.examine(names, {**options, "grad": claim}, is_real=True)
        if real.status == Status.FAIL:
            return followed_by(report, real.with_notes([_SHARES_STATE]), True)
        if report.status == Status.FAIL and real:
            return undecided(followed_by(report, real, False), _NEEDS_OTHERS)
        return followed_by(report, real, False)

    def examine(self, names: list[str], options: Options, is_real: bool) -> Report:
        if (may_communicate() or self.is_region) and not is_real and self.origin.rule != "jvp":
            self.rehearse(names)
        with Undo() as undo:
            arrays = self._arrays()
            x = OrderedDict((name, (arrays | self.weights)[name]) for name in names)
            overlapping = [
                name for name in names if shares_entries(x[name].shape, x[name].stride())
            ]
            if self.weights:  # which can be perturbed only in place, as those cannot
                x.update({name: x[name].contiguous() for name in overlapping})
            unshare(self.weights.values(), undo)
            rows = {name: rows for name, rows in self._rows().items() if name in x}
            cols = {name: cols for name, cols in self.cols.items() if name in x}
            outputs = self._weighted_outputs if is_real else self._outputs
            f = self._isolated(partial(outputs, arrays), arrays, x, undo, rows)
            if not self._alters_lookups:  # under that mode, a region would be compiled again
                f.lookups = None
            if self.origin.rule == "jvp":
                options = {**options, "jvp": Derived(partial(push_forward, f))}
            report = check(
                f,
                x,
                inplace=bool(self.weights) or not overlapping,
                reduce="sum" if is_real else None,
                rows=rows or None,
                cols=cols or None,
                **options,
            )
            f.refuse_lasting_step()
        return self._unless_accumulated_elsewhere(report, x)

    def save(self, options: Options, folder: str) -> str:
        return reproducer.save(self, dict(self.autocast), options, folder)

    def _rows(self) -> dict[str, Any]:
        subject = self.origin.subject
        unpadded = unpadded_rows(subject) if isinstance(subject, nn.Module) else {}
        return {k: unpadded[one] for k, one in self.weights.items() if one in unpadded} | self.rows

    def _unless_accumulated_elsewhere(self, report: Report, x: Mapping[str, Tensor]) -> Report:
        wrong = [x[str(one.path[0])] for one in report.findings]
        if not wrong or not all(hasattr(one, "main_grad") for one in wrong):
            return report
        reason = (
            f"it may add the gradient of {report.findings[0].path[0]} to its main_grad, and not "
            "return it. Switch that fusion off for the check."
        )
        return undecided(report, reason)

    def _arrays(self) -> dict[str, Any]:
        """The user's own large parameters were only referred to, until now."""
        arrays = self.template.arrays
        return {name: _copy(one) if name in self._uncopied else one for name, one in arrays.items()}

    def _isolated(
        self,
        f: Callable[..., Any],
        arrays: Mapping[str, Any],
        checked: Mapping[str, Tensor],
        undo: Undo,
        rows: Mapping[str, object] | None = None,
    ) -> Isolated:
        subject, others = self.origin.subject, self.template.others
        members = (
            [getattr(subject, key) for key in vars(subject)] if isinstance(subject, type) else []
        )
        found = (one for one, _ in reachable(subject, members, others, is_end=_is_state))
        state = [*filter(_is_state, found), *self.weights.values()]
        take_turn([], undo, reseeds=True)
        leave_inference_mode(undo)
        undo.push(RandomState(one for one in arrays.values() if isinstance(one, Tensor)).restore)
        for module in state:
            if isinstance(module, nn.Module):
                switch_off_alterations(module, undo)
        _leave_autocast(undo)
        roots = {"x": dict(arrays), "its state": [*state, *others]}
        return Isolated(
            f,
            roots,
            checked,
            rows or {},
            self._random,
            undo,
            copies=arrays.keys() - self.weights.keys(),
        )

    def _outputs(self, arrays: Mapping[str, Any], x: Mapping[str, Tensor]) -> dict[int, Tensor]:
        args, kwargs = self.template.fill({**arrays, **x})
        with ExitStack() as stack:
            for device, dtype in self.autocast:
                stack.enter_context(torch.autocast(device, dtype))
            outputs = tensors_in(self.function(*args, **kwargs))
        wanted = [k for k in self.outputs or outputs if self.is_wanted(k)]
        return {k: outputs[k] for k in wanted}

    def _weighted_outputs(self, arrays: Mapping[str, Any], x: Mapping[str, Tensor]) -> list[Tensor]:
        outputs = self._outputs(arrays, x)
        weigh: Callable[..., Tensor] = _Weighted.apply
        return [weigh(outputs[k], upstream) for k, upstream in self.upstream.items()]


class _Weighted(torch.autograd.Function):
    """The terms of a loss whose gradient is `upstream`, down to its strides."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, upstream: Tensor) -> Tensor:
        ctx.upstream = upstream
        if output.dtype == torch.float16:  # the products would underflow
            output = output.float()
        return (output.nan_to_num(0, 0, 0) * upstream.conj()).real

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return clone_as_it_lies(ctx.upstream), None


def _is_close(a: Tensor, b: Any, share: float) -> bool:
    a, b = (
        one.to(torch.promote_types(one.dtype, torch.float32)).nan_to_num(0, 0, 0) for one in (a, b)
    )
    return bool((a - b).norm() <= share * b.norm())


def _copy(array: Any) -> Any:
    if not isinstance(array, Tensor):
        return framework_of(array).copy(array)
    with torch._C._InferenceMode(False), torch.no_grad():
        return clone_as_it_lies(array) if array.layout is torch.strided else array.clone()


def _is_state(value: object) -> bool:
    return isinstance(value, nn.Module | np.random.Generator | torch.Generator) or is_array(value)


def _uncompiled() -> Any:
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()


def _leave_autocast(undo: Undo) -> None:
    """A backward pass runs outside it."""
    guard = torch._C._DisableAutocast()
    undo.push(guard.__exit__, None, None, None)
    guard.__enter__()


def _stop_at_collective(name: str, *_: object) -> None:
    raise Unreplayable(f"it calls a collective ({name}), and so was not replayed.")
