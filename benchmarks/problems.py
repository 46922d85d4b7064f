"""The functions that everything.py checks, each with a hand-written derivative."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import gradcheck_ext as gx

WIDTH, BATCH, CLASSES = 64, 512, 8


@dataclass(frozen=True)
class Problem:
    f: Callable[[Any], Any]
    x: Any
    grad: Any = None
    vjp: Callable[[Any, Any], Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> list[np.ndarray]:
        return self.x if isinstance(self.x, list) else [self.x]


def normal(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    drawn_as = np.float64 if dtype == np.float64 else np.float32
    return np.random.default_rng(0).standard_normal(shape, drawn_as).astype(dtype, copy=False)


def spoiled(gradient: np.ndarray, wrong: bool) -> np.ndarray:
    """One entry is off by 1% in float64. In a narrower type, a tenth of them are doubled."""
    middle = gradient.size // 2
    if wrong and gradient.dtype == np.float64:
        gradient.flat[middle] += 0.01 * np.linalg.norm(gradient) / np.sqrt(gradient.size)
    elif wrong:
        gradient.flat[middle : middle + gradient.size // 10] *= 2
    return gradient


def lookup(size: int, dtype: Any, wrong: bool, sparse: bool = False) -> Problem:
    """An embedding table under a softmax classifier. Nothing hints at the rows that it reads."""
    rng = np.random.default_rng(1)
    table = normal((max(size // WIDTH, 1), WIDTH), dtype)
    batch = min(BATCH, len(table))
    ids, labels = rng.choice(len(table), batch, replace=False), rng.integers(CLASSES, size=batch)
    wide = np.result_type(dtype, np.float32)
    head = (rng.normal(size=(WIDTH, CLASSES)) / np.sqrt(WIDTH)).astype(wide)

    def forward(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden = np.tanh(table[ids].astype(wide, copy=False))
        logits = hidden @ head
        return hidden, logits - np.log(np.exp(logits).sum(1, keepdims=True))

    def losses(table: np.ndarray) -> np.ndarray:
        return -forward(table)[1][np.arange(batch), labels].astype(dtype, copy=False)

    hidden, log_p = forward(table)
    delta = np.exp(log_p) - np.eye(CLASSES)[labels]
    values = spoiled(((delta @ head.T) * (1 - hidden**2) / batch).astype(dtype), wrong)
    grad: Any = gx.RowSparse(ids, values)
    if not sparse:
        grad = np.zeros(table.shape, dtype)
        grad[ids] = values
    if dtype == np.float64:
        return Problem(lambda table: losses(table).mean(), table, grad)
    return Problem(losses, table, grad, options={"reduce": "mean"})


def sparse_lookup(size: int, dtype: Any, wrong: bool) -> Problem:
    return lookup(size, dtype, wrong, sparse=True)


def slope(x: np.ndarray) -> np.ndarray:
    y = np.tanh(x)
    return y + x * (1 - y * y)


def dense(size: int, dtype: Any, wrong: bool) -> Problem:
    """One number that depends on every entry, summed in float32 or wider."""
    x, wide = normal(size, dtype), np.result_type(dtype, np.float32)
    return Problem(lambda x: (np.tanh(x) * x).sum(dtype=wide), x, spoiled(slope(x), wrong))


def strided(size: int, dtype: Any, wrong: bool) -> Problem:
    """The dense loss, of every other column of a matrix."""
    x = normal((max(size // 100, 1), 200), dtype)[:, ::2]
    return replace(dense(1, dtype, False), x=x, grad=spoiled(slope(x), wrong))


def elementwise(size: int, dtype: Any, wrong: bool) -> Problem:
    x = normal(size, dtype)
    slopes = spoiled(slope(x), wrong)
    return Problem(lambda x: np.tanh(x) * x, x, vjp=lambda x, u: u * slopes)


def tree(size: int, dtype: Any, wrong: bool) -> Problem:
    """The dense loss, of leaves of ten entries each."""
    whole = dense(size, dtype, wrong)
    x, grad = ([leaf.copy() for leaf in one.reshape(-1, 10)] for one in (whole.x, whole.grad))
    return Problem(lambda leaves: whole.f(np.concatenate(leaves)), x, grad)
