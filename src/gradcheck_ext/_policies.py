"""Which entries are examined, and how."""

import operator
import sys
from dataclasses import KW_ONLY, dataclass

from . import _core


@dataclass(frozen=True)
class Sweep:
    """Every entry, in groups: a handful of evaluations whatever the size. The default."""


@dataclass(frozen=True)
class _OneByOne:
    _: KW_ONLY
    step: float | None = None
    atol: float = 0.0


@dataclass(frozen=True)
class Sample(_OneByOne):
    """`n` entries drawn at random, each measured alone.

    `step` fixes the step, which never crosses zero. Differences up to `atol` are allowed.
    """

    n: int


@dataclass(frozen=True)
class Largest(_OneByOne):
    """The `n` entries with the largest claims, each measured alone. See `Sample`."""

    n: int


@dataclass(frozen=True)
class Exhaustive(_OneByOne):
    """Every entry, each measured alone. See `Sample`."""


Policy = Sweep | Sample | Largest | Exhaustive


def engine_options(
    policy: Policy | None,
    rtol: float | None,
    seed: int,
    max_evals: int | None,
    max_memory: int | None,
    workers: int = 1,
) -> _core.Options:
    match policy:
        case None | Sweep():
            one_by_one = None
        case Sample() | Largest():
            choice = _core.SAMPLE if isinstance(policy, Sample) else _core.LARGEST
            one_by_one = (choice, whole_number("the policy's n", policy.n), *_settings(policy))
        case Exhaustive():
            one_by_one = (_core.ALL, 0, *_settings(policy))
        case _:
            raise TypeError(
                f"policy is {policy!r}; use Sweep(), Sample(n), Largest(n) or Exhaustive()"
            )
    seed = whole_number("seed", seed) % 2**64
    rtol = None if rtol is None else _real_number("rtol", rtol)
    max_evals = None if max_evals is None else min(max_evals, sys.maxsize)
    return _core.Options(one_by_one, rtol, seed, max_evals, max_memory, workers)


def _settings(policy: _OneByOne) -> tuple[float | None, float]:
    step = None if policy.step is None else _real_number("the policy's step", policy.step)
    return step, _real_number("the policy's atol", policy.atol)


def _real_number(argument: str, value: object) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{argument} is {value!r}; it must be a number")
    return float(value)


def whole_number(argument: str, value: object) -> int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not hasattr(value, "__index__"):
        raise TypeError(f"{argument} is {value!r}; it must be a whole number")
    return operator.index(value)
