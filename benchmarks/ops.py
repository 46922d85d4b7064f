"""Times gradcheck_ext.ops beside NumPy, PyTorch and numexpr.

Every library allocates its result and uses its own default number of threads. A figure is the best
of several rounds, in which the libraries take turns.
"""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial

import numexpr
import numpy as np
import torch

from gradcheck_ext import _core, ops

# The plain way to write each kernel in NumPy, in PyTorch and in numexpr.
KERNELS = {
    "tanh": ("np.tanh(a)", "torch.tanh(a)", "tanh(a)"),
    "dtanh": ("(1 - a) * (1 + a)",) * 3,
    "sigmoid": ("1 / (1 + np.exp(-a))", "torch.sigmoid(a)", "1 / (1 + exp(-a))"),
    "dsigmoid": ("(1 - a) * a",) * 3,
    "relu": ("np.maximum(a, 0)", "torch.relu(a)", "where(a > 0, a, 0)"),
    "drelu": ("(a > 0).astype(a.dtype)", "(a > 0).to(a.dtype)", "where(a > 0, one, 0)"),
    "exp": ("np.exp(a)", "torch.exp(a)", "exp(a)"),
    "log": ("np.log(a)", "torch.log(a)", "log(a)"),
    "square": ("np.square(a)", "torch.square(a)", "a * a"),
    "sqrt": ("np.sqrt(a)", "torch.sqrt(a)", "sqrt(a)"),
    "clip": (
        "a.clip(-10, 10)",
        "torch.clamp(a, -10, 10)",
        "where(a > 10, 10, where(a < -10, -10, a))",
    ),
    "inv_sqrt": ("a / (np.sqrt(b) + 1e-4)", "a / (torch.sqrt(b) + 1e-4)", "a / (sqrt(b) + e4)"),
    "dropout": ("(a <= b) / (1 - a)", "(a <= b) / (1 - a)", "where(a > b, 0, 1 / (1 - a))"),
    "xe_ll": (
        "np.log(np.where(b > 0.5, a, 1 - a) + 1e-10)",
        "torch.log(torch.where(b > 0.5, a, 1 - a) + 1e-10)",
        "log(where(b > half, a, 1 - a) + e10)",
    ),
    "xe_dx": ("(b - a) / (a * (1 - a) + 1e-6)",) * 2 + ("(b - a) / (a * (1 - a) + e6)",),
}
OF_TWO_ARRAYS = {"inv_sqrt", "dropout", "xe_ll", "xe_dx"}
# numexpr would compute in float64 if these were literals.
CONSTANTS = {"one": 1, "half": 0.5, "e4": 1e-4, "e6": 1e-6, "e10": 1e-10}
RIVALS = "NumPy", "torch", "numexpr"


def best_seconds(timers: list[timeit.Timer], rounds: int) -> list[float]:
    """The time of one call, for each timer."""
    repeats = [max(1, int(0.005 / min(timer.repeat(2, 1)))) for timer in timers]
    best = [float("inf")] * len(timers)
    for _ in range(rounds):
        for i, (timer, count) in enumerate(zip(timers, repeats, strict=True)):
            best[i] = min(best[i], timer.timeit(count) / count)
            time.sleep(0.01)  # for thread pools to stop spinning
    return best


def timers_for(name: str, a: np.ndarray, b: np.ndarray) -> list[timeit.Timer]:
    """Ours, then one for each rival."""
    for_numpy, for_torch, for_numexpr = KERNELS[name]
    arrays = {"a": a, "b": b, **{key: a.dtype.type(value) for key, value in CONSTANTS.items()}}
    tensors = {"a": torch.from_numpy(a), "b": torch.from_numpy(b)}
    ours = f"ops.{name}(a, b)" if name in OF_TWO_ARRAYS else f"ops.{name}(a)"
    return [
        timeit.Timer(ours, globals={"ops": ops, **arrays}),
        timeit.Timer(for_numpy, globals={"np": np, **arrays}),
        timeit.Timer(for_torch, globals={"torch": torch, **tensors}),
        timeit.Timer(partial(numexpr.evaluate, for_numexpr, arrays)),
    ]


def time_kernels(size: int, dtype: str, rounds: int) -> None:
    a, b = np.random.default_rng(0).uniform(0.01, 0.99, (2, size)).astype(dtype)
    print(f"\n{dtype}, {size:,} entries: our time, and how many times as long the others take")
    print(f"{'':16}{'microseconds':>12}" + "".join(f"{rival:>9}" for rival in RIVALS))
    ratios = []
    for name in KERNELS:
        ours, *others = best_seconds(timers_for(name, a, b), rounds)
        ratios.append([other / ours for other in others])
        print(f"{name:16}{ours * 1e6:12.2f}" + "".join(f"{ratio:9.2f}" for ratio in ratios[-1]))
    for label, summary in ("geometric mean", statistics.geometric_mean), ("worst", min):
        print(f"{label:28}" + "".join(f"{summary(c):9.2f}" for c in zip(*ratios, strict=True)))


def time_passes(size: int, dtype: str, rounds: int) -> None:
    w, other = np.ones((2, size // 64, 64), dtype)
    # With each call, how many times it moves the array's bytes to or from memory.
    passes: dict[str, tuple[Callable[[], object], int]] = {
        "np.copyto": (partial(np.copyto, other, w), 2),
        "assign": (partial(ops.assign, other, w), 2),
        "squarenorm": (partial(ops.squarenorm, w), 1),
        "norm2one": (partial(ops.norm2one, w), 2),
        "random": (partial(ops.random, w), 1),
    }
    seconds = best_seconds([timeit.Timer(call) for call, _ in passes.values()], rounds)
    rates = [moves * w.nbytes / s for (_, moves), s in zip(passes.values(), seconds, strict=True)]
    print(f"\n{dtype}, shape {w.shape}: bytes read and written")
    print(f"{'':16}{'GB/s':>12}{'of np.copyto':>14}{'of assign':>14}")
    for name, rate in zip(passes, rates, strict=True):
        print(f"{name:16}{rate / 1e9:12.1f}{rate / rates[0]:14.0%}{rate / rates[1]:14.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 30_000, 10**6, 5 * 10**7])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{_core.instruction_set()}, {_core.num_threads()} threads")
    for dtype in options.dtypes:
        for size in options.sizes:
            time_kernels(size, dtype, options.rounds)
        time_passes(max(options.sizes), dtype, options.rounds)


if __name__ == "__main__":
    main()
