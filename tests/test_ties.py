"""At a tie, any valid subgradient is right, and nothing else is."""

import numpy as np
import pytest
from cases.case import DTYPES

import gradcheck_ext as gx


@pytest.mark.parametrize("width", [3, 9, 101])
def test_a_median_of_equal_values(width):
    def vjp(x, u):
        return u[:, None] * (np.argsort(np.argsort(x, stable=True)) == width // 2)

    assert gx.check(lambda x: np.median(x, -1), np.zeros((4, width)), vjp=vjp)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tied_maxima_must_share_one_gradient(dtype, rng):
    x = rng.normal(size=(16, 8)).round().astype(DTYPES[dtype])

    def check(share):
        def vjp(x, u):
            hits = x == x.max(-1, keepdims=True)
            return (u[:, None] * hits * share(hits.sum(-1, keepdims=True))).astype(x.dtype)

        return gx.check(lambda x: x.max(-1), x, vjp=vjp).status

    assert check(lambda count: 1 / count) == "pass"
    assert check(lambda count: 1) == check(lambda count: count == 1) == "fail"


@pytest.mark.parametrize("f", [np.floor, lambda x: np.maximum(x - 20, 0)], ids=["floor", "dead"])
def test_a_zero_gradient_on_a_plateau(f, rng):
    x = rng.uniform(-9, 9, 400)
    assert gx.check(f, x, vjp=lambda x, u: 0 * x)
    assert not gx.check(f, x, vjp=lambda x, u: u)
