"""Functions and claims that round to a narrower type inside than they show outside."""

import numpy as np
import pytest
from cases.case import DTYPES

import gradcheck_ext as gx


def rounded(values, dtype):
    return values.astype(DTYPES[dtype]).astype(float)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_few_entries_that_are_rounded_never_fail(dtype, size, rng):
    for seed in range(50):
        x = rng.uniform(-2, 2, size)
        report = gx.check(lambda x: np.sin(rounded(x, dtype)).sum(), x, np.cos(x), seed=seed)
        assert report.status != "fail", report


def test_a_float32_term_beside_a_float64_one(rng):
    def loss(x):
        return float((x.astype(np.float32) ** 2).sum()) + 1e-3 * (x * x).sum()

    for _ in range(8):
        x = rng.normal(size=30)
        assert gx.check(loss, x, 2.002 * x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_backward_pass_that_rounds_whatever_it_is_given(dtype, rng):
    w = rounded(rng.normal(size=(16, 16)) / 4, dtype)

    def f(x):
        return np.maximum(x.astype(float) @ w + 0.3, 0).astype(x.dtype)

    def vjp(x, u, factor=1):
        is_on = rounded(rounded(x, dtype) @ w, dtype) > -0.3
        return (factor * rounded(u * is_on, dtype) @ w.T).astype(x.dtype)

    for seed in range(20):
        x = rng.normal(size=(20, 16)).astype(DTYPES[dtype])
        assert gx.check(f, x, vjp=vjp, seed=seed)
        assert gx.check(f, x, vjp=lambda x, u: vjp(x, u, 1.05), seed=seed).status == "fail"


def test_a_float32_backward_pass_that_saves_its_input_in_bfloat16(rng):
    def vjp(x, u):
        saved = rounded(x, "bfloat16").astype(x.dtype) if x.dtype == np.float32 else x
        return 30 * u * np.cos(30 * saved)

    x = rng.normal(size=512).astype(np.float32)
    assert gx.check(lambda x: np.sin(30 * x), x, vjp=vjp).status == "fail"


def test_a_constant_hides_no_difference_between_the_types(rng):
    def f(x):
        return 100 + np.sin(x) * (2 if x.dtype == np.float32 else 1)

    x = rng.normal(size=256).astype(np.float32)
    assert gx.check(f, x, vjp=lambda x, u: u * np.cos(x)).status == "fail"


@pytest.mark.parametrize("seed", range(10))
def test_a_float32_term_of_a_float64_loss_must_be_in_the_claim(seed):
    x = np.random.default_rng(seed).normal(size=100)

    def f(x):
        return np.sin(x).sum() + 0.01 * np.float64((x.astype(np.float32) ** 2).sum())

    assert gx.check(f, x, np.cos(x) + 0.02 * x, seed=seed)
    assert gx.check(f, x, np.cos(x), seed=seed).status == "fail"
