"""Replacements for jax.test_util.check_grads, check_vjp and check_jvp."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import DType
from .._claims import Derived
from .._claims.jax import as_float_array
from .._entry import GradientError, check
from .._entry.second_opinion import engine_rtol, is_accepted
from .._problem import PyTree
from .._report import Report

Tolerance = float | Mapping[Any, float] | None

_EPS = 1e-4  # the original's
_MODES = {"fwd": "JVP", "rev": "VJP", "lin": "LIN"}


class _Mismatch(GradientError):
    subject = ""

    def __str__(self) -> str:
        return f"{self.subject} (x is args)\n{self.report}"


def check_grads(
    f: Callable[..., Any],
    args: Sequence[PyTree],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float | None = None,
) -> None:
    """Like `jax.test_util.check_grads`, in any precision, and it names the wrong entry.

    Raises `gradcheck_ext.GradientError`, an AssertionError. docs/frameworks.md says what each
    keyword does here.
    """
    modes = [modes] if isinstance(modes, str) else list(modes)
    if not modes or not set(modes) <= _MODES.keys():
        raise ValueError(f"modes is {modes!r}; choose one or more of 'fwd', 'rev' and 'lin'")

    def descend(f: Callable[..., Any], args: tuple[PyTree, ...], order: int, of: str) -> None:
        for mode in (mode for mode in _MODES if mode in modes):
            subject = _MODES[mode] + of
            if mode == "rev":
                check_vjp(f, partial(jax.vjp, f), args, atol, rtol, eps or _EPS, subject)
                derivative, at = partial(_pull_back_outputs, f), args
            else:
                derivative = partial(_push_forward, mode, f)
                check_jvp(f, derivative, args, atol, rtol, eps or _EPS, subject)
                at = (args, args)
            if order > 1:
                descend(derivative, at, order - 1, f" of {subject}")

    descend(f, tuple(args), order, "")


def _push_forward(mode: str, f: Callable[..., Any], primals: PyTree, tangents: PyTree) -> PyTree:
    tangents = _as_tangents(primals, tangents)
    if mode == "fwd":
        return jax.jvp(f, primals, tangents)
    outputs, linear = jax.linearize(f, *primals)
    return outputs, linear(*tangents)


def _pull_back_outputs(f: Callable[..., Any], *args: PyTree) -> PyTree:
    outputs, pull_back = jax.vjp(f, *args)
    return pull_back(_as_tangents(outputs, outputs))


def check_vjp(
    f: Callable[..., Any],
    f_vjp: Callable[..., Any],
    args: Sequence[PyTree],
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float = _EPS,
    err_msg: str = "",
) -> None:
    """Like `jax.test_util.check_vjp`: `f_vjp(*args)` returns the outputs and their pull-back."""
    trial = _Trial(f, args, atol, rtol, err_msg)
    outputs, pull_back = f_vjp(*trial.lend())
    trial.compare_primal(outputs)

    def vjp(x: PyTree, upstream: Sequence[PyTree]) -> PyTree:
        y, backward = (outputs, pull_back) if trial.is_at_x(x) else f_vjp(*x)
        cotangents = jax.tree.unflatten(jax.tree.structure(y), upstream)
        return tuple(backward(_as_tangents(y, cotangents)))

    trial.compare(
        "cotangent projection",
        lambda: _originals().check_vjp(f, f_vjp, trial.lend(), atol, rtol, eps),
        vjp=vjp,
    )


def check_jvp(
    f: Callable[..., Any],
    f_jvp: Callable[..., Any],
    args: Sequence[PyTree],
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float = _EPS,
    err_msg: str = "",
) -> None:
    """Like `jax.test_util.check_jvp`: `f_jvp(args, tangents)` returns outputs and tangents."""
    trial = _Trial(f, args, atol, rtol, err_msg)
    outputs, tangents = f_jvp(trial.lend(), _as_tangents(trial.x, trial.lend()))
    trial.compare_primal(outputs)
    for y, tangent in zip(_floats(outputs), _floats(tangents), strict=True):
        if y.dtype != tangent.dtype:
            raise AssertionError(
                f"{err_msg} tangent is {tangent.dtype} for a {y.dtype} output".strip()
            )

    def jvp(_: PyTree, v: PyTree) -> list[jax.Array]:
        return _floats(f_jvp(trial.lend(), _as_tangents(trial.x, v))[1])

    trial.compare(
        "tangent", lambda: _originals().check_jvp(f, f_jvp, trial.lend(), atol, rtol, eps), jvp=jvp
    )


def _originals() -> Any:
    import jax.test_util  # slow to import, and seldom needed

    return jax.test_util


class _Trial:
    """f, the point at which it is checked, and the caller's tolerances."""

    def __init__(
        self, f: Callable[..., Any], args: PyTree, atol: Tolerance, rtol: Tolerance, err_msg: str
    ) -> None:
        self._f, self._err_msg = f, err_msg
        self.x, spare = _separate(tuple(args)), _separate(tuple(args))
        self._outputs = f(*spare)
        self._donates = any(
            isinstance(one, jax.Array) and one.is_deleted() for one in jax.tree.leaves(spare)
        )
        dtypes = {one.dtype for one in _floats((self.x, self._outputs))}
        coarsest = max(dtypes, key=lambda dtype: jnp.finfo(dtype).eps, default=np.dtype(float))
        self._epsilon = float(jnp.finfo(coarsest).eps)
        self._atol, self._rtol = _for_dtype(atol, coarsest), _for_dtype(rtol, coarsest)

    def lend(self) -> PyTree:
        return _separate(self.x) if self._donates else self.x

    def is_at_x(self, x: PyTree) -> bool:
        """The engine also asks for the claim nearby, and in a wider type."""
        return all(
            not isinstance(a, jax.core.Tracer)
            and a.dtype == b.dtype
            and np.array_equal(a, b, equal_nan=True)
            for a, b in zip(_floats(x), _floats(self.x), strict=True)
        )

    def compare_primal(self, outputs: PyTree) -> None:
        """A derivative rule returns the outputs too, and they must be those of f."""
        slack = self._epsilon**0.5

        def compare(claimed: PyTree, true: PyTree) -> None:
            claimed, true = np.asarray(claimed), np.asarray(true)
            if claimed.shape == true.shape and np.array_equal(claimed, true):
                return
            assert claimed.shape == true.shape, f"{self._err_msg} primal has another shape than f's"
            claimed, true = (one.astype(np.result_type(one, float)) for one in (claimed, true))
            scale = np.abs(true[np.isfinite(true)]).max(initial=1)
            rtol, atol = self._rtol or slack, self._atol or slack * scale
            np.testing.assert_allclose(claimed, true, rtol, atol, err_msg=f"{self._err_msg} primal")

        jax.tree.map(compare, outputs, self._outputs)

    def compare(self, what: str, original: Callable[[], None], **claim: Callable[..., Any]) -> None:
        if not all(any(one.size for one in _floats(tree)) for tree in (self.x, self._outputs)):
            return
        claims: dict[str, Any] = {form: Derived(given) for form, given in claim.items()}
        report = check(self._leaves, self.x, rtol=engine_rtol(self._rtol, self._epsilon), **claims)
        given = self._atol is not None or self._rtol is not None
        tolerance = (self._atol or 0, self._rtol or 0) if given else None
        if not is_accepted(report, tolerance, partial(_passes, original)):
            raise _mismatch(report, f"{self._err_msg} {what}".strip())

    def _leaves(self, x: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        return tuple(map(as_float_array, jax.tree.leaves(self._f(*x))))


def _mismatch(report: Report, subject: str) -> GradientError:
    error = _Mismatch(report)
    error.subject = subject
    return error


def _passes(original: Callable[[], None]) -> bool:
    try:
        original()
    except AssertionError:
        return False
    return True


def _for_dtype(tolerance: Tolerance, dtype: DType) -> float | None:
    if not isinstance(tolerance, Mapping):
        return tolerance
    return {np.dtype(key): value for key, value in tolerance.items()}.get(dtype)


def _floats(tree: PyTree) -> list[jax.Array]:
    return [one for one in map(as_float_array, jax.tree.leaves(tree)) if one is not None]


def _separate(args: tuple[PyTree, ...]) -> PyTree:
    """Copies that f may donate, with floats as JAX arrays. One given twice is two variables."""

    def convert(leaf: PyTree) -> PyTree:
        array = leaf if isinstance(leaf, jax.Array) else as_float_array(leaf)
        return leaf if array is None else array.copy() if array is leaf else array

    return jax.tree.map(convert, args)


def _as_tangents(primals: PyTree, values: PyTree) -> PyTree:
    """`values` in the types that JAX wants for the tangents or cotangents of `primals`."""

    def convert(primal: PyTree, value: PyTree) -> PyTree:
        array = as_float_array(primal)
        if array is None:
            return np.zeros(np.shape(primal), jax.dtypes.float0)
        return (
            value
            if getattr(value, "dtype", array.dtype) == array.dtype
            else value.astype(array.dtype)
        )

    return jax.tree.map(convert, primals, values)
