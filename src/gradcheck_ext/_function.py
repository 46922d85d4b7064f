"""Calling f: its extra arguments, its examples, and the arrays that it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, cast, plain, real_view
from ._examples import ExampleGuard
from ._frameworks import framework_of, resident
from ._gpu import upstream_like
from ._native import Native
from ._policies import whole_number
from ._trees import Tree, flatten
from ._variables import Inputs

_REDUCTIONS = {None: _core.NO_REDUCTION, "sum": _core.SUM, "mean": _core.MEAN}


class Function:
    """`evaluate` calls f at the engine's current point, and `flatten` reads what it returned."""

    def __init__(
        self,
        f: Callable[..., Any],
        inputs: Inputs,
        *,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        examples: Iterable[Any] | None,
        reduce: str | None,
        returns_gradient: bool = False,
    ) -> None:
        if not callable(f):
            raise TypeError(f"f is a {type(f).__name__}; it must be a function of x")
        if reduce not in (None, "sum", "mean"):
            raise ValueError(f"reduce is {reduce!r}; it must be 'mean', 'sum' or None")
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise TypeError(f"kwargs is a {type(kwargs).__name__}; it must be a dict")
        if examples is not None and not np.iterable(examples):
            raise TypeError(
                f"examples is a {type(examples).__name__}; give the examples themselves, as a list"
            )
        self.inputs = inputs
        self.examples = None if examples is None else list(examples)
        if self.examples == []:
            raise ValueError("examples is empty; give at least one, or leave it out")
        self.reduce = reduce or ("mean" if self.examples else None)
        self.reduction = _REDUCTIONS[self.reduce]
        self.calls_per_evaluation = len(self.examples or [None])
        self.gradients: list[Any] = []  # that f returned in its last evaluation
        self._f, self._returns_gradient = f, returns_gradient
        self._args = tuple(args) if isinstance(args, tuple | list) else (args,)
        self._kwargs = dict(kwargs or {})
        self._outputs: tuple[Tree, list[np.dtype[Any] | None]] | None = None

        self._guard = ExampleGuard(inputs.variables if self.examples else ())

        self.native_loss = f.loss if isinstance(f, Native) else None
        if isinstance(f, Native):
            extras = {"args": self._args, "kwargs": kwargs, "examples": self.examples}
            f.refuse_misuse(inputs, {**extras, "grad=True": returns_gradient})
            self.flatten(f.dtype.type(0))  # Python never sees its output, but vjp needs the type

        self.evaluate: Callable[[], Any] = self._evaluate
        if inputs.is_one_array and not self.examples and not returns_gradient:
            self.evaluate = partial(f, inputs.current(), *self._args, **self._kwargs)

    def call(self, function: Callable[..., Any], *extra: Any) -> Any:
        return function(self.inputs.current(), *extra, *self._args, **self._kwargs)

    def results(self, x: Any) -> list[Any]:
        """What f returns at `x`: once, or for each example."""
        if not self.examples:
            return [self._f(x, *self._args, **self._kwargs)]
        return [self._f(x, example, *self._args, **self._kwargs) for example in self.examples]

    def budget(self, max_evals: int | None, spent: int = 0) -> int | None:
        """How many evaluations the engine may ask for, given a limit on the calls of f."""
        if max_evals is None:
            return None
        calls = self.calls_per_evaluation
        if whole_number("max_evals", max_evals) < calls:
            raise ValueError(f"max_evals is {max_evals}, but f at x alone takes {calls}; raise it")
        return max(1, (int(max_evals) - spent) // calls)

    def threads(self, workers: int | None) -> int:
        """How many threads call f at once."""
        count = 1 if workers is None else whole_number("workers", workers)
        if not 1 <= count <= 4096:
            raise ValueError(f"workers is {workers}; it must be from 1 to 4096")
        if count > 1 and self.native_loss is None:
            raise TypeError(
                "workers runs a native f on several threads, but f is a Python function; wrap a "
                "compiled loss in gx.native, or leave workers out"
            )
        return count

    def arguments(self) -> dict[str, Any]:
        """Those that make the same function of other inputs."""
        extras = {"args": self._args, "kwargs": self._kwargs, "examples": self.examples}
        return {
            "f": self._f,
            "reduce": self.reduce,
            "returns_gradient": self._returns_gradient,
            **extras,
        }

    def of(self, other: Callable[..., Any]) -> "Function":
        """Another function of the same x and extra arguments."""
        extras: dict[str, Any] = {"args": self._args, "kwargs": self._kwargs}
        return Function(other, self.inputs, examples=None, reduce=None, **extras)

    def returned_gradient(self) -> "Function":
        """The second half of the (value, gradient) that f returns."""
        return self.of(lambda *args, **kwargs: self._f(*args, **kwargs)[1])

    def unreduced(self) -> "Function":
        """The same calls, for a claim that takes an upstream gradient."""
        other = copy(self)
        other.reduction = _core.NO_REDUCTION
        return other

    def _evaluate(self) -> Any:
        self.gradients = []
        if not self.examples:
            return self._value(self.call(self._f))
        examples = self._guard.each(self.examples)
        return np.concatenate([one_loss(self._value(self.call(self._f, one))) for one in examples])

    def _value(self, result: Any) -> Any:
        if not self._returns_gradient:
            return result
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"grad=True, but f returned a {type(result).__name__}; return (value, gradient)"
            )
        # The next example may refill the same buffer.
        self.gradients.append(_kept(result[1]) if self.examples else result[1])
        return result[0]

    def flatten(self, result: Any) -> list[Array]:
        tree = flatten(result, "the output of f")
        views = [_floats(leaf, alone=tree.spec is None) for leaf in tree.leaves]
        if self._outputs is None:
            self._outputs = (tree, [None if view is None else view.dtype for view in views])
        return [real_view(plain(view)) for view in views if view is not None]

    def upstream(self, weights: Sequence[Array], conjugate: bool, scatter: bool) -> Any:
        """The engine's weights in the structure and the types of the output of f."""
        assert self._outputs is not None
        tree, dtypes = self._outputs
        remaining = iter(weights)
        leaves: list[Any] = []
        for leaf, dtype in zip(tree.leaves, dtypes, strict=True):
            if dtype is None:
                leaves.append(None)
                continue
            leaves.append(upstream_for(leaf, next(remaining), dtype, conjugate, scatter))
        return tree.rebuild(leaves)


def upstream_for(
    output: Any, weights: Any, dtype: np.dtype[Any], conjugate: bool, scatter: bool
) -> Any:
    """The engine's weights for one output, as the same kind of thing as that output."""
    framework = framework_of(output)
    if not isinstance(weights, np.ndarray):  # they are on the output's GPU
        return upstream_like(framework, output, weights, conjugate, scatter)
    if dtype.kind == "c":
        weights = weights.view(np.complex128)[..., 0]
        weights = weights if conjugate else weights.conj()
    values = framework.empty(weights.shape, dtype, scatter)
    values[...] = cast(weights, dtype) if dtype.kind == "V" else weights
    return framework.like(values.reshape(getattr(output, "shape", values.shape)), output)


def _kept(gradient: Any) -> Any:
    tree = flatten(gradient, "grad")
    # A tensor that is part of a graph cannot be copied.
    leaves = [leaf.detach() if hasattr(leaf, "detach") else leaf for leaf in tree.leaves]
    return tree.rebuild(deepcopy(leaves))


def one_loss(result: Any) -> Array:
    """What f returned for an example, as a vector of one entry."""
    loss = _floats(result)
    if loss is None or loss.size != 1:
        got = "no float" if loss is None else f"shape {loss.shape}"
        raise ValueError(f"f returned {got} for an example; with examples=, return one loss")
    return loss.flatten()  # a copy, since f may reuse its buffer


def _floats(value: Any, alone: bool = True) -> Array | None:
    # A loss such as max(0, margin) is a Python int wherever it is zero.
    if alone and type(value) is int:
        value = float(value)
    return resident(value) or framework_of(value).view(value)
