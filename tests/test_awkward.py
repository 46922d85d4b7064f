"""Kinks, jumps, poles, edges and noise: a right claim never fails, and a wrong one is no pass."""

import numpy as np
import pytest
from cases.case import DTYPES

import gradcheck_ext as gx


def with_zeros(rng, size=64, zeros=10):
    return rng.permutation(np.where(np.arange(size) < zeros, 0, rng.normal(size=size)))


def normal(scale):
    return lambda rng: scale * rng.normal(size=60)


ELEMENTWISE = {
    "relu at zero": (lambda x: np.maximum(x, 0), lambda x: x > 0, with_zeros),
    "relu at zero, other side": (lambda x: np.maximum(x, 0), lambda x: x >= 0, with_zeros),
    "abs at zero": (np.abs, np.sign, with_zeros),
    "clip at its ends": (
        lambda x: np.clip(x, -1, 1),
        lambda x: abs(x) < 1,
        lambda rng: np.clip(rng.normal(size=60), -1, 1),
    ),
    "jump at zero": (lambda x: np.sign(x) + x, np.ones_like, with_zeros),
    "root near zero": (
        np.sqrt,
        lambda x: 0.5 / np.sqrt(x),
        lambda rng: 10 ** rng.uniform(-4, 2, 50),
    ),
    "edge at zero": (
        lambda x: x * np.sqrt(x),
        lambda x: 1.5 * np.sqrt(x),
        lambda r: abs(with_zeros(r)),
    ),
    "narrow dead zone": (
        lambda x: np.sign(x) * np.maximum(abs(x) - 0.01, 0),
        lambda x: abs(x) > 0.01,
        lambda rng: np.append(rng.normal(size=60), [0.004, -0.007]),
    ),
    "poles": (np.tan, lambda x: 1 / np.cos(x) ** 2, normal(1)),
    "saturated": (np.tanh, lambda x: 1 - np.tanh(x) ** 2, normal(20)),
    "fast": (lambda x: np.sin(100 * x), lambda x: 100 * np.cos(100 * x), normal(1)),
    "offset": (
        lambda x: np.tanh(x - 1000),
        lambda x: 1 - np.tanh(x - 1000) ** 2,
        lambda rng: 1000 + rng.normal(size=60),
    ),
}


@pytest.mark.parametrize("scalar", [False, True], ids=["array", "sum"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_awkward_elementwise_functions(name, dtype, scalar, rng):
    value, slope, draw = ELEMENTWISE[name]
    wide = np.float64 if dtype == "float64" else np.float32
    x = draw(rng).astype(DTYPES[dtype])
    weights = rng.normal(size=x.shape).astype(wide) if scalar else wide(1)

    def f(x):
        y = weights * value(x.astype(wide))
        return y.sum() if scalar else y.astype(x.dtype)

    def vjp(x, u, factor=1):
        return (factor * np.asarray(u, wide) * weights * slope(x.astype(wide))).astype(x.dtype)

    assert gx.check(f, x, vjp=vjp).status != "fail"
    if x.itemsize > 2:
        assert gx.check(f, x, vjp=lambda x, u: vjp(x, u, 0)).status == "fail"
        assert gx.check(f, x, vjp=lambda x, u: vjp(x, u, 1.5)).status == "fail"


@pytest.mark.parametrize("claim", [-0.2, 0.0, 0.3, 1.0, 1.3])
def test_a_claim_at_a_kink_must_lie_between_its_sides(claim):
    report = gx.check(lambda x: max(x, 0.0), 0.0, claim)
    assert report.status == ("pass" if 0 <= claim <= 1 else "fail")


def test_a_three_way_tie_that_no_entry_moves_alone():
    assert gx.check(np.median, np.array([0, 1, 1, 1, 2.0]), np.eye(5)[2]).status != "fail"


@pytest.mark.parametrize("inner", ["float32", "float16", "bfloat16"])
def test_a_narrow_type_inside_f(inner, rng):
    w, x = rng.normal(size=(200, 8)) / 14, rng.normal(size=200)

    def narrowed(a):
        return a.astype(DTYPES[inner]).astype(float)

    def f(x):
        return narrowed(np.tanh(narrowed(narrowed(x) @ w))).sum()

    grad = narrowed(w @ (1 - np.tanh(x @ w) ** 2))
    assert gx.check(f, x, grad)
    assert not gx.check(f, x, 2 * grad)


@pytest.mark.parametrize("tolerance", [1e-8, 1e-6, 1e-4])
def test_a_solver_that_stops_early(tolerance, rng):
    w = rng.normal(size=(12, 12))
    w *= 0.8 / np.linalg.norm(w, 2)

    def solve(x, tolerance=tolerance):
        y, before = np.tanh(x), 0
        while abs(y - before).max() > tolerance:
            y, before = np.tanh(w @ y + x), y
        return y

    def vjp(x, u):
        slope = 1 - solve(x, 1e-14) ** 2
        return slope * np.linalg.solve(np.eye(12) - w.T * slope, u)

    x = rng.normal(size=12) / 2
    report = gx.check(solve, x, vjp=vjp)
    assert report or (tolerance > 1e-6 and "rtol=" in report.reason)
    assert gx.check(solve, x, vjp=vjp, rtol=0.01)


@pytest.mark.parametrize("noise", [1e-10, 1e-6, 1e-3])
def test_a_little_noise_is_measured(noise, rng):
    x = rng.normal(size=20)

    def f(x):
        return np.sin(x).sum() + noise * rng.normal()

    assert gx.check(f, x, np.cos(x))
    assert gx.check(f, x, 2 * np.cos(x)).status == "fail"


def test_an_f_too_random_to_check_says_so(rng):
    x = rng.normal(size=100)
    report = gx.check(lambda x: x * (rng.random(100) > 0.5), x, vjp=lambda x, u: u / 2)
    assert report.status == "inconclusive"
    assert "too random" in report.reason


def test_a_slope_that_rounding_hides_is_no_pass(rng):
    assert gx.check(lambda x: 1e17 + x.sum(), rng.normal(size=5), np.zeros(5)).status != "pass"


def test_a_true_gradient_of_zero_passes():
    assert gx.check(lambda x: x @ x, np.zeros(5), np.zeros(5))


def test_an_infinite_slope_is_no_fault():
    x = np.array([0.0, 1.0])
    assert gx.check(lambda x: np.sqrt(x).sum(), x, [np.inf, 0.5]).status == "inconclusive"


def test_a_backward_pass_that_reads_the_last_forward_pass(rng):
    saved = {}

    def f(x):
        saved["y"] = np.tanh(x)
        return saved["y"]

    x = rng.normal(size=200).astype(np.float16)
    assert gx.check(f, x, vjp=lambda x, u: u * (1 - saved.pop("y") ** 2))


def test_an_f_that_returns_a_view(rng):
    assert gx.check(lambda x: x[::-1], rng.normal(size=9), vjp=lambda x, u: u[::-1])


def test_the_kinks_of_a_relu_are_no_solvers(rng):
    w, v = rng.normal(size=(16, 16)) / 4, rng.normal(size=(32, 16))
    for _ in range(5):
        x = rng.normal(size=(32, 16))
        grad = (v * (x @ w > 0)) @ w.T
        report = gx.check(lambda x: (np.maximum(x @ w, 0) * v).sum(), x, 1.005 * grad)
        assert report.status == "fail"
