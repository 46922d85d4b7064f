"""A recorded call of a custom_vjp or custom_jvp, made again on its own."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import enable_x64

from ...._problem.template import Template
from ...._report import Report, Status
from ...check import check
from ..calls import Options, Origin, RecordedCall, undecided
from ..reproducer import Script
from .taps import from_bytes, is_key


class Observed(NamedTuple):
    values: Any
    type: Any

    def array(self) -> Any:
        return from_bytes(self.values, self.type)


def is_float(value: object) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.itemsize > 1 and jnp.issubdtype(dtype, jnp.inexact)


class JaxCall(RecordedCall):
    """The arrays in `template` that are JAX's are in `observed`; `dynamic` may be differentiated."""

    def __init__(
        self,
        origin: Origin,
        module: str | None,
        template: Template,
        observed: Mapping[str, Observed],
        dynamic: list[str],
        has_x64: bool,
    ) -> None:
        super().__init__(origin, module, template)
        self._observed, self._dynamic, self._has_x64 = observed, dynamic, has_x64

    def floats(self) -> list[str]:
        return self._dynamic

    def has_real_upstream(self) -> bool:
        with enable_x64(self._has_x64):
            gradients = [one.array() for one in self.upstream.values()]
            return any(map(jnp.any, gradients)) and all(
                jnp.isfinite(one).all() for one in gradients
            )

    def without_gradient(self, names: list[str]) -> list[str]:
        with enable_x64(self._has_x64):
            arrays, rng = self._arrays(), np.random.default_rng(0)
            x = {name: arrays[name] for name in names}
            outputs, pull_back = jax.vjp(lambda x: self._outputs({**arrays, **x}), x)
            upstream = {
                k: jnp.asarray(rng.normal(size=y.shape), y.dtype) for k, y in outputs.items()
            }
            (gradients,) = pull_back(upstream)
            return [name for name in names if not gradients[name].any()]

    def examine(self, names: list[str], options: Options, is_real: bool) -> Report:
        with enable_x64(self._has_x64):
            arrays = self._arrays()
            upstream = {k: one.array() for k, one in self.upstream.items()}

            def f(x: Mapping[str, jax.Array]) -> object:
                outputs = self._outputs({**arrays, **x})
                return (
                    [_weighted(outputs[k], u) for k, u in upstream.items()] if is_real else outputs
                )

            x = OrderedDict((name, arrays[name]) for name in names)
            return check(f, x, reduce="sum" if is_real else None, **options)

    def against_the_real_run(self, report: Report, options: Options) -> Report:
        """Under differentiation, the values are those that its rule returns."""
        with enable_x64(self._has_x64):
            arrays = self._arrays()
            x = {name: arrays[name] for name in self.floats()}
            ruled, _ = jax.vjp(lambda x: self._outputs({**arrays, **x}), x)
            pairs = [(ruled[k], y) for k, y in self._outputs(arrays).items()]
            if report.status == Status.FAIL or all(_is_close(*pair) for pair in pairs):
                return report
        reason = "its rule returns other outputs than the function does, so jax.grad sees another function."
        return undecided(report, reason)

    def save(self, options: Options, folder: str) -> str:
        imports = ["import jax", "from safetensors.flax import load_file"]
        script = Script(
            self, imports + ['jax.config.update("jax_enable_x64", True)'] * self._has_x64
        )
        with enable_x64(self._has_x64):
            stored = self._arrays() | {
                f"upstream {k}": one.array() for k, one in self.upstream.items()
            }
        keys = {k for k, one in stored.items() if is_key(one)}
        inputs = {
            name: f"jax.random.wrap_key_data(saved[{name!r}])"
            if name in keys
            else f"saved[{name!r}]"
            for name in self.template.arrays
        }
        upstream = (
            "".join(f"saved['upstream {k}'], " for k in self.upstream)
            or "*map(jax.numpy.ones_like, outputs),"
        )
        wanted = list(self.upstream) or [k for k in self.outputs if self.is_wanted(k)]
        result = f"{script.imported(self.origin.definition)}({script.arguments(inputs)})"
        script.body += [
            "",
            "",
            "def f(chosen, fixed=x):",
            "    x = fixed | chosen",
            f"    outputs = jax.tree.leaves({result})",
            f"    return [outputs[k] for k in {wanted}]",
            "",
            "",
            "def step():",
            f"    names = {self.chosen() or self.floats()}",
            "    outputs, pull_back = jax.vjp(f, {name: x[name] for name in names})",
            f"    pull_back([{upstream.rstrip(', ')}])",
            "",
        ]

        def write(path: Path) -> None:
            from safetensors.numpy import save_file

            values = {
                k: jax.random.key_data(one) if k in keys else one for k, one in stored.items()
            }
            save_file({name: np.array(one, order="C") for name, one in values.items()}, path)

        return script.write(folder, options, write)

    def _arrays(self) -> dict[str, Any]:
        return self.template.arrays | {name: one.array() for name, one in self._observed.items()}

    def _outputs(self, arrays: Mapping[str, Any]) -> dict[int, jax.Array]:
        args, kwargs = self.template.fill(arrays)
        leaves = jax.tree.leaves(self.origin.subject(*args, **kwargs))
        return {k: leaves[k] for k in self.outputs if self.is_wanted(k)}


def _is_close(a: jax.Array, b: jax.Array) -> bool:
    """To half of their digits."""
    share = float(jnp.finfo(b.dtype).eps) ** 0.5
    a, b = (
        jnp.where(jnp.isfinite(b), one, 0).astype(jnp.promote_types(b.dtype, jnp.float32))
        for one in (a, b)
    )
    return bool(jnp.linalg.norm((a - b).ravel()) <= share * jnp.linalg.norm(b.ravel()))


def _weighted(output: jax.Array, upstream: jax.Array) -> jax.Array:
    """The terms of a loss whose gradient is `upstream`."""
    if output.dtype == jnp.float16:  # the products would underflow
        output = output.astype(jnp.float32)
    return (jnp.where(jnp.isfinite(output), output, 0) * upstream).real
