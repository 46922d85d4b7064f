"""Calling f: its extra arguments, its examples, and the arrays that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from .._arrays import (
    Array,
    DeviceArray,
    DType,
    Indices,
    Values,
    cast,
    floats_of,
    framework_of,
    on_host,
    plain,
)
from .._core import Reduce, cuda
from .arguments import whole_number
from .examples import ExampleGuard
from .inputs import Inputs
from .native import Native
from .trees import PyTree, Tree, flatten

T = TypeVar("T")

_REDUCTIONS = {None: Reduce.NONE, "sum": Reduce.SUM, "mean": Reduce.MEAN}


class Stateful(ABC):
    """An f with state of its own, such as a module, which the claim too may change."""

    @abstractmethod
    def around_claim(self, claim: Callable[[], list[T]]) -> list[T]:
        """Runs the first backward pass, which gives a gradient or None for each variable."""

    @abstractmethod
    def restrict(self, rows_read: Mapping[int, Indices]) -> None:
        """Of these variables, it is to look at no other rows."""

    @abstractmethod
    def changed(self, change: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Self:
        """The same state, with `change` applied to the user's function inside it."""


@dataclass(frozen=True)
class Call:
    """f, and all that it is called with except x."""

    f: Callable[..., Any]
    args: tuple[object, ...] = ()
    kwargs: Mapping[str, object] = field(default_factory=dict)
    examples: list[object] | None = None
    reduce: str | None = None
    returns_gradient: bool = False

    @classmethod
    def of(
        cls,
        f: Callable[..., Any],
        args: object = (),
        kwargs: Mapping[str, object] | None = None,
        examples: Iterable[object] | None = None,
        reduce: str | None = None,
        returns_gradient: bool = False,
    ) -> Self:
        """From the user's arguments."""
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
        listed = None if examples is None else list(examples)
        if listed == []:
            raise ValueError("examples is empty; give at least one, or leave it out")
        extra = tuple(args) if isinstance(args, tuple | list) else (args,)
        reduce = reduce or ("mean" if listed else None)
        return cls(f, extra, dict(kwargs or {}), listed, reduce, returns_gradient)

    def apply(self, function: Callable[..., T], *first: object) -> T:
        return function(*first, *self.args, **self.kwargs)


class Function:
    """`evaluate` calls f at the engine's current point, and `flatten` reads what it returned."""

    def __init__(self, call: Call, inputs: Inputs) -> None:
        self.call, self.inputs = call, inputs
        self.examples, self.reduction = call.examples, _REDUCTIONS[call.reduce]
        self.calls_per_evaluation = len(call.examples or [None])
        self.guard = ExampleGuard(inputs)
        self.gradients: list[PyTree] = []  # that f returned in its last evaluation
        self._outputs: tuple[Tree, list[DType | None]] | None = None

        self.native_loss = call.f.loss if isinstance(call.f, Native) else None
        if isinstance(call.f, Native):
            extras = {"args": call.args, "kwargs": call.kwargs, "examples": call.examples}
            call.f.refuse_misuse(inputs, {**extras, "grad=True": call.returns_gradient})
            self.flatten(
                call.f.dtype.type(0)
            )  # Python never sees its output, but vjp needs the type

        self.evaluate: Callable[[], PyTree] = self._evaluate
        if inputs.is_one_array and not call.examples and not call.returns_gradient:
            self.evaluate = partial(call.f, inputs.current(), *call.args, **call.kwargs)

    def apply(self, function: Callable[..., T], *extra: object) -> T:
        """Calls f or a claim at the current point."""
        return self.call.apply(function, self.inputs.current(), *extra)

    def record(self, x: Callable[[], PyTree]) -> list[PyTree]:
        """What f returns to an autodiff system: once, or for each example with an x of its own."""
        call = self.call
        if not call.examples:
            return [call.apply(call.f, x())]

        def result(example: object) -> PyTree:
            self.inputs.constants.refresh()
            return call.apply(call.f, x(), example)

        return self.guard.map(result, call.examples, recorded=True)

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
        if count > 4096:  # the engine refuses too few
            raise ValueError(f"workers is {workers}; it must be at most 4096")
        if count > 1 and self.native_loss is None:
            raise TypeError(
                "workers runs a native f on several threads, but f is a Python function; wrap a "
                "compiled loss in gx.native, or leave workers out"
            )
        return count

    def of(self, other: Callable[..., Any]) -> "Function":
        """Another function of the same x and extra arguments."""
        call = replace(self.call, f=other, examples=None, reduce=None, returns_gradient=False)
        return Function(call, self.inputs)

    def returned_gradient(self) -> "Function":
        """The second half of the (value, gradient) that f returns."""
        return self.of(lambda *args, **kwargs: self.call.f(*args, **kwargs)[1])

    def unreduced(self) -> "Function":
        """The same calls, for a claim that takes an upstream gradient."""
        other = copy(self)
        other.reduction = Reduce.NONE
        return other

    def _evaluate(self) -> PyTree:
        if not self.examples:
            value, gradient = self._split(self.apply(self.call.f))
            self.gradients = [gradient]
            return value
        pairs = self.guard.map(self._evaluate_example, self.examples, recorded=False)
        self.gradients = [gradient for _, gradient in pairs]
        return np.concatenate([loss for loss, _ in pairs])

    def _evaluate_example(self, example: object) -> tuple[Array, PyTree]:
        value, gradient = self._split(self.apply(self.call.f, example))
        return one_loss(value), None if gradient is None else _kept(gradient)

    def _split(self, result: PyTree) -> tuple[PyTree, PyTree]:
        if not self.call.returns_gradient:
            return result, None
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"grad=True, but f returned a {type(result).__name__}; return (value, gradient)"
            )
        return result[0], result[1]

    def flatten(self, result: PyTree) -> list[Values]:
        tree = flatten(result, "the output of f")
        views = [_floats(leaf, alone=tree.spec is None) for leaf in tree.leaves]
        if self._outputs is None:
            self._outputs = (tree, [None if view is None else view.dtype for view in views])
        floats = [view for view in views if view is not None]
        return [view if isinstance(view, DeviceArray) else plain(view) for view in floats]

    def upstream(
        self, weights: Sequence[Array | cuda.Weights], conjugate: bool, scatter: bool
    ) -> PyTree:
        """The engine's weights in the structure and the types of the output of f."""
        assert self._outputs is not None
        tree, dtypes = self._outputs
        remaining = iter(weights)
        return tree.rebuild(
            None
            if dtype is None
            else upstream_for(leaf, next(remaining), dtype, conjugate, scatter)
            for leaf, dtype in zip(tree.leaves, dtypes, strict=True)
        )


def upstream_for(
    output: Any, weights: Array | cuda.Weights, dtype: DType, conjugate: bool, scatter: bool
) -> object:
    """The engine's weights for one output, as the same kind of thing as that output."""
    framework = framework_of(output)
    if isinstance(weights, cuda.Weights):
        zeros = framework.zeros_like(output, (*output.shape, 2) if scatter else tuple(output.shape))
        array = framework.on_device(zeros[..., 0] if scatter else zeros)
        assert array is not None
        return array.fill(weights, conjugate=not conjugate).native
    if dtype.kind == "c":
        weights = weights.view(np.complex128)[..., 0]
        weights = weights if conjugate else weights.conj()
    values = framework.empty(weights.shape, dtype, scatter)
    values[...] = cast(weights, dtype) if dtype.kind == "V" else weights
    return framework.like(values.reshape(getattr(output, "shape", values.shape)), output)


def _kept(gradient: PyTree) -> PyTree:
    """A copy, since the next example may refill the same buffer."""
    tree = flatten(gradient, "grad")
    # A tensor that is part of a graph cannot be copied.
    leaves = [leaf.detach() if hasattr(leaf, "detach") else leaf for leaf in tree.leaves]
    return tree.rebuild(deepcopy(leaves))


def one_loss(result: object) -> Array:
    """What f returned for an example, as a vector of one entry."""
    loss = _floats(result)
    if loss is None or loss.size != 1:
        got = "no float" if loss is None else f"shape {loss.shape}"
        raise ValueError(f"f returned {got} for an example; with examples=, return one loss")
    return on_host(loss).flatten()  # a copy, since f may reuse its buffer


def _floats(value: object, alone: bool = True) -> Values | None:
    # A loss such as max(0, margin) is a Python int wherever it is zero.
    return floats_of(float(value) if alone and type(value) is int else value)
