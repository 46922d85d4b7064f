"""Measuring in a wider type, on JAX."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gradcheck_ext as gx

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax import lax  # noqa: E402

from gradcheck_ext.jax import check_grads  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:This gradient is accepted only")

W = np.random.default_rng(1).normal(size=(4, 4)) / 2


@pytest.fixture(params=["float32", "bfloat16"])
def x(request, rng):
    return jnp.asarray(rng.normal(size=(4, 4)), request.param)


@partial(jax.custom_jvp, nondiff_argnums=[1])
def scaled(x, factor):
    """The identity, with a derivative that is `factor` times too large."""
    return x


scaled.defjvp(lambda factor, primals, tangents: (scaled(primals[0], factor), factor * tangents[0]))


def assert_sharp(check):
    """`check(factor)` passes soon, and finds in float64 a factor that is off by 2%."""
    right, wrong = check(1.0), check(1.02)
    assert right and right.evaluations <= 40, right
    assert wrong.status == "fail" and "measured in float64" in wrong.method, wrong
    assert not jax.config.jax_enable_x64


@jax.custom_vjp
def product(x, w):
    return jnp.dot(x, w, preferred_element_type=jnp.float32).astype(x.dtype)


product.defvjp(lambda x, w: (product(x, w), (x, w)), lambda s, u: (u @ s[1].T, s[0].T @ u))


@jax.custom_vjp
def power(x):
    return lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x), (1, x))[1]


power.defvjp(lambda x: (power(x), x), lambda x, u: (3 * x * x * u,))


def noisy(x, w):
    first, second = jax.random.split(jax.random.key(0))
    return jnp.sin(x + jax.random.normal(first, x.shape, x.dtype)) * jax.random.bernoulli(second)


FUNCTIONS = {
    "closure": lambda x, w: jnp.tanh(x @ w),
    "casts": lambda x, w: jax.nn.softmax(x.astype(jnp.float32)).astype(jnp.bfloat16),
    "jit": jax.jit(lambda x, w: jax.nn.gelu(x @ w)),
    "scan": lambda x, w: lax.scan(lambda h, row: (jnp.tanh(h @ w + row), h), w[0], x),
    "fori": lambda x, w: lax.fori_loop(0, 2, lambda _, h: jnp.sin(h @ w), x),
    "while": lambda x, w: power(x),
    "cond": lambda x, w: lax.cond(x.sum() < 99, jnp.sin, lambda x: x @ w, x),
    "python branch": lambda x, w: jnp.sin(x) if x.sum() < 99 else x,
    "custom_vjp": lambda x, w: jnp.sin(product(x, w)),
    "checkpoint": jax.checkpoint(lambda x, w: jnp.sin(x @ w)),
    "vmap": jax.vmap(lambda x, w: jnp.sin(x @ w)),
    "random": lambda x, w: noisy(x, w) + x,
    "scatter": lambda x, w: jnp.sin(w.at[jnp.array([0, 0, 2, 3])].add(x)[jnp.array([0, 2])]),
    "sort": lambda x, w: jnp.sort(x) + lax.top_k(x, 1)[0] + jnp.argmax(w),
    "conv": lambda x, w: lax.conv(x[None, None], w[None, None, :2, :2], (1, 1), "SAME"),
    "pool": lambda x, w: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID"),
    "solve": lambda x, w: jnp.linalg.solve(x.astype(jnp.float32) + 5 * jnp.eye(4), W),
    "fft": lambda x, w: jnp.fft.rfft(x.astype(jnp.float32)),
    "mixed": lambda x, w: product(x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)),
    "insisting": lambda x, w: lax.mul(jnp.sin(x), w),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_widening_reaches(rng, name):
    x, w = (jnp.asarray(one, "bfloat16") for one in (rng.normal(size=(4, 4)), W))
    report = gx.check(FUNCTIONS[name], x, args=(w,))
    assert report and "measured in float64" in report.method and report.evaluations <= 40


@pytest.mark.parametrize("options", [{"order": 2}, {"rows": [1]}, {"examples": [1, 2]}], ids=str)
def test_options(x, options):
    def f(factor, x, example=1):
        return jnp.sin(scaled(x, factor) * example).sum()

    assert_sharp(lambda factor: gx.check(partial(f, factor), x, **options))


def test_explicit_claims_and_complex_numbers(x):
    def f(x, factor=1.0):
        return jnp.sin(scaled(x, factor)).sum()

    assert_sharp(lambda factor: gx.check(f, x, jax.jit(jax.grad(partial(f, factor=factor)))))
    assert_sharp(lambda factor: gx.check(jax.value_and_grad(partial(f, factor=factor)), x, True))
    assert_sharp(lambda factor: gx.check(partial(f, factor=factor), x.astype("complex64") + 1j))
    assert gx.check(jnp.sin, x, jvp=lambda x, v: jnp.cos(x) * v)


def test_keys_and_integers_in_x(x):
    def f(factor, p):
        return scaled(p["x"], factor)[p["ids"]] * jax.random.normal(p["key"], (4,)) * p["scale"]

    point = {"x": x, "ids": jnp.arange(2), "key": jax.random.key(0), "scale": jnp.asarray(2.0)}
    assert_sharp(lambda factor: gx.check(partial(f, factor), point))


def test_with_64_bit_mode_on(rng):
    with jax.enable_x64():
        x = jnp.asarray(rng.normal(size=(4, 4)), "bfloat16")
        w = jnp.asarray(W, x.dtype)
        for name in ("scan", "random", "insisting"):
            report = gx.check(FUNCTIONS[name], x, args=(w,))
            assert report and "measured in float64" in report.method


def test_numpy_arrays_in_a_function_of_jax(rng):
    def f(x, factor=1.0):
        return jnp.sin(scaled(jnp.asarray(x), factor)).sum()

    x = rng.normal(size=20).astype(np.float32)
    assert gx.check(f, x, jax.grad(f))
    assert gx.check(f, x, jax.grad(partial(f, factor=1.1))).status == "fail"


def test_a_callback_gets_the_type_that_it_was_written_for(x):
    types = set()

    def sine(a):
        types.add(a.dtype)
        return np.sin(a)

    def f(a):
        return jax.pure_callback(sine, jax.ShapeDtypeStruct(a.shape, a.dtype), a)

    assert gx.check(f, x, vjp=lambda x, u: u * jnp.cos(x))
    assert gx.check(f, x, vjp=lambda x, u: 2 * u * jnp.cos(x)).status == "fail"
    assert np.dtype(np.float64) not in types


def test_workers_widen_too(x):
    with ThreadPoolExecutor(2) as pool:
        assert_sharp(lambda factor: gx.check(lambda x: scaled(x, factor) ** 3, x, executor=pool))


def test_the_drop_in(x):
    w = jnp.asarray(W, x.dtype)
    check_grads(lambda x: jnp.sin(x @ w), (x,), order=2)
    with pytest.raises(gx.GradientError):
        check_grads(lambda x: jnp.sin(scaled(x, 1.02) @ w), (x,), order=1, modes=["rev"])


def test_no_tracer_is_left_in_a_list_of_results():
    history = []

    def f(x):
        history.append(jnp.sin(x).sum())
        return history[-1]

    report = gx.check(f, jnp.linspace(-2, 2, 50).astype(jnp.bfloat16), jnp.cos)
    assert report and "float64" in report.method
    assert np.isfinite([float(one) for one in history]).all()
