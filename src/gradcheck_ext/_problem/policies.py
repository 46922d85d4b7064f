"""Which entries are examined, and how."""

import sys
from dataclasses import KW_ONLY, dataclass

from .._core import Choice, OneByOne, Options
from .arguments import real_number, whole_number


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
    policy: Policy | None = None,
    *,
    rtol: float | None = None,
    resolution: float | None = None,
    seed: int = 0,
    max_evals: int | None,
    max_memory: int | None,
    workers: int,
) -> Options:
    options = Options()
    if policy is not None and not isinstance(policy, Sweep):
        options.policy = _one_by_one(policy)
    if rtol is not None:
        options.rtol = real_number("rtol", rtol)
    if resolution is not None:
        options.resolution = real_number("resolution", resolution)
    if max_evals is not None:
        options.max_evals = min(max_evals, sys.maxsize)
    options.seed = whole_number("seed", seed) % 2**64
    options.max_memory, options.workers = max_memory, workers
    return options


def _one_by_one(policy: object) -> OneByOne:
    if isinstance(policy, Sample | Largest):
        choice = Choice.SAMPLE if isinstance(policy, Sample) else Choice.LARGEST
        count = whole_number("the policy's n", policy.n)
    elif isinstance(policy, Exhaustive):
        choice, count = Choice.ALL, 0
    else:
        raise TypeError(f"policy is {policy!r}; use Sweep(), Sample(n), Largest(n) or Exhaustive()")
    step = None if policy.step is None else real_number("the policy's step", policy.step)
    return OneByOne(choice, count, step, real_number("the policy's atol", policy.atol))
