"""Turns a seed or a NumPy generator into the 64-bit seed that the core takes."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

Seed: TypeAlias = "int | np.integer | np.random.Generator | None"


def to_seed(source: Seed, name: str) -> int:
    """An integer stands for itself, a generator is advanced, and None is fresh entropy."""
    if isinstance(source, int | np.integer):
        if not 0 <= int(source) < 2**64:
            raise ValueError(f"{name} is {source}; a seed must lie in [0, 2**64)")
        return int(source)
    if source is None or isinstance(source, np.random.Generator):
        return int(np.random.default_rng(source).integers(2**64, dtype=np.uint64))
    raise TypeError(
        f"{name} has type {type(source).__name__}; it must be an integer or a NumPy Generator"
    )
