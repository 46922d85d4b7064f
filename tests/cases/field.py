"""Small re-creations of gradient trouble that people have reported in public.

`_bug` cases make a wrong claim. `_sound` cases make a right one (at a kink, a valid subgradient)
that common checkers reject. Some forwards misbehave on purpose, so build a fresh case each time.
"""

import numpy as np

from .case import Case


def _like(a, x):
    return np.asarray(a, dtype=x.dtype)


def _case(name, f, x, claimed, right, wrong):
    def vjp(x, u):
        return _like(claimed(x, _like(u, x)), x)

    def truth(x, u):
        return np.asarray(right(np.asarray(x, np.float64), np.asarray(u, np.float64)), np.float64)

    return Case(name, f, x, vjp, truth, wrong)


def _bug(name, f, x, claimed, right):
    return _case(name, f, x, claimed, right, True)


def _sound(name, f, x, right):
    return _case(name, f, x, right, right, False)


def _softmax(z):
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def _logsumexp(z):
    top = z.max(axis=-1)
    return top + np.log(np.exp(z - top[..., None]).sum(axis=-1))


def _row_losses(z, labels):
    return _logsumexp(z) - z[np.arange(len(labels)), labels]


def _row_loss_slopes(z, labels):
    p = _softmax(z)
    p[np.arange(len(labels)), labels] -= 1
    return p


def _scatter_add(x, where, values):
    g = np.zeros(x.shape, x.dtype)
    np.add.at(g, where, values)
    return g


def _standardize(x):
    centred = x - x.mean(axis=0)
    inv_std = 1 / np.sqrt((centred * centred).mean(axis=0) + 1e-5)
    return centred * inv_std, inv_std


def _standardize_back(y, inv_std, u):
    return inv_std * (u - u.mean(axis=0) - y * (u * y).mean(axis=0))


def duplicate_indices_overwritten(rng) -> Case:
    """Embedding backward assigns instead of accumulating, so repeated ids keep one contribution."""
    ids = rng.permutation(200)[:40]
    ids[-2:] = ids[:2]

    def f(x):
        return x[ids]

    def claimed(x, u):
        g = np.zeros_like(x)
        g[ids] = u
        return g

    return _bug(
        "duplicate-indices-overwritten",
        f,
        rng.standard_normal((200, 8)),
        claimed,
        lambda x, u: _scatter_add(x, ids, u),
    )


def last_partial_block_dropped(rng) -> Case:
    """Block count rounded down: a norm layer's weight gradient misses the last 3 of 1,027 rows."""
    rows = rng.standard_normal((1027, 12))
    rows /= np.sqrt((rows * rows).mean(axis=1, keepdims=True))
    covered = len(rows) // 8 * 8

    def f(x):
        return _like(rows, x) * x

    return _bug(
        "last-partial-block-dropped",
        f,
        1 + 0.1 * rng.standard_normal(12),
        lambda x, u: (u * rows)[:covered].sum(axis=0),
        lambda x, u: (u * rows).sum(axis=0),
    )


def broadcast_not_reduced(rng) -> Case:
    """A broadcast operand's gradient is not summed over the batch; only the first slice is kept."""
    batch = rng.standard_normal((6, 20))

    def f(x):
        return np.tanh(_like(batch, x) + x)

    def unreduced(x, u):
        return u * (1 - f(x) ** 2)

    return _bug(
        "broadcast-not-reduced",
        f,
        rng.standard_normal((1, 20)),
        lambda x, u: unreduced(x, u)[:1],
        lambda x, u: unreduced(x, u).sum(axis=0, keepdims=True),
    )


def grad_output_strides_ignored(rng) -> Case:
    """A transposed (non-contiguous) upstream gradient is read in memory order; right if u is constant."""

    def f(x):
        return np.sin(x).T.copy()

    def claimed(x, u):
        upstream = np.ascontiguousarray(u).T
        return upstream.ravel(order="K").reshape(x.shape) * np.cos(x)

    return _bug(
        "grad-output-strides-ignored",
        f,
        rng.standard_normal((12, 20)),
        claimed,
        lambda x, u: u.T * np.cos(x),
    )


def mean_loss_sum_gradient(rng) -> Case:
    """The loss is a batch mean, but the backward is that of the batch sum."""
    labels = rng.integers(0, 10, size=4)

    def f(x):
        return _row_losses(x, labels).mean()

    return _bug(
        "mean-loss-sum-gradient",
        f,
        rng.standard_normal((4, 10)),
        lambda x, u: u * _row_loss_slopes(x, labels),
        lambda x, u: u * _row_loss_slopes(x, labels) / len(labels),
    )


def ignored_label_clobbers_neighbour(rng) -> Case:
    """ignore_index is used as an address, so an ignored row zeroes one entry of the next row."""
    n, classes = 64, 6
    labels = rng.integers(0, classes, size=n)
    skipped = int(rng.integers(0, n - 1))
    labels[skipped], labels[skipped + 1] = classes, 0
    kept = np.flatnonzero(labels != classes)

    def f(x):
        return -x[kept, labels[kept]].mean()

    def right(x, u):
        return _scatter_add(x, (kept, labels[kept]), -u / len(kept))

    def claimed(x, u):
        g = right(x, u)
        g.reshape(-1)[skipped * classes + labels[skipped]] = 0
        return g

    return _bug(
        "ignored-label-clobbers-neighbour",
        f,
        np.log(_softmax(rng.standard_normal((n, classes)))),
        claimed,
        right,
    )


def slope_in_flat_branch(rng) -> Case:
    """Wrong branch of a piecewise function: hard sigmoid keeps its slope below the lower corner."""
    x = rng.uniform(-2.5, 2.5, size=300)
    x[rng.permutation(300)[:6]] = [-4.5, -3.9, -3.4, 3.4, 3.9, 4.5]

    def f(x):
        return np.clip(x / 6 + 0.5, 0, 1)

    return _bug(
        "slope-in-flat-branch",
        f,
        x,
        lambda x, u: u * (x < 3) / 6,
        lambda x, u: u * (np.abs(x) < 3) / 6,
    )


def nan_from_unselected_branch(rng) -> Case:
    """The branch that `where` discards overflows, and 0 * inf puts NaN in the gradient."""
    x = rng.uniform(-3, 3, size=100)
    x[rng.permutation(100)[:2]] = [800.0, 950.0]

    def f(x):
        with np.errstate(over="ignore"):
            return np.where(x > 0, x, np.expm1(x))

    def claimed(x, u):
        with np.errstate(over="ignore", invalid="ignore"):
            return u * (x > 0) + (u * (x <= 0)) * np.exp(x)

    return _bug(
        "nan-from-unselected-branch", f, x, claimed, lambda x, u: u * np.exp(np.minimum(x, 0))
    )


def grad_output_ignored(rng) -> Case:
    """A scalar loss whose backward never multiplies by the upstream gradient; right only at u = 1."""
    target = rng.standard_normal(50)

    def f(x):
        r = np.abs(x - _like(target, x))
        return np.where(r < 1, r * r / 2, r - 0.5).sum()

    return _bug(
        "grad-output-ignored",
        f,
        rng.standard_normal(50),
        lambda x, u: np.clip(x - target, -1, 1),
        lambda x, u: u * np.clip(x - target, -1, 1),
    )


def grad_output_overwritten(rng) -> Case:
    """An in-place norm backward overwrites the upstream buffer that the skip path still needs."""

    def inv_rms(x):
        return 1 / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6)

    def f(x):
        return x + x * inv_rms(x)

    def through_norm(x, u):
        r = inv_rms(x)
        return r * (u - x * r * r * (u * x).mean(axis=1, keepdims=True))

    def claimed(x, u):
        for_norm = for_skip = u.copy()
        for_norm[...] = through_norm(x, for_norm)
        return for_norm + for_skip

    return _bug(
        "grad-output-overwritten",
        f,
        rng.standard_normal((6, 32)),
        claimed,
        lambda x, u: u + through_norm(x, u),
    )


def missing_symmetric_term(rng) -> Case:
    """A quadratic form is differentiated as 2Px, though P is not quite symmetric."""
    b = rng.standard_normal((30, 30))
    p = b + b.T + 0.02 * rng.standard_normal((30, 30))

    def f(x):
        return x @ _like(p, x) @ x

    return _bug(
        "missing-symmetric-term",
        f,
        rng.standard_normal(30),
        lambda x, u: u * 2 * (p @ x),
        lambda x, u: u * ((p + p.T) @ x),
    )


def tied_maxima_each_get_all(rng) -> Case:
    """Every tied maximum gets the whole gradient, which is not a valid subgradient."""
    x = rng.standard_normal((8, 10))
    x[:3, 2] = x[:3, 7] = x[:3].max(axis=1) + 0.5

    def f(x):
        return x.max(axis=1)

    def winners(x):
        return x == x.max(axis=1, keepdims=True)

    return _bug(
        "tied-maxima-each-get-all",
        f,
        x,
        lambda x, u: u[:, None] * winners(x),
        lambda x, u: u[:, None] * winners(x) / winners(x).sum(axis=1, keepdims=True),
    )


def sign_flipped_in_far_tail(rng) -> Case:
    """The tail branch of log-sigmoid has the wrong sign, on entries of size about 1e-9 (hard)."""
    x = rng.uniform(-4, 4, size=40)
    x[rng.permutation(40)[:3]] = rng.uniform(20.5, 22, size=3)

    def f(x):
        return -np.log1p(np.exp(-x))

    def right(x, u):
        return u / (1 + np.exp(x))

    return _bug(
        "sign-flipped-in-far-tail",
        f,
        x,
        lambda x, u: np.where(x > 20, -u * np.exp(-x), right(x, u)),
        right,
    )


def dropout_mask_redrawn(rng) -> Case:
    """The backward recomputes dropout with a different mask from the forward's."""
    mask, other_mask = rng.random((2, 400)) > 0.1

    def f(x):
        return np.tanh(x) * mask / 0.9

    def back(x, u, m):
        return u * (1 - np.tanh(x) ** 2) * m / 0.9

    return _bug(
        "dropout-mask-redrawn",
        f,
        rng.standard_normal(400),
        lambda x, u: back(x, u, other_mask),
        lambda x, u: back(x, u, mask),
    )


def float32_linear_layer(rng) -> Case:
    """float32 rounding swamps a step chosen for float64."""
    w = (rng.standard_normal((32, 16)) / 6).astype(np.float32)
    b = rng.standard_normal(16).astype(np.float32)

    def f(x):
        return x @ _like(w, x) + _like(b, x)

    return _sound(
        "float32-linear-layer",
        f,
        rng.random((4, 32), dtype=np.float32),
        lambda x, u: u @ _like(w, x).T,
    )


def float16_step_rounds_away(rng) -> Case:
    """In float16 the usual steps vanish (x + h == x), so the numerical derivative is zero."""

    def f(x):
        return np.sin(x)

    return _sound(
        "float16-step-rounds-away",
        f,
        rng.uniform(0.5, 3, size=32).astype(np.float16),
        lambda x, u: u * np.cos(x),
    )


def hidden_float32_inside(rng) -> Case:
    """float64 in and out, but one intermediate passes through float32."""

    def f(x):
        return x * np.tanh(x.astype(np.float32)).astype(x.dtype)

    return _sound(
        "hidden-float32-inside",
        f,
        rng.standard_normal(60),
        lambda x, u: u * (np.tanh(x) + x * (1 - np.tanh(x) ** 2)),
    )


def relu_exactly_at_zero(rng) -> Case:
    """Kink: some inputs are exactly 0, where the claim is 0 and a central difference gives 1/2."""
    x = rng.standard_normal(64)
    x[rng.permutation(64)[:10]] = 0.0

    def f(x):
        return np.maximum(x, 0)

    return _sound("relu-exactly-at-zero", f, x, lambda x, u: u * (x > 0))


def four_way_tie(rng) -> Case:
    """Ties: four corners of a box share each maximum; the claim is 1/4, a central difference 1/2."""
    corners = (np.arange(8)[:, None] >> np.arange(3)) & 1
    x = rng.standard_normal(3) + corners * rng.uniform(1, 2, size=3)

    def f(x):
        return x.max(axis=0)

    def right(x, u):
        winners = x == x.max(axis=0)
        return u * winners / winners.sum(axis=0)

    return _sound("four-way-tie", f, x, right)


def jump_within_step(rng) -> Case:
    """Discontinuity: some inputs sit just beside a jump of floor, so the step crosses it."""
    x = rng.integers(1, 6, size=30) + rng.uniform(0.2, 0.8, size=30)
    x[:4] = np.round(x[:4]) + np.array([1e-4, -1e-6, 1e-7, -1e-9])

    def f(x):
        return np.sin(x) + np.floor(x)

    return _sound("jump-within-step", f, x, lambda x, u: u * np.cos(x))


def step_leaves_domain_raises(rng) -> Case:
    """Domain: a log-likelihood raises outside (0, 1), and inputs lie near both ends."""
    wins, losses = rng.integers(1, 9, size=(2, 20))
    x = rng.uniform(0.1, 0.9, size=20)
    x[:2] = [2e-7, 1 - 3e-7]

    def f(x):
        if not np.all((x > 0) & (x < 1)):
            raise ValueError("probabilities must lie strictly between 0 and 1")
        return (_like(wins, x) * np.log(x) + _like(losses, x) * np.log1p(-x)).sum()

    return _sound("step-leaves-domain-raises", f, x, lambda x, u: u * (wins / x - losses / (1 - x)))


def badly_scaled_inputs(rng) -> Case:
    """Scale: entries run from 1e-9 to 1e9, so no single absolute step suits them all."""
    units = rng.permutation(10.0 ** np.arange(-9, 10))
    mix = rng.standard_normal((5, len(units))) / 4

    def f(x):
        return np.sin(_like(mix, x) @ (x / _like(units, x)))

    return _sound(
        "badly-scaled-inputs",
        f,
        units * rng.uniform(0.5, 2, size=len(units)),
        lambda x, u: (u * np.cos(mix @ (x / units))) @ mix / units,
    )


def zero_input_relative_step(rng) -> Case:
    """Scale: a bias that is all zeros, so a step proportional to |x| is zero."""
    batch = rng.standard_normal((14, 64))

    def f(x):
        return np.tanh(_like(batch, x) + x).mean()

    return _sound(
        "zero-input-relative-step",
        f,
        np.zeros(64),
        lambda x, u: u * (1 - np.tanh(batch + x) ** 2).sum(axis=0) / batch.size,
    )


def large_value_offset(rng) -> Case:
    """Cancellation: for the early entries, the other terms act as a constant offset of about 1e10."""
    centre = rng.random(3000)

    def f(x):
        return ((x - _like(centre, x)) ** 2).sum()

    return _sound(
        "large-value-offset", f, np.arange(1.0, 3001.0), lambda x, u: 2 * u * (x - centre)
    )


def true_gradient_is_zero(rng) -> Case:
    """The sum of a float32 batch norm is constant, so claim and estimate are both rounding noise."""

    def f(x):
        return _standardize(x)[0].sum()

    def claimed(x, u):
        return _standardize_back(*_standardize(x), np.full_like(x, u))

    return _case(
        "true-gradient-is-zero",
        f,
        rng.standard_normal((24, 5), dtype=np.float32),
        claimed,
        lambda x, u: np.zeros_like(x),
        False,
    )


def nondeterministic_accumulation(rng) -> Case:
    """Nondeterminism: float32 sums run in a new order on every call, forward and backward."""
    source, sink = rng.integers(0, 40, size=(2, 1500))
    scheduler = np.random.default_rng(rng.integers(2**32))

    def f(x):
        order = scheduler.permutation(len(source))
        return _scatter_add(x, sink[order], np.tanh(x)[source[order]])

    def back(x, u, order):
        return _scatter_add(x, source[order], u[sink[order]]) * (1 - np.tanh(x) ** 2)

    return _case(
        "nondeterministic-accumulation",
        f,
        rng.standard_normal(40, dtype=np.float32),
        lambda x, u: back(x, u, scheduler.permutation(len(source))),
        lambda x, u: back(x, u, slice(None)),
        False,
    )


def solver_stops_at_tolerance(rng) -> Case:
    """A fixed-point solve stops at 1e-6; the claim is the implicit gradient of the exact solution."""
    w = rng.standard_normal((12, 12))
    w *= 0.8 / np.linalg.norm(w, 2)

    def solve(x, tol):
        y = np.zeros_like(x)
        for _ in range(300):
            y, before = np.tanh(_like(w, x) @ y + x), y
            if np.abs(y - before).max() <= tol:
                break
        return y

    def f(x):
        return solve(x, 1e-6)

    def right(x, u):
        slope = 1 - solve(x, 0.0) ** 2
        return slope * np.linalg.solve(np.eye(len(x)) - w.T * slope, u)

    return _sound("solver-stops-at-tolerance", f, 0.5 * rng.standard_normal(12), right)


def reuses_output_buffer(rng) -> Case:
    """Aliasing: every call returns the same array, so uncopied results subtract to zero."""
    a = rng.standard_normal((15, 10)) / 3
    buffers = {}

    def f(x):
        out = buffers.setdefault(x.dtype, np.empty(15, x.dtype))
        return np.tanh(_like(a, x) @ x, out=out)

    return _sound(
        "reuses-output-buffer",
        f,
        rng.standard_normal(10),
        lambda x, u: (u * (1 - np.tanh(a @ x) ** 2)) @ a,
    )


def mutates_its_input(rng) -> Case:
    """Aliasing: f uses its argument as scratch space, so x is different after each call."""
    target = rng.standard_normal(25)

    def f(x):
        x -= _like(target, x)
        return x @ x

    return _sound(
        "mutates-its-input", f, rng.standard_normal(25), lambda x, u: 2 * u * (x - target)
    )


def full_jacobian_too_big(rng) -> Case:
    """Cost: 4,096 inputs by 8,192 outputs, so one dense float64 Jacobian takes 268 MB."""
    w = rng.standard_normal((64, 128)) / 8

    def f(x):
        return np.tanh(x @ _like(w, x))

    return _sound(
        "full-jacobian-too-big",
        f,
        rng.standard_normal((64, 64)),
        lambda x, u: (u * (1 - f(x) ** 2)) @ w.T,
    )


CASES = [
    duplicate_indices_overwritten,
    last_partial_block_dropped,
    broadcast_not_reduced,
    grad_output_strides_ignored,
    mean_loss_sum_gradient,
    ignored_label_clobbers_neighbour,
    slope_in_flat_branch,
    nan_from_unselected_branch,
    grad_output_ignored,
    grad_output_overwritten,
    missing_symmetric_term,
    tied_maxima_each_get_all,
    sign_flipped_in_far_tail,
    dropout_mask_redrawn,
    float32_linear_layer,
    float16_step_rounds_away,
    hidden_float32_inside,
    relu_exactly_at_zero,
    four_way_tie,
    jump_within_step,
    step_leaves_domain_raises,
    badly_scaled_inputs,
    zero_input_relative_step,
    large_value_offset,
    true_gradient_is_zero,
    nondeterministic_accumulation,
    solver_stops_at_tolerance,
    reuses_output_buffer,
    mutates_its_input,
    full_jacobian_too_big,
]
