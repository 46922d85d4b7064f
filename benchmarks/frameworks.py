"""gx.check against torch's fast_mode and JAX's check_grads, on right float64 gradients.

    python benchmarks/frameworks.py [torch] [jax] [--largest 10_000_000]

A ratio is the peer's time over ours, so above 1 we are faster. The drop-ins also make the
originals' side checks.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gradcheck_ext as gx

Contest = tuple[str, list[Callable[[], Any]]]  # a name; the peer, gx.check and the drop-in


def functions(xp: Any) -> dict[str, Callable[[Any], Any]]:
    return {
        "scalar loss": lambda x: (xp.tanh(x) * x).sum(),
        "elementwise": lambda x: xp.tanh(x) * x,
    }


def torch_contests(values: np.ndarray) -> Iterator[Contest]:
    import torch

    x = torch.from_numpy(values).requires_grad_()
    for name, f in functions(torch).items():
        peer = partial(torch.autograd.gradcheck, f, x, fast_mode=True)
        yield name, [peer, partial(gx.assert_gradient, f, x), partial(gx.torch.gradcheck, f, x)]


def jax_contests(values: np.ndarray) -> Iterator[Contest]:
    import jax
    import jax.test_util

    jax.config.update("jax_enable_x64", True)
    x = jax.numpy.asarray(values)
    for name, f in functions(jax.numpy).items():
        peer, drop_in = (
            partial(checker, f, (x,), order=1, modes=["rev"])
            for checker in (jax.test_util.check_grads, gx.jax.check_grads)
        )
        yield name, [peer, partial(gx.assert_gradient, f, x), drop_in]


def best_times(calls: list[Callable[[], Any]], seconds: float = 1) -> list[float]:
    """The calls take turns, so that a busy machine slows them alike."""
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) < 3 or sum(sum(each[1:]) for each in times) < seconds:
        for call, each in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            each.append(time.perf_counter() - start)
    return [min(each) for each in times]


def main() -> None:
    contests = {"torch": torch_contests, "jax": jax_contests}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("frameworks", nargs="*", default=list(contests))
    parser.add_argument("--largest", type=int, default=1_000_000, help="number of entries")
    options = parser.parse_args()
    print(f"{'':18}{'entries':>11}{'peer ms':>11}{'gx.check':>11}{'ratio':>7}{'drop-in ratio':>15}")
    for framework in options.frameworks:
        for size in (10, 1_000, 10_000, 100_000, 1_000_000, 10_000_000):
            if size > options.largest:
                break
            for name, calls in contests[framework](np.random.default_rng(0).normal(size=size)):
                peer, ours, drop_in = best_times(calls)
                print(
                    f"{framework:6}{name:12}{size:11,}{peer * 1e3:11.3f}{ours * 1e3:11.3f}"
                    f"{peer / ours:7.2f}{peer / drop_in:15.2f}"
                )


if __name__ == "__main__":
    main()
