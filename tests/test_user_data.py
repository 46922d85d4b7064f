"""The caller's arrays are never damaged, and the usual ways of sharing them mislead no verdict."""

import contextlib
import itertools
import sys

import numpy as np
import pytest

import gradcheck_ext as gx


def loss(x):
    return np.sin(x).sum()


@pytest.fixture(params=[(6, 5), (300, 300)], ids=["small", "large"])
def x(request, rng):
    x = rng.normal(size=request.param)
    x[0, 0] = -0.0
    return x


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_x_is_back_after_an_error_at_any_evaluation(x, error, inplace):
    before, grad = x.tobytes(), np.cos(x)
    grad[3, 2] += 1
    total = gx.check(loss, x, grad, inplace=inplace).evaluations
    assert x.tobytes() == before
    for fatal in range(0, total, 1 if x.size < 100 else 7):
        calls = itertools.count()

        def f(x, calls=calls, fatal=fatal):
            if next(calls) == fatal:
                raise error("mine")
            return loss(x)

        with pytest.raises(error, match="mine"):
            gx.check(f, x, grad, inplace=inplace)
        assert x.tobytes() == before


def test_without_inplace_x_is_never_written(x):
    before = x.tobytes()

    def f(copy):
        assert x.tobytes() == before
        copy *= 2
        return loss(copy)

    assert gx.check(f, x, 2 * np.cos(2 * x))


@pytest.mark.parametrize("rows", [None, [1, 4]])
def test_an_f_that_overwrites_its_input_in_place(x, rows):
    before, grad = x.tobytes(), 2 * np.cos(2 * x)

    def f(x):
        x *= 2
        return loss(x)

    assert gx.check(f, x, grad, rows=rows, inplace=True)
    grad[4, 1] += 1
    assert gx.check(f, x, grad, rows=rows, inplace=True).findings[0].index == (4, 1)
    assert x.tobytes() == before


@pytest.mark.parametrize("inplace", [False, True])
def test_an_f_that_overwrites_its_input_for_each_example(rng, inplace):
    def f(x, example):
        x *= example
        return loss(x)

    x = rng.normal(size=7)
    grad = np.cos(2 * x) + 1.5 * np.cos(3 * x)
    assert gx.check(f, x, grad, examples=[2, 3], inplace=inplace)


@pytest.mark.parametrize("policy", [None, gx.Sample(3)])
@pytest.mark.parametrize("factor", [0, 1])
def test_an_f_that_reads_a_closure_is_inconclusive(x, factor, policy):
    report = gx.check(lambda _: loss(x), x, factor * np.cos(x), policy=policy)
    assert report.status == "inconclusive"
    assert "inplace=True" in report.reason
    report = gx.check(lambda _: loss(x), x, factor * np.cos(x), policy=policy, inplace=True)
    assert report.status == ("pass" if factor else "fail")


def test_one_leaf_read_through_a_closure_is_inconclusive(rng):
    p = {"a": rng.normal(size=4), "b": rng.normal(size=4)}
    report = gx.check(lambda q: loss(q["a"]) + loss(p["b"]), p, {k: np.cos(p[k]) for k in p})
    assert report.status == "inconclusive"
    assert "x['b']" in report.reason


def test_an_f_that_merely_also_holds_x_is_ordinary(x):
    assert gx.check(lambda copy: (copy * x).sum(), x, x)


def test_rows_that_f_does_not_read_pass(x):
    assert gx.check(lambda x: loss(x[0]), x, gx.RowSparse([0], np.cos(x[:1])), rows=[2, 3])


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
@pytest.mark.parametrize("inplace", [False, True])
def test_a_claim_that_is_x_itself(rng, inplace, dtype):
    x = rng.normal(size=30).astype(dtype)
    for claim in (x, lambda x: x):
        assert gx.check(lambda x: np.square(x, dtype=float).sum() / 2, x, claim, inplace=inplace)


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_a_claim_that_f_refills(rng, dtype):
    x = rng.normal(size=30).astype(dtype)
    grad = np.empty_like(x)

    def f(x):
        np.cos(x, out=grad)
        return loss(x.astype(float))

    assert gx.check(f, x, grad)
    assert gx.check(lambda x: (f(x), grad), x, True)


def test_a_backward_pass_that_changes_x_is_reported(x):
    before = x.tobytes()
    report = gx.check(loss, x, lambda x: np.cos(x, out=x), inplace=True)
    assert report
    assert "changed x" in str(report)
    assert x.tobytes() == before


def test_numerical_gradient_puts_x_back(x):
    before, calls = x.tobytes(), itertools.count()

    def f(x):
        if next(calls) == 8:
            raise KeyboardInterrupt
        return loss(x)

    with contextlib.suppress(KeyboardInterrupt):
        gx.numerical_gradient(f, x, inplace=True)
    assert x.tobytes() == before


def halving(x, *_):
    x *= 0.5
    return loss(x[:3])


def gradient_of_halving(x):
    return gx.RowSparse(range(3), 0.5 * np.cos(0.5 * x[:3]))


@pytest.mark.parametrize(
    "keywords",
    [{"rows": [1, 2]}, {"cols": [1]}, {"examples": [0, 1]}, {"max_memory": 500_000}],
    ids=str,
)
def test_what_f_writes_outside_the_checked_entries_is_put_back(rng, keywords):
    x = rng.normal(size=(20_000, 10))
    before = x.tobytes()
    assert gx.check(halving, x, gradient_of_halving(x), inplace=True, **keywords)
    assert x.tobytes() == before


def test_an_array_of_64_mib_outside_wrt_is_put_back():
    def f(x):
        x["table"][-1] += 1
        return loss(x["w"]) * x["table"][-1]

    x = {"w": np.ones(3), "table": np.zeros(2**23)}
    assert gx.check(f, x, {"w": np.cos(x["w"])}, wrt="w", inplace=True)
    assert not x["table"].any()


@pytest.mark.parametrize("entry", [gx.check, gx.numerical_gradient])
@pytest.mark.parametrize("keywords", [{}, {"examples": [0, 1, 2]}], ids=str)
def test_beyond_that_size_the_check_stops_and_says_what_changed(entry, keywords):
    x, calls = np.ones((2**20 + 1, 8)), []
    claim = [gradient_of_halving(x)] if entry is gx.check else []
    with pytest.raises(RuntimeError, match=r"overwrote x.*stay changed"):
        entry(
            lambda *a: calls.append(1) or halving(*a), x, *claim, rows=[1], inplace=True, **keywords
        )
    assert len(calls) <= 2 and (x[1] == 1).all()


def test_views_are_refused_in_place_just_if_they_share_an_entry(rng):
    table = rng.normal(size=(7, 6, 5))

    def random_view():
        ends = [np.sort(rng.choice(n + 1, 2, replace=False)) for n in table.shape]
        view = table[tuple(slice(*pair, rng.integers(1, 4)) for pair in ends)]
        return view[::-1].transpose(rng.permutation(3)) if rng.random() < 0.5 else view

    refused = 0
    for _ in range(500):
        x = [random_view() for _ in range(3)]
        shares = any(np.shares_memory(a, b) for a, b in itertools.combinations(x, 2))
        if len({(one.ctypes.data, one.shape, one.strides) for one in x}) == 3:
            try:
                gx.check(lambda x: x[0].sum(), x, [None] * 3, inplace=True, max_evals=1)
            except ValueError as error:
                assert shares and "views of the same memory" in str(error)
                refused += 1
            else:
                assert not shares
    assert 50 < refused < 450


def test_small_leaves_cost_no_python_calls_of_their_own(rng):
    x, calls = [rng.normal(size=3) for _ in range(2000)], itertools.count()
    grad = [np.cos(one) for one in x]
    gx.check(lambda x: loss(x[0]), x[:1], grad[:1])  # imports what is needed
    sys.setprofile(lambda frame, event, _: event == "call" and next(calls))
    try:
        report = gx.check(lambda x: loss(np.concatenate(x)), x, grad)
    finally:
        sys.setprofile(None)
    assert report and next(calls) < 1.5 * len(x)
