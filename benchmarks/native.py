"""Times gx.numerical_gradient beside scipy.optimize.approx_fprime, for each evaluation of f.

Needs SciPy and numba. A figure is the best of several rounds, in which the rivals take turns.
"""

import argparse
import math
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from scipy.optimize import approx_fprime

import gradcheck_ext as gx

SIGNATURE = types.double(types.CPointer(types.double), types.int64, types.voidptr)


def nearly_free(x: Any) -> Any:
    return x[0]


@numba.cfunc(SIGNATURE)
def nearly_free_native(x: Any, n: int, data: Any) -> Any:
    return x[0]


@numba.cfunc(SIGNATURE)
def costly_native(x: Any, n: int, data: Any) -> Any:
    total = 0.0
    for k in range(1, 101):
        for i in range(n):
            total += math.sin(x[i] + k) / k
    return total


def count_calls(job: Callable[[Callable[[Any], Any]], object]) -> int:
    calls = []
    job(lambda x: calls.append(None) or nearly_free(x))
    return len(calls)


def best_seconds(jobs: list[Callable[[], object]], rounds: int) -> list[float]:
    times = [[timeit.timeit(job, number=1) for job in jobs] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def time_overhead(x: Any, rounds: int) -> None:
    scipy, ours = partial(approx_fprime, x), partial(gx.numerical_gradient, x=x)
    native = gx.native(nearly_free_native)
    jobs = {
        "approx_fprime": (scipy, nearly_free, ""),
        "gx, Python f": (ours, nearly_free, "20x"),
        "gx, native f": (ours, native, "200x"),
    }
    seconds = best_seconds([partial(job, f) for job, f, _ in jobs.values()], rounds)
    each = [
        time / count_calls(job) for time, (job, _, _) in zip(seconds, jobs.values(), strict=True)
    ]
    print(f"\nA nearly free f of {x.size:,} entries")
    print(f"{'':28}{'ns a call':>10}{'speed-up':>10}{'target':>8}")
    for (name, (_, _, target)), time in zip(jobs.items(), each, strict=True):
        print(f"{name:28}{time * 1e9:10.0f}{each[0] / time:9.0f}x{target:>8}")


def time_workers(rng: np.random.Generator, rounds: int) -> None:
    f, small, large = gx.native(costly_native), rng.normal(size=200), rng.normal(size=20_000)
    k = np.arange(1, 101)[:, None]

    def check(x: Any, **options: Any) -> Callable[..., object]:
        return partial(gx.assert_gradient, f, x, np.sum(np.cos(x + k) / k, axis=0), **options)

    jobs = {
        "numerical_gradient": (partial(gx.numerical_gradient, f, small), "1.7x"),
        "check, Exhaustive": (check(small, policy=gx.Exhaustive()), "1.7x"),
        # The first of its few evaluations, at x, has none to run beside.
        "check, Sweep": (check(large), ""),
    }
    print("\nA costly native f, on two workers")
    print(f"{'':28}{'ms':>10}{'speed-up':>10}{'target':>8}")
    for name, (job, target) in jobs.items():
        one, two = best_seconds([partial(job, workers=count) for count in (1, 2)], rounds)
        print(f"{name:28}{two * 1e3:10.0f}{one / two:9.2f}x{target:>8}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    for size in options.sizes:
        time_overhead(rng.normal(size=size), options.rounds)
    time_workers(rng, options.rounds)


if __name__ == "__main__":
    main()
