"""reference=, on each framework."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gradcheck_ext as gx


@dataclass
class Library:
    xp: Any
    array: Any  # from float64 values and the name of a type
    detach: Any

    def sine(self, slope):
        """The sine, with `slope(x)` as its derivative."""
        return lambda x: self.detach(self.xp.sin(x)) + self.detach(slope(x)) * (x - self.detach(x))

    def rounding(self, slope=1):
        """With a straight-through derivative."""
        return lambda x: self.detach(self.xp.round(x)) + slope * (x - self.detach(x))


@pytest.fixture(params=["torch", "jax"])
def library(request):
    xp = pytest.importorskip(request.param)
    if request.param == "jax":
        return Library(xp.numpy, xp.numpy.asarray, xp.lax.stop_gradient)
    return Library(xp, lambda x, dtype: xp.tensor(x).to(getattr(xp, dtype)), xp.detach)


@pytest.fixture(params=["float32", "float16", "bfloat16"])
def x(request, library, rng):
    return library.array(rng.normal(size=(10, 20)), request.param)


def only_in(dtype, f):
    return lambda x: {dtype: f}[x.dtype](x)


def test_a_kernel_of_one_type(library, x):
    xp = library.xp
    report = gx.check(only_in(x.dtype, library.sine(xp.cos)), x, reference=xp.sin)
    assert report and report.evaluations <= 5 and "reference" in report.method
    wrong = only_in(x.dtype, library.sine(lambda x: 1.1 * xp.cos(x)))
    assert gx.check(wrong, x, reference=xp.sin).status == "fail"


def test_a_formula_is_compared_in_a_wider_type_too(library, x):
    wrong = library.sine(lambda x: 1.007 * library.xp.cos(x))
    assert gx.check(wrong, x, reference=library.xp.sin).status == "fail"


def test_one_wrong_entry_is_named(library, x):
    factors = library.array(np.arange(200).reshape(10, 20) != 45, "bfloat16")
    wrong = library.sine(lambda x: factors * library.xp.cos(x))
    report = gx.check(wrong, x, reference=library.xp.sin)
    assert [one.index for one in report.findings] == [(2, 5)]


def test_a_surrogate(library, x):
    assert gx.check(library.rounding(), x, reference=library.rounding())
    assert gx.check(library.rounding(0.5), x, reference=library.rounding()).status == "fail"


def test_a_surrogate_that_rounds_what_it_has_computed(library, x):
    def quantized(slope, x):
        return library.rounding(slope)(x * 7.3) / 7.3

    assert gx.check(partial(quantized, 1), x, reference=partial(quantized, 1))
    assert gx.check(partial(quantized, 2), x, reference=partial(quantized, 1)).status == "fail"


def test_another_function_is_no_reference(library, x):
    xp = library.xp
    for other in (xp.tanh, lambda x: xp.sin(x).sum(), lambda x: (xp.sin(x), x)):
        report = gx.check(xp.sin, x, reference=other)
        assert report.status == "inconclusive" and "different functions" in report.reason


def test_a_reference_of_one_type(library, x):
    xp = library.xp
    assert gx.check(xp.sin, x, reference=only_in(x.dtype, xp.sin))
    assert gx.check(only_in(x.dtype, xp.sin), x, reference=only_in(x.dtype, xp.sin), widen=False)


def test_an_error_in_the_reference_is_raised(library, x):
    with pytest.raises(ZeroDivisionError):
        gx.check(library.xp.sin, x, reference=lambda x: 1 / 0)


@pytest.mark.parametrize(
    "options",
    [{"order": 2}, {"rows": [1]}, {"examples": [1, 2]}, {"args": (2,)}, {"inplace": True}],
    ids=str,
)
def test_options(library, x, options):
    def f(factor, x, scale=1):
        return (scale * library.xp.sin(x + (factor - 1) * (x - library.detach(x)))).sum()

    assert gx.check(partial(f, 1), x, reference=partial(f, 1), **options)
    assert gx.check(partial(f, 1.2), x, reference=partial(f, 1), **options).status == "fail"


@pytest.mark.parametrize("factor", [1, 1.3])
def test_explicit_claims(library, x, factor):
    xp, status = library.xp, "pass" if factor == 1 else "fail"

    def loss(x):
        return xp.sin(x).sum()

    def times(x, v):
        return factor * xp.cos(x) * v

    for f, reference, claim in (
        (loss, loss, {"grad": factor * xp.cos(x)}),
        (loss, loss, {"grad": lambda x: factor * xp.cos(x)}),
        (lambda x: (loss(x), factor * xp.cos(x)), loss, {"grad": True}),
        (xp.sin, xp.sin, {"vjp": times}),
    ):
        assert gx.check(f, x, reference=reference, **claim).status == status, claim


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, bfloat16])
def test_numpy_measures_the_reference(rng, dtype):
    x = rng.normal(size=50).astype(dtype)
    check = partial(gx.check, only_in(x.dtype, np.sin), x)
    assert check(vjp=lambda x, u: u * np.cos(x), reference=np.sin)
    assert check(vjp=lambda x, u: 1.3 * u * np.cos(x), reference=np.sin).status == "fail"
    assert "different functions" in check(vjp=lambda x, u: u, reference=np.tanh).reason


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_module(dtype):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = torch.nn.Linear(8, 8).to(getattr(torch, dtype))
    batch = torch.randn(4, 8).to(layer.weight)

    def loss(layer):
        return layer(batch).tanh().sum()

    def reference(layer):
        return (batch @ layer.weight.T + layer.bias).tanh().sum()

    assert gx.torch.check_module(layer, loss, reference=reference)
    wrong = gx.torch.check_module(layer, lambda m: 2 * loss(m) - loss(m).detach(), reference=loss)
    assert wrong.status == "fail"


def test_a_reference_must_be_a_function():
    with pytest.raises(TypeError, match="reference is a ndarray"):
        gx.check(np.sum, np.ones(3), np.ones(3), reference=np.ones(3))


def test_a_reference_needs_a_gradient():
    with pytest.raises(ValueError, match="jvp does not give"):
        gx.check(np.sin, np.ones(3), jvp=lambda x, v: v, reference=np.sin)
