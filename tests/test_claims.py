"""The forms of a claim, and the policies."""

import numpy as np
import pytest

import gradcheck_ext as gx


def loss(x):
    return np.sin(x).sum()


@pytest.fixture
def x(rng):
    return rng.normal(size=(6, 5))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("form", ["vjp", "jvp", "jac"])
def test_each_form_of_an_array_function(x, form, dtype):
    x = x.astype(dtype)

    def check(mask):
        claims = {
            "vjp": lambda x, u: u * np.cos(x) * mask,
            "jvp": lambda x, v: v * np.cos(x) * mask,
            "jac": lambda x: np.diag((np.cos(x) * mask).ravel()),
        }
        return gx.check(np.sin, x, **{form: claims[form]})

    mask = np.ones_like(x)
    assert check(mask)
    mask[0, 1] = -3
    assert [finding.index for finding in check(mask).findings] == [(0, 1)]


def test_upstream_gradients_are_random_and_sometimes_not_contiguous(x):
    seen = []

    def vjp(x, u):
        seen.append(u)
        return u * np.cos(x)

    assert gx.check(np.sin, x, vjp=vjp)
    assert all(len(np.unique(u)) == u.size for u in seen)
    assert {u.flags.c_contiguous for u in seen} == {True, False}
    seen.clear()
    assert gx.check(loss, x, vjp=vjp)
    assert seen and 1 not in seen


def test_nested_outputs(x):
    def f(x):
        return {"a": np.sin(x), "b": (x.sum(), 7)}

    assert gx.check(f, x, vjp=lambda x, u: u["a"] * np.cos(x) + u["b"][0])
    assert not gx.check(f, x, vjp=lambda x, u: u["a"] * np.cos(x))


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize("conjugate", [True, False])
def test_complex_conventions(x, conjugate, dtype):
    z = (x + 1j * x[::-1]).astype(dtype)
    convert = np.conj if conjugate else np.asarray

    def norm(z):
        return (abs(z) ** 2).sum()

    def vjp(z, u):
        return u * convert(np.exp(z))

    grad = convert(2 * z.conj())
    assert gx.check(norm, z, grad, conjugate=conjugate)
    assert gx.check(norm, z, grad, conjugate=not conjugate).status == "fail"
    assert gx.check(np.exp, z, vjp=vjp, conjugate=conjugate)
    assert gx.check(np.exp, z, vjp=vjp, conjugate=not conjugate).status == "fail"
    assert gx.check(np.exp, z, jvp=lambda z, v: v * np.exp(z), conjugate=conjugate)
    assert gx.check(np.exp, z, jac=np.diag(np.exp(z).ravel()), conjugate=conjugate)
    np.testing.assert_allclose(gx.numerical_gradient(norm, z, conjugate=conjugate), grad, atol=0.01)


def test_second_derivatives(x):
    assert gx.check(loss, x, np.cos, order=2, hvp=lambda x, v: -np.sin(x) * v)
    report = gx.check(loss, x, np.cos, order=2, hvp=lambda x, v: np.sin(x) * v)
    assert report.status == "fail" and "second derivative" in str(report)


def test_args_and_kwargs_reach_f_and_the_claim(x):
    def f(x, a, *, b):
        return a * b * loss(x)

    assert gx.check(f, x, lambda x, a, *, b: a * b * np.cos(x), args=(2,), kwargs={"b": 3})


@pytest.mark.parametrize(("reduce", "factor"), [(None, 2), ("mean", 2), ("sum", 6)])
def test_examples(x, reduce, factor):
    calls = []

    def f(x, example):
        calls.append(example)
        return example * loss(x)

    report = gx.check(f, x, factor * np.cos(x), examples=iter([1, 2, 3]), reduce=reduce)
    assert report and report.evaluations == len(calls)
    assert gx.check(f, x, np.cos(x), examples=[1, 2, 3], reduce=reduce).status == "fail"


@pytest.mark.parametrize(
    ("policy", "count"), [(gx.Sample(7), 7), (gx.Largest(4), 4), (gx.Exhaustive(), 30)]
)
def test_policies_list_every_entry_for_two_evaluations_each(x, policy, count):
    report = gx.check(loss, x, np.cos(x), policy=policy)
    assert report and report.evaluations == 1 + 2 * count
    assert len({entry.index for entry in report.entries}) == report.coverage.examined == count
    assert len(gx.check(loss, x, 1.1 * np.cos(x), policy=policy).findings) == count


def test_largest_takes_the_largest_claims(x):
    (entry,) = gx.check(loss, x, np.cos(x), policy=gx.Largest(1)).entries
    assert abs(entry.claimed) == abs(np.cos(x)).max()


def test_a_fixed_step_never_crosses_zero():
    seen = []

    def f(x):
        seen.append(x.copy())
        return x @ x

    x = np.array([1e-3, -2.0])
    assert gx.check(f, x, 2 * x, policy=gx.Exhaustive(step=0.1))
    assert np.all(np.sign(seen) == np.sign(x))
    assert abs(np.array(seen) - x).max() == pytest.approx(0.1)


def test_rtol_and_atol_widen_what_is_allowed(x):
    grad = 1.01 * np.cos(x)
    assert not gx.check(loss, x, grad)
    assert gx.check(loss, x, grad, rtol=0.05)
    assert gx.check(loss, x, grad, policy=gx.Exhaustive(atol=0.02))


@pytest.mark.parametrize("max_evals", [1, 2, 10])
def test_running_out_of_evaluations_is_inconclusive(x, max_evals):
    report = gx.check(loss, x, 2 * np.cos(x), max_evals=max_evals)
    assert report.status == "inconclusive" and "max_evals" in report.reason
    assert report.evaluations == max_evals


def test_numerical_gradient_takes_two_evaluations_an_entry(x):
    calls = []

    def f(p):
        calls.append(None)
        return p["n"] * loss(p["x"])

    gradient = gx.numerical_gradient(f, {"x": x, "n": 2})
    assert gradient["n"] is None and len(calls) <= 2 * x.size + 5
    np.testing.assert_allclose(gradient["x"], 2 * np.cos(x), rtol=1e-7)


def test_numerical_gradient_beside_an_edge():
    x = np.array([1e-9, 1e-4, 3.0])
    np.testing.assert_allclose(gx.numerical_gradient(lambda x: np.log(x).sum(), x), 1 / x, 1e-5)


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_second_derivatives_of_a_returned_gradient(x, factor, status):
    def f(x, scale):
        return scale * np.sin(x).sum(), scale * np.cos(x)

    def hvp(x, v, scale):
        return -factor * scale * np.sin(x) * v

    assert gx.check(f, x, True, hvp=hvp, order=2, args=(3,)).status == status


def test_a_claim_that_misreads_the_strides_of_its_upstream_gradient(rng):
    def vjp(x, u):
        return np.cos(x) * u.ravel(order="K").reshape(x.shape)

    report = gx.check(np.sin, rng.normal(size=(30, 20)), vjp=vjp)
    assert (report.status, report.cause.kind) == ("fail", "upstream-layout")


def test_a_fault_all_over_a_large_array_is_found_without_halving_down_to_each_entry(rng):
    x = rng.normal(size=(1000, 1000))
    report = gx.check(lambda x: np.sin(x).sum(), x, 1.01 * np.cos(x))
    assert (report.cause.kind, report.cause.extent) == ("scaled", "across x")
    assert report.evaluations <= 130
