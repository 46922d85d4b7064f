"""24 ordinary layers and losses in four precisions: each once right, and once per planted fault.

Cases take and return NumPy arrays. PyTorch does the arithmetic, in the case's own precision.
As in mixed-precision training, a half-precision case reduces its loss in float32.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F

from .case import DTYPES, Case, Vjp

# How far subtle faults are off: the whole gradient by a factor, one entry in units of its scale.
FACTOR = {"float64": 1.01, "float32": 1.02, "float16": 1.25, "bfloat16": 1.25}
ONE_ENTRY = {"float64": 0.01, "float32": 0.5, "float16": 4.0, "bfloat16": 4.0}
ROWS, COLS = 24, 32

Layer = tuple[Callable[[torch.Tensor], torch.Tensor], np.ndarray]


def to_torch(a: np.ndarray) -> torch.Tensor:
    a = np.array(a)
    if a.dtype == DTYPES["bfloat16"]:
        return torch.from_numpy(a.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(a)


def to_numpy(t: torch.Tensor) -> np.ndarray:
    t = t.detach().contiguous()
    if t.dtype == torch.bfloat16:
        return t.view(torch.int16).numpy().view(DTYPES["bfloat16"])
    return t.numpy()


def wide(t: torch.Tensor) -> torch.Tensor:
    return t if t.dtype == torch.float64 else t.float()


def layers(rng: np.random.Generator, dtype: np.dtype) -> dict[str, Layer]:
    def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
        return (scale * rng.standard_normal(shape or (ROWS, COLS))).astype(dtype)

    def const(*shape: int, scale: float = 1.0) -> torch.Tensor:
        return to_torch(normal(*shape, scale=scale))

    right, batch, head = const(COLS, 16, scale=0.2), const(40, ROWS), const(COLS, 5, scale=0.3)
    keys, values, target = const(20, COLS), const(20, 8), const()
    kernel, recur = const(6, ROWS, 3, scale=0.2), const(COLS, COLS, scale=0.15)
    labels = torch.from_numpy(rng.integers(0, COLS, ROWS))
    classes = torch.from_numpy(rng.integers(0, 5, 40))
    ids = torch.from_numpy(rng.integers(0, ROWS, 40))
    positive = np.exp(rng.uniform(-7, 2, (ROWS, COLS))).astype(dtype)

    def rnn(x: torch.Tensor) -> torch.Tensor:
        states = [torch.zeros_like(x[0])]
        for row in x[:8] + 0.5 * x[8:16] - x[16:]:
            states.append(torch.tanh(row + states[-1] @ recur))
        return torch.stack(states[1:])

    def logdet(x: torch.Tensor) -> torch.Tensor:
        x = wide(x)
        return torch.logdet(x @ x.T / COLS + torch.eye(ROWS, dtype=x.dtype))

    def rosenbrock(x: torch.Tensor) -> torch.Tensor:
        x = wide(x)
        return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).mean()

    def mlp(act: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
        return lambda w: F.cross_entropy(wide(act(batch @ w) @ head), classes)

    return {
        "tanh": (torch.tanh, normal()),
        "gelu": (F.gelu, normal()),
        "relu": (torch.relu, normal()),
        "log-near-zero": (torch.log, positive),
        "softmax": (lambda x: torch.softmax(x, 1), normal()),
        "layer-norm": (lambda x: F.layer_norm(x, (COLS,)), normal()),
        "rms-norm-small-input": (lambda x: F.rms_norm(x, (COLS,), eps=1e-6), normal(scale=0.02)),
        "l2-normalize": (F.normalize, normal()),
        "matmul": (lambda x: x @ right, normal()),
        "conv1d": (lambda x: F.conv1d(x[None], kernel)[0], normal()),
        "attention": (lambda q: torch.softmax(q @ keys.T / COLS**0.5, 1) @ values, normal()),
        "max-pool": (lambda x: F.max_pool1d(x, 2), normal()),
        "cumsum": (lambda x: x.cumsum(1), normal()),
        "rnn": (rnn, normal(scale=0.4)),
        "fast-sine": (lambda x: torch.sin(20 * wide(x)).to(x.dtype), normal(scale=0.3)),
        "cross-entropy": (lambda x: F.cross_entropy(wide(x), labels), normal()),
        "tanh-mlp-loss": (mlp(torch.tanh), normal(scale=0.2)),
        "relu-mlp-loss": (mlp(torch.relu), normal(scale=0.2)),
        "embedding-loss": (lambda w: F.cross_entropy(wide(w[ids] @ head), classes), normal()),
        "huber-loss": (lambda x: F.huber_loss(wide(x), wide(target)), normal()),
        "logdet": (logdet, normal()),
        "rosenbrock": (rosenbrock, normal(scale=0.7)),
        "small-loss": (lambda x: 1e-2 * wide(x - target).square().mean(), normal()),
        "large-input": (lambda x: wide(x).square().sum(1).sqrt(), normal(scale=3e3)),
    }


def faults(vjp: Vjp, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> dict[str, Vjp]:
    """Ways to get `vjp` wrong, planted where the gradient matters. All but NaN stay linear in u."""
    precision = x.dtype.name
    weight = np.abs(vjp(x, rng.standard_normal(y.shape).astype(y.dtype)).astype(np.float64))
    lively = np.argwhere(weight >= np.quantile(weight, 0.75))
    entry = tuple(lively[rng.integers(len(lively))])
    row, other = np.argsort(weight.sum(1))[[-1, -2]]
    boost = max(1.0, np.sqrt(np.mean(weight**2)) / weight[entry])

    def planted(where: object, value: Callable[[np.ndarray], object]) -> Vjp:
        def claim(x: np.ndarray, u: np.ndarray) -> np.ndarray:
            g = vjp(x, u).astype(np.float64)
            g[where] = value(g)
            return g.astype(x.dtype)

        return claim

    return {
        "scaled": planted(..., lambda g: g * FACTOR[precision]),
        "sign-flipped": planted(..., lambda g: -g),
        "all-zero": planted(..., lambda g: 0),
        "one-entry": planted(entry, lambda g: g[entry] * (1 + ONE_ENTRY[precision] * boost)),
        "one-nan": planted(entry, lambda g: np.nan),
        "row-dropped": planted(row, lambda g: 0),
        "last-column-dropped": planted((..., -1), lambda g: 0),
        "rows-swapped": planted([row, other], lambda g: g[[other, row]]),
        "upstream-ignored": lambda x, u: vjp(x, np.ones_like(u)),
    }


def cases(precision: str, seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    for name, (layer, x) in layers(rng, DTYPES[precision]).items():

        def f(x: np.ndarray, layer=layer) -> np.ndarray:
            return to_numpy(layer(to_torch(x)))

        def vjp(x: np.ndarray, u: np.ndarray, layer=layer) -> np.ndarray:
            leaf = to_torch(x).requires_grad_()
            with torch.enable_grad():
                y = layer(leaf)
            return to_numpy(torch.autograd.grad(y, leaf, to_torch(u).to(y.dtype))[0])

        yield Case(f"{name}/right", f, x, vjp, vjp, wrong=False)
        for fault, claim in faults(vjp, x, f(x), rng).items():
            yield Case(f"{name}/{fault}", f, x, claim, vjp, wrong=True)
