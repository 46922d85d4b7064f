"""A list of gradient checks, where one that fails does not stop the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product
from textwrap import indent
from typing import Any

import numpy as np

from .._entry import assert_gradient, check
from .._problem import PyTree
from .._report import Report
from ..ops._seeds import Seed, to_seed
from ._domains import Domain, random_in

_WHOLE_LINE = (-math.inf, math.inf)
_SHAPES: dict[str, tuple[int, ...]] = {"scalar": (), "vector": (8,)}

Derivative = Callable[..., Any] | None


@dataclass(frozen=True, eq=False)
class Case:
    """The arguments of one `check`. Calling it raises `GradientError` unless it passes."""

    name: str
    f: Callable[..., Any]
    x: PyTree
    options: Mapping[str, Any]

    @property
    def __name__(self) -> str:  # pytest names a parameter by this
        return self.name

    def __repr__(self) -> str:
        return self.name

    def __call__(self) -> Report:
        __tracebackhide__ = True
        return assert_gradient(self.f, self.x, **self.options)

    def check(self) -> Report:
        return check(self.f, self.x, **self.options)


@dataclass(frozen=True)
class Result:
    """A case's report, or else the exception that it raised. True for a pass alone."""

    name: str
    report: Report | None = None
    error: Exception | None = None

    def __bool__(self) -> bool:
        return bool(self.report)

    def __repr__(self) -> str:
        return f"{self.name}: {self.report if self.error is None else f'ERROR: {self.error!r}'}"


class Results(tuple[Result, ...]):
    """One result for each case, in order. True if all passed; printed, it shows the others."""

    @property
    def failures(self) -> list[Result]:
        """Those that failed, were inconclusive or raised."""
        return [result for result in self if not result]

    def __bool__(self) -> bool:
        return all(self)

    def __repr__(self) -> str:
        headline = f"{len(self) - len(self.failures)} of {len(self)} cases passed."
        return "\n".join([headline, *(indent(repr(result), "  ") for result in self.failures)])


class Suite:
    """Cases to `run`, or to hand to `pytest.mark.parametrize`.

    `rng` draws the points of `add_unary` and `add_binary`. `options` are keywords of `check`, for
    every case that does not give its own.
    """

    def __init__(self, rng: Seed = 0, **options: Any) -> None:
        self._rng = np.random.default_rng(to_seed(rng, "rng"))
        self._options = options
        self._cases: list[Case] = []

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases)

    def __len__(self) -> int:
        return len(self._cases)

    def __contains__(self, case: object) -> bool:
        return case in self._cases

    def add(
        self,
        f: Callable[..., Any],
        x: PyTree,
        grad: PyTree = None,
        *,
        name: str | None = None,
        **options: Any,
    ) -> None:
        """Adds `check(f, x, grad, **options)`."""
        options = {**self._options, **options, "grad": grad}
        self._cases.append(Case(name or _name_of(f), f, x, options))

    def add_unary(
        self,
        f: Callable[[Any], Any],
        derivative: Callable[[Any], Any],
        domain: Domain = _WHOLE_LINE,
        *,
        name: str | None = None,
        **options: Any,
    ) -> None:
        """Adds an elementwise `f` at a scalar and at a vector in `domain`; see `random_in`."""
        self._add_elementwise(f, [derivative], [domain], name, options)

    def add_binary(
        self,
        f: Callable[[Any, Any], Any],
        derivatives: Sequence[Derivative],
        first: Domain = _WHOLE_LINE,
        second: Domain = _WHOLE_LINE,
        *,
        name: str | None = None,
        **options: Any,
    ) -> None:
        """Adds an elementwise `f(a, b)` at the four pairings of a scalar and a vector.

        `derivatives` are two functions of (a, b): the derivatives by a and by b. An argument whose
        derivative is None is held fixed.
        """
        if callable(derivatives) or len(derivatives) != 2:
            raise TypeError("derivatives must be a pair of functions: by a, and by b")
        self._add_elementwise(f, derivatives, [first, second], name, options)

    def _add_elementwise(
        self,
        f: Callable[..., Any],
        derivatives: Sequence[Derivative],
        domains: Sequence[Domain],
        name: str | None,
        options: Mapping[str, Any],
    ) -> None:
        name = name or _name_of(f)
        wrt = [number for number, derivative in enumerate(derivatives) if derivative is not None]
        if not wrt:
            raise ValueError(f"{name} has no derivative, so there is nothing to differentiate")
        for number in wrt:
            if not callable(derivatives[number]):
                raise TypeError(
                    f"a derivative of {name} is {derivatives[number]!r}; give a function"
                )
            if isinstance(domains[number], range):
                raise ValueError(
                    f"{name} has a derivative by an argument in {domains[number]}, which holds "
                    "integers; give an interval, or None for that derivative"
                )
        claim: dict[str, Any] = {"vjp": partial(_chain_rule, derivatives), "wrt": wrt, **options}
        for kinds in product(_SHAPES, repeat=len(domains)):
            x = tuple(
                random_in(domain, _SHAPES[kind], rng=self._rng)
                for domain, kind in zip(domains, kinds, strict=True)
            )
            self.add(partial(_spread, f), x, name=f"{name}({', '.join(kinds)})", **claim)

    def run(self, executor: Executor | None = None) -> Results:
        """Checks every case, here or on any `concurrent.futures.Executor`."""
        if not self._cases:
            raise ValueError("the suite is empty; add a case")
        if executor is None:
            return Results(_result(case, case.check) for case in self)
        futures = []
        try:
            for case in self:
                futures.append(executor.submit(Case.check, case))
            return Results(map(_result, self, (future.result for future in futures)))
        except BaseException:
            for future in futures:
                future.cancel()
            raise


def _name_of(f: Callable[..., Any]) -> str:
    return str(getattr(f, "__name__", f))


def _result(case: Case, report: Callable[[], Report]) -> Result:
    try:
        return Result(case.name, report())
    except Exception as error:
        return Result(case.name, error=error)


# These two are not closures, so that a case can be sent to another process.


def _spread(f: Callable[..., Any], x: tuple[Any, ...]) -> Any:
    return f(*x)


def _chain_rule(
    derivatives: Sequence[Derivative], x: tuple[Any, ...], u: PyTree
) -> tuple[Any, ...]:
    terms = [None if derivative is None else u * derivative(*x) for derivative in derivatives]
    # A scalar was broadcast, and so takes part in every output.
    return tuple(
        term if term is None or np.ndim(argument) else np.sum(term)
        for term, argument in zip(terms, x, strict=True)
    )
