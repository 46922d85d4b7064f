"""JAX in a wider type. A function is traced as it really runs, with its closures, casts and random
draws, and the trace is evaluated with every float widened.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import enable_x64
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from ..._arrays import wider
from ..._problem import StandIns
from .widener import Function, Widener

_CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "checkpoint",
    "remat2",
}

# These read bits or leave JAX, so they get the types that they were traced with.
_OPAQUE = {"bitcast_convert_type", "nextafter", "ffi_call", "pure_callback", "io_callback"}
_OPAQUE |= {"pallas_call"}


def _is_float(value: object) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.inexact)


def _float_type(value: Any) -> Any:
    return value.dtype if _is_float(value) else None


class JaxWidener(Widener):
    def __init__(self, inputs: StandIns) -> None:
        super().__init__(inputs)
        self._has_x64 = bool(enable_x64.value)
        self._jaxprs: dict[Any, ClosedJaxpr] = {}

        # Traced in half precision, constants would be rounded to it. But a function may insist,
        # and its random draws depend on the type.
        real = min((one.x.dtype for one in inputs.variables), key=lambda dtype: dtype.itemsize)
        self._traced_types = [np.dtype(np.float32), *([real] if real.itemsize == 2 else [])]

    def callback(self, callback: Function) -> Function:
        def call(*args: Any) -> Any:
            with enable_x64(self._has_x64 or self.inputs.wide is not None):
                return callback(*args)

        return call

    def autodiff(self, backward: Function) -> Function:
        return backward

    def backward(self, claim: Function) -> Function:
        if self.inputs.wide is None:
            return claim
        return partial(self._call, super().backward(claim) if self.is_half else claim)

    def _call(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        places = [k for k, leaf in enumerate(leaves) if _is_float(leaf)]

        def of_arrays(*arrays: jax.Array) -> Any:
            given = dict(zip(places, arrays, strict=True))
            args, kwargs = jax.tree.unflatten(
                structure, [given.get(*one) for one in enumerate(leaves)]
            )
            return function(*args, **kwargs)

        arrays = [leaves[k] for k in places]
        if not any(isinstance(one, jax.core.Tracer) for one in arrays):
            return self._run(of_arrays, *arrays)
        return self._differentiable(of_arrays, [one.dtype for one in arrays])(*arrays)

    def _differentiable(self, function: Function, types: Sequence[Any]) -> Function:
        """A trace has lost the custom derivatives, so the backward pass is traced too."""

        traced_types: list[Any] = []  # of the residuals and the outputs

        def linearize(*arrays: jax.Array) -> Any:
            outputs, residuals = jax.vjp(function, *arrays)
            traced_types[:] = [_float_type(one) for one in jax.tree.leaves((residuals, outputs))]
            return outputs, residuals

        def pull_back(*residuals_and_upstream: Any) -> Any:
            leaves, structure = jax.tree.flatten(residuals_and_upstream)
            residuals, upstream = jax.tree.unflatten(structure, map(self._as, leaves, traced_types))
            return residuals(upstream)

        def backward(residuals: Any, upstream: Any) -> Any:
            was_traced = self._has_x64 or not any(str(one) == "float64" for one in traced_types)
            gradients = (partial(self._call, pull_back) if was_traced else pull_back)(
                residuals, upstream
            )
            return tuple(map(self._as, gradients, types))

        run = jax.custom_vjp(lambda *arrays: self._run(function, *arrays))
        run.defvjp(partial(self._call, linearize), backward)
        return run

    def _run(self, function: Function, *arrays: jax.Array) -> Any:
        trace = None
        for dtype in self._traced_types:
            shapes = [self._traced_as(one, dtype) for one in arrays]
            with suppress(Exception), enable_x64(self._has_x64):
                trace, outputs = jax.make_jaxpr(function, return_shape=True)(*shapes)
            if trace is not None and not _draws(trace):
                break
        if trace is not None:
            return jax.tree.unflatten(jax.tree.structure(outputs), self._evaluate(trace, *arrays))
        with jax.default_matmul_precision("highest"):  # it branches on values, so its casts stay
            return function(*arrays)

    def _traced_as(self, array: jax.Array, dtype: Any) -> jax.ShapeDtypeStruct:
        if array.dtype.kind == "c":
            dtype = np.complex64
        is_real_float64 = self._has_x64 and dtype == np.float32
        weak_type = jax.typeof(array).weak_type
        return jax.ShapeDtypeStruct(
            array.shape, array.dtype if is_real_float64 else dtype, weak_type=weak_type
        )

    def _wider(self, dtype: Any) -> Any:
        assert self.inputs.wide is not None
        is_checkable = isinstance(dtype, np.dtype) and dtype.itemsize > 1
        is_float = is_checkable and jnp.issubdtype(dtype, jnp.inexact)
        return wider(dtype, self.inputs.wide) if is_float else dtype

    def _as(self, value: Any, dtype: Any) -> Any:
        is_plain = isinstance(dtype, np.dtype) and dtype != jax.dtypes.float0
        return jax.lax.convert_element_type(value, dtype) if is_plain else value

    def _evaluate(self, trace: ClosedJaxpr, *arguments: Any) -> list[Any]:
        jaxpr, values = trace.jaxpr, dict[Any, Any]()

        def write(variables: Sequence[Any], results: Sequence[Any]) -> None:
            values.update(zip(variables, results, strict=True))

        def read(atom: Any, widen: bool = True) -> Any:
            value = atom.val if isinstance(atom, Literal) else values[atom]
            dtype = getattr(atom.aval, "dtype", None)
            return self._as(value, self._wider(dtype) if widen else dtype)

        write([*jaxpr.constvars, *jaxpr.invars], [*trace.consts, *arguments])
        for equation in jaxpr.eqns:
            primitive, parameters = equation.primitive, equation.params
            operands = [read(atom, primitive.name not in _OPAQUE) for atom in equation.invars]
            if primitive.name in _CALLS:
                inner = parameters.get("call_jaxpr") or parameters["jaxpr"]
                write(equation.outvars, self._evaluate(_closed(inner), *operands))
                continue
            if primitive.name not in _OPAQUE:
                parameters = {key: self._parameter(key, one) for key, one in parameters.items()}
            results = primitive.bind(*operands, **parameters)
            write(equation.outvars, results if primitive.multiple_results else [results])
        return [read(atom) for atom in jaxpr.outvars]

    def _parameter(self, key: str, value: Any) -> Any:
        if key == "precision":
            return (jax.lax.Precision.HIGHEST,) * 2
        if isinstance(value, tuple) and _jaxprs_in(value):  # such as the branches of a cond
            return jax.tree.map(partial(self._parameter, "jaxpr"), value)
        if not isinstance(value, Jaxpr | ClosedJaxpr):
            return self._wider(value)
        if value not in self._jaxprs:  # the body of a loop, which JAX compiles once for each
            trace = _closed(value)
            shapes = [one.update(dtype=self._wider(one.dtype)) for one in trace.in_avals]
            self._jaxprs[value] = jax.make_jaxpr(partial(self._evaluate, trace))(*shapes)
        return self._jaxprs[value] if isinstance(value, ClosedJaxpr) else self._jaxprs[value].jaxpr


def _jaxprs_in(value: object) -> list[Jaxpr | ClosedJaxpr]:
    values = value if isinstance(value, tuple) else (value,)
    return [one for one in values if isinstance(one, Jaxpr | ClosedJaxpr)]


def _draws(jaxpr: Jaxpr | ClosedJaxpr) -> bool:
    return any(
        equation.primitive.name == "random_bits"
        or any(_draws(inner) for one in equation.params.values() for inner in _jaxprs_in(one))
        for equation in jaxpr.eqns
    )


def _closed(jaxpr: Jaxpr | ClosedJaxpr) -> ClosedJaxpr:
    return jaxpr if isinstance(jaxpr, ClosedJaxpr) else ClosedJaxpr(jaxpr, ())
