"""The checker's own cost on inputs of very many small arrays.

python benchmarks/leaves.py
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gradcheck_ext as gx

REPEATS = 15


def measure(
    f: Callable[..., Any], x: Any, grad: Callable[..., Any], **options: Any
) -> tuple[float, float]:
    """The seconds of the quickest check, and those of them that were spent in f and the claim."""
    spent: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(x: Any) -> Any:
            start = time.perf_counter()
            result = function(x)
            spent.append(time.perf_counter() - start)
            return result

        return call

    def run() -> tuple[float, float]:
        spent.clear()
        start = time.perf_counter()
        report = gx.check(timed(f), x, timed(grad), **options)
        seconds = time.perf_counter() - start
        assert report, report
        return seconds, sum(spent)

    return min(run() for _ in range(REPEATS))


def main() -> None:
    rng = np.random.default_rng(0)
    for size in (3, 8):
        x = {f"w{k}": rng.normal(size=size) for k in range(10_000)}
        for inplace in (False, True):
            total, inside = measure(
                lambda x: np.sin(np.concatenate(list(x.values()))).sum(),
                x,
                lambda x: {key: np.cos(one) for key, one in x.items()},
                inplace=inplace,
            )
            print(
                f"10,000 leaves of {size} entries, inplace={inplace}: {total * 1e3:.0f} ms, "
                f"{total / inside:.1f} times the time in f and the claim"
            )
    for count in (750, 1500, 3000):
        table = rng.normal(size=(20, count))
        total, _ = measure(
            lambda _, table=table: np.sin(table).sum(),
            list(table.T),
            lambda _, table=table: list(np.cos(table).T),
            inplace=True,
        )
        print(f"{count:,} columns in place: {total * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
