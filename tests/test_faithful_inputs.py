"""f meets what it would meet in earnest: the same layout, types, attributes and containers."""

import dataclasses
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest

import gradcheck_ext as gx

SLICES = {
    "half": lambda a: a[:, :4],
    "every other": lambda a: a[::2, 1::3],
    "column": lambda a: a[:, 2],
    "reversed": lambda a: a[::-1, ::-2],
    "transposed": lambda a: a.T[1:5],
}


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("name", SLICES)
def test_a_slice_keeps_its_strides(rng, name, dtype):
    x, seen = SLICES[name](rng.normal(size=(6, 8)).astype(dtype)), set()

    def f(x):
        seen.add(x.strides)
        return np.sin(x.real).sum()

    assert gx.check(f, x, np.cos(x.real))
    assert seen == {x.strides}


def test_a_thin_slice_of_a_large_table_still_has_gaps():
    x, seen = np.zeros((1000, 20_000))[:, :2], []
    x[:] = 0.5
    assert gx.check(lambda x: seen.append(x.strides) or np.sin(x).sum(), x, np.cos(x))
    assert set(seen) == {(24, 8)}


def test_a_claim_that_ignores_strides_fails(rng):
    def grad(x):
        return np.cos(np.lib.stride_tricks.as_strided(x, x.shape, (32, 8)))

    x = rng.normal(size=(6, 8))[:, :4]
    assert gx.check(lambda x: np.sin(x).sum(), x.copy(), grad)
    assert gx.check(lambda x: np.sin(x).sum(), x, grad).status == "fail"


@dataclasses.dataclass(frozen=True)
class Layer:
    w: np.ndarray
    eps: float = 1e-3
    betas: tuple = (0.9, np.float64(0.5))

    def __post_init__(self):
        assert self.w is None or self.w.shape == (5,)

    @cached_property
    def value(self):
        assert (self.eps, self.betas) == (1e-3, (0.9, 0.5))
        return np.sin(self.w).sum() * self.eps


def test_the_arrays_of_a_dataclass_are_checked_and_its_numbers_are_not(rng):
    x = {"a": 0.5, "layer": Layer(rng.normal(size=5))}
    gradient = 1e-3 * np.cos(x["layer"].w)

    def f(x):
        return x["a"] ** 2 + x["layer"].value

    f(x)  # fills the cached property
    for claim in (Layer(gradient), Layer(gradient, None, None), {"w": gradient}):
        report = gx.check(f, x, {"a": 1.0, "layer": claim})
        assert report and [one.path for one in report.arrays] == [("a",), ("layer", "w")]
    report = gx.check(f, x, {"a": 1.0, "layer": Layer(-gradient)})
    assert report.findings[0].path == ("layer", "w")
    slopes = gx.numerical_gradient(f, x)["layer"]
    assert slopes.eps is None and np.allclose(slopes.w, gradient)


def test_a_dataclass_without_arrays_is_passed_as_it_is():
    settings = dataclasses.make_dataclass("Settings", ["scale", "name"], slots=True)(2.0, "a")

    def f(x):
        assert x[1] is settings
        return x[0].sum() * settings.scale

    assert gx.check(f, (np.ones(3), settings), (np.full(3, 2.0), None))


def test_arrays_in_any_other_object_get_a_note():
    x = {"a": np.ones(3), "b": SimpleNamespace(w=np.ones(3))}
    report = gx.check(lambda x: x["a"] @ x["b"].w, x, {"a": np.ones(3)})
    assert report and "x['b'] is a SimpleNamespace" in report.notes[0]


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(("size", "examples"), [(5, 3), (300_000, 200)])
def test_a_later_example_overwrites_x(rng, inplace, size, examples):
    x, calls = rng.normal(size=size), []

    def f(x, example):
        calls.append(example)
        y = np.sin(x[:5]).sum()
        if example == 1:
            x[:5] *= 2
        return y

    grad = gx.RowSparse(range(5), np.cos(x[:5]))
    report = gx.check(f, x, grad, examples=range(examples), inplace=inplace, rows=range(5))
    assert report and report.evaluations == len(calls)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("size", [3, 300_000])
def test_every_call_sees_the_true_integers(size, inplace):
    def f(x):
        x["ids"] += 1
        assert x["ids"] is x["same"]
        return x["a"].sum() * x["ids"][0]

    ids = np.arange(size)
    x = {"a": np.ones(3), "ids": ids, "same": ids}
    assert gx.check(f, x, {"a": np.ones(3)}, inplace=inplace)
    assert np.array_equal(ids, np.arange(size))


def test_a_backward_pass_that_overwrites_its_upstream_gradient_gets_a_note(rng):
    x = rng.normal(size=7)
    report = gx.check(np.sin, x, vjp=lambda x, u: np.multiply(u, np.cos(x), out=u))
    assert report and "overwrites its upstream gradient" in str(report)
    assert not gx.check(np.sin, x, vjp=lambda x, u: u * np.cos(x)).notes


def test_jax_weak_types_are_kept():
    jnp = pytest.importorskip("jax.numpy")
    seen = set()

    def f(x):
        seen.update(one.weak_type for one in x if not hasattr(one, "primal"))
        return jnp.sin(x[0]).sum() * x[1]

    x = jnp.full(3, 0.5), jnp.asarray(2.0)
    assert gx.check(f, x, (2 * jnp.cos(x[0]), jnp.sin(x[0]).sum()))
    assert seen == {True}


def test_a_claim_meets_windows_that_overlap(rng):
    x = np.lib.stride_tricks.sliding_window_view(rng.normal(size=12), 4)[::2]

    def as_if_dense(x):
        return np.cos(np.lib.stride_tricks.as_strided(x, x.shape, (32, 8)))

    assert gx.check(lambda x: np.sin(x).sum(), x, np.cos)
    assert gx.check(lambda x: np.sin(x).sum(), x, as_if_dense).status == "fail"
