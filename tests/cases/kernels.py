"""Fused kernels at a real width (32 x 4096) that refuse float64, with faults of 1.5 to 3 percent.

Each computes in float32 and rounds its result to the input's precision, as GPU kernels do.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from .case import DTYPES, Case

ROWS, WIDTH, SMOOTHING = 32, 4096, 0.02


def wide(a: np.ndarray) -> np.ndarray:
    if a.dtype == np.float64:
        raise TypeError("this kernel has no float64 version")
    return a.astype(np.float32)


def inverse_rms(x: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)


def rms_norm(x: np.ndarray) -> np.ndarray:
    return (wide(x) * inverse_rms(wide(x))).astype(x.dtype)


def rms_norm_vjp(x: np.ndarray, u: np.ndarray, fault: str | None = None) -> np.ndarray:
    r, u = inverse_rms(wide(x)), wide(u)
    y = wide(x) * r
    g = r * (u if fault == "term-dropped" else u - y * (u * y).mean(1, keepdims=True))
    if fault == "last-block-dropped":
        g[-1, -64:] = 0
    return g.astype(x.dtype)


def log_softmax(x: np.ndarray) -> np.ndarray:
    z = x - x.max(1, keepdims=True)
    return z - np.log(np.exp(z).sum(1, keepdims=True))


def targets(labels: np.ndarray, smoothing: float) -> np.ndarray:
    t = np.full((ROWS, WIDTH), smoothing / WIDTH, np.float32)
    t[np.arange(ROWS), labels] += 1 - smoothing
    return t


def cross_entropy(labels: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (
        -(targets(labels, SMOOTHING) * log_softmax(wide(x))).sum(1)[1:].mean()
    )  # row 0 is padding


def cross_entropy_vjp(
    labels: np.ndarray, x: np.ndarray, u: np.ndarray, fault: str | None = None
) -> np.ndarray:
    g = np.exp(log_softmax(wide(x))) - targets(
        labels, 0 if fault == "smoothing-forgotten" else SMOOTHING
    )
    g[0] = 0
    return (wide(np.asarray(u)) * g / (ROWS if fault == "padding-counted" else ROWS - 1)).astype(
        x.dtype
    )


def cases(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, WIDTH, ROWS)
    kernels = {
        "rms-norm": (rms_norm, rms_norm_vjp, ("term-dropped", "last-block-dropped")),
        "cross-entropy": (
            partial(cross_entropy, labels),
            partial(cross_entropy_vjp, labels),
            ("smoothing-forgotten", "padding-counted"),
        ),
    }
    for precision in ("float32", "float16", "bfloat16"):
        x = rng.standard_normal((ROWS, WIDTH)).astype(DTYPES[precision])
        for name, (f, vjp, faults) in kernels.items():
            for fault in (None, *faults):
                label = f"{name}-{precision}/{fault or 'right'}"
                yield Case(label, f, x, partial(vjp, fault=fault), vjp, wrong=fault is not None)
