"""Records JAX's custom_vjp and custom_jvp functions, inside jit, scan and remat too.

Each call is traced with a callback beside it. JAX keeps those traces apart from the ordinary ones,
and may use them again in a later recording.
"""

import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src.config import enable_x64
from jax.extend import source_info_util

from ...._core import Undo
from ...._problem.references import package_of
from ...._problem.template import Template, identity
from ..calls import Origin, parameters_of, source_of
from ..patches import patch
from ..recording import Recording
from .passes import BackwardPasses
from .replay import JaxCall, Observed, is_float
from .taps import observe, tap

_IS_RECORDING = jax.make_user_context(False)  # part of the key of every trace

_recorders: list["JaxRecorder"] = []  # that are installed; callbacks may come on any thread


class JaxRecorder:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.passes = recording, BackwardPasses(recording)
        self._calls: dict[_Site, JaxCall] = {}  # the first that stands for each
        self._owners: dict[JaxCall, _Site] = {}  # where its values are from

    def install(self, undo: Undo) -> None:
        undo.push(_recorders.__delitem__, slice(len(_recorders), None))
        _recorders.append(self)
        undo.push(jax.effects_barrier)
        undo.push(_IS_RECORDING(_IS_RECORDING.value).__enter__)
        _IS_RECORDING(True).__enter__()
        for kind in (jax.custom_vjp, jax.custom_jvp):
            patch(kind, "__call__", self._call, undo)
        self.passes.install(undo)

    def finish(self, result: object) -> None:
        jax.effects_barrier()

    def close(self) -> None:
        self.passes.close()

    def _call(self, proceed: Callable[..., Any], op: Any, /, *args: Any, **kwargs: Any) -> Any:
        rule = getattr(op, "bwd" if isinstance(op, jax.custom_vjp) else "jvp")
        if not (_IS_RECORDING.value and rule and _is_users(op)) or _is_inside_its_rule(op):
            return proceed(op, *args, **kwargs)
        self.passes.has_met_ops = True
        try:
            site = _Site(op, rule, args, kwargs)
        except Exception as error:  # the user's code must go on as if nothing watched it
            self.recording.give_up(
                _origin_of(op, rule), f"its inputs could not be copied ({error})."
            )
            return proceed(op, *args, **kwargs)
        with _IS_RECORDING(False):
            args, kwargs = site.tap_inputs(args, kwargs)
            return site.tap_outputs(proceed(op, *args, **kwargs))

    def see_inputs(self, site: "_Site", values: list[Any]) -> None:
        if self.recording.skips(site.origin):
            return

        def new() -> JaxCall:
            observed = {
                name: Observed(np.array(one), kind)
                for (name, kind), one in zip(site.types.items(), values, strict=True)
            }
            call = JaxCall(
                site.origin, site.module, site.template, observed, site.dynamic, site.has_x64
            )
            self._owners[call] = site
            return call

        call = self.recording.add(site.kind, dict(zip(site.types, values, strict=True)), new)
        assert isinstance(call, JaxCall)
        call.differentiated |= site.differentiated
        call.outputs, call.order = site.outputs, max(call.order, site.order)
        self._calls.setdefault(site, call)

    def see_upstream(self, site: "_Site", output: int, kind: Any, values: list[Any]) -> None:
        self.passes.has_run = True
        if call := self._calls.get(site):
            call.used.add(output)
            if self._owners[call] is site:  # of a loop, the first step comes last
                call.upstream[output] = Observed(np.array(values[0]), kind)


class _Site:
    """One call in a trace. It may run many times, and be differentiated long after it is traced."""

    def __init__(self, op: Any, rule: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.origin, self.has_x64 = _origin_of(op, rule), bool(enable_x64.value)
        scopes = source_info_util.current_name_stack().stack
        self.module = ".".join(one.name for one in scopes if type(one).__name__ == "Scope") or None
        self.template = template = Template(args, kwargs, self.origin.parameters)
        self._arrays = {k: one for k, one in template.arrays.items() if isinstance(one, jax.Array)}
        self.types = {name: jax.typeof(one) for name, one in self._arrays.items()}
        template.arrays = {
            k: None if k in self.types else np.array(one) for k, one in template.arrays.items()
        }
        positional = [*args, *(kwargs.get(name) for name in self.origin.parameters[len(args) :])]
        static = {id(one) for k in op.nondiff_argnums for one in jax.tree.leaves(positional[k])}
        self.dynamic = [
            k for k, one in self._arrays.items() if is_float(one) and id(one) not in static
        ]
        self.kind = identity(op), template.kind(np.shape), tuple(self.types.values())
        self.differentiated: set[str] = set()
        self.outputs: list[int] = []
        self.order = 1

    def tap_inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arrays, self._arrays = self._arrays, {}  # no tracer may outlive its trace
        tapped = {id(arrays[name]): tap(arrays[name], _Input(self, name)) for name in self.dynamic}
        observe(partial(_tell, JaxRecorder.see_inputs, self), list(arrays.values()))

        def replaced(argument: Any) -> Any:
            is_tapped = any(id(leaf) in tapped for leaf in jax.tree.leaves(argument))
            return (
                jax.tree.map(lambda leaf: tapped.get(id(leaf), leaf), argument)
                if is_tapped
                else argument
            )

        return tuple(map(replaced, args)), {name: replaced(one) for name, one in kwargs.items()}

    def tap_outputs(self, result: Any) -> Any:
        leaves, structure = jax.tree.flatten(result)
        self.outputs += [k for k, leaf in enumerate(leaves) if is_float(leaf)]
        for k in self.outputs:
            if isinstance(leaves[k], jax.core.Tracer):
                leaves[k] = tap(leaves[k], _Output(self, k))
        return jax.tree.unflatten(structure, leaves)


class _Input:
    def __init__(self, site: _Site, name: str) -> None:
        self._site, self._name = site, name

    def is_differentiated(self, order: int) -> None:
        self._site.differentiated.add(self._name)
        self._site.order = max(self._site.order, min(order, 2))

    def has_cotangent(self, cotangent: jax.Array) -> None:
        pass


class _Output:
    def __init__(self, site: _Site, number: int) -> None:
        self._site, self._number = site, number

    def is_differentiated(self, order: int) -> None:
        pass

    def has_cotangent(self, cotangent: jax.Array) -> None:
        see = partial(
            _tell, JaxRecorder.see_upstream, self._site, self._number, jax.typeof(cotangent)
        )
        observe(see, [cotangent])


def _tell(see: Callable[..., None], *arguments: object) -> None:
    if _recorders:
        see(_recorders[-1], *arguments)


def _origin_of(op: Any, rule: Any) -> Origin:
    function = _definition(op.fun)
    name = getattr(function, "__name__", type(function).__name__)
    kind = "bwd" if isinstance(op, jax.custom_vjp) else "jvp"
    is_generated = package_of(getattr(rule, "__module__", None)) == "jax"  # as by defjvps
    return Origin(
        name,
        kind,
        source_of(function if is_generated else rule),
        op,
        parameters_of(op.fun),
        function,
    )


def _is_users(op: Any) -> bool:
    return package_of(getattr(_definition(op.fun), "__module__", None)) != "jax"


def _definition(function: Any) -> Any:
    """Behind a partial, and behind the wrapper that `jax.custom_gradient` makes."""
    if getattr(function, "__qualname__", "").startswith("custom_gradient."):
        return function.__closure__[0].cell_contents
    return _definition(function.func) if isinstance(function, partial) else function


def _is_inside_its_rule(op: Any) -> bool:
    """A rule calls its op for the value. It may be traced long after the call that it is for."""
    rules = (getattr(op, name, None) for name in ("fwd", "jvp"))
    codes = {getattr(rule, "__code__", None) for rule in rules}
    return any(frame.f_code in codes for frame, _ in traceback.walk_stack(sys._getframe()))
