"""Random points that keep away from the edges of a function's domain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array
from ..ops._operands import number, real_array
from ..ops._seeds import Seed, to_seed

Domain: TypeAlias = Sequence[float] | range


def random_in(
    domain: Domain, shape: int | Sequence[int] = (), margin: float = 0.01, rng: Seed = None
) -> Any:
    """Random values in `domain`, at least `margin` from its ends, and from 0 on the whole line.

    `domain` is an interval `(low, high)`, a union such as `(-inf, -1, 1, inf)`, or a `range` of
    integers. Each interval is as likely as any other. Values are uniform on a bounded one, and
    half-normal from the finite end of an unbounded one. The default shape gives a scalar.
    """
    generator = np.random.default_rng(to_seed(rng, "rng"))
    if isinstance(domain, range):
        if not domain:
            raise ValueError(f"domain is {domain}, which is empty")
        return (domain.start + domain.step * generator.integers(len(domain), size=shape))[()]

    intervals = _shrunk_intervals(domain, number(margin, "margin"))
    choices = generator.integers(len(intervals), size=shape)
    values = np.empty(choices.shape)
    for i, (low, high) in enumerate(intervals):
        chosen = choices == i
        values[chosen] = _draw(low, high, int(np.count_nonzero(chosen)), generator)
    return values[()]


def _shrunk_intervals(domain: Domain, margin: float) -> list[tuple[float, float]]:
    if not 0 <= margin < math.inf:
        raise ValueError(f"margin is {margin}; it must be finite and not negative")
    array = np.asarray(real_array(domain, "domain"))
    if array.size == 0:
        raise ValueError(f"domain is {domain}, which is empty")
    if array.ndim != 1 or array.size % 2:
        raise ValueError(f"domain is {domain}; it must list the two ends of each interval")
    ends = [float(end) for end in array]
    if ends == [-math.inf, math.inf]:
        ends = [-math.inf, 0, 0, math.inf]

    intervals = []
    for start, end in zip(ends[::2], ends[1::2], strict=True):
        low, high = _inside(start, margin), _inside(end, -margin)
        if not (start < end and low <= high):
            raise ValueError(f"domain's interval ({start}, {end}) is empty with margin {margin}")
        intervals.append((low, high))
    if any(before > after for before, after in pairwise(ends)):
        raise ValueError(f"domain is {domain}; its intervals must be in order and not overlap")
    return intervals


def _inside(end: float, offset: float) -> float:
    """`end + offset`, rounded away from `end`."""
    moved = end + offset
    if abs(moved - end) < abs(offset):
        return math.nextafter(moved, math.copysign(math.inf, offset))
    return moved


def _draw(low: float, high: float, count: int, generator: np.random.Generator) -> Array:
    if math.isinf(high):
        return low + np.abs(generator.standard_normal(count))
    if math.isinf(low):
        return high - np.abs(generator.standard_normal(count))
    share = generator.random(count)
    return np.clip(low * (1 - share) + high * share, low, high)  # high - low could overflow
