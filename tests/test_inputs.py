"""What x may be, which parts of it are checked, and what is refused."""

import collections
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from cases.case import DTYPES
from hypothesis import given, settings
from hypothesis import strategies as st

import gradcheck_ext as gx


def loss(x):
    return np.sin(np.asarray(x, float)).sum()


def cos(x):
    return np.cos(np.asarray(x, float))


LAYOUTS = {
    "packed": lambda a: a,
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(a),
    "spaced": lambda a: np.stack([a, a], -1)[..., 0],
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()) if a.dtype.kind == "f" else a,
}
NESTINGS = {
    "alone": (lambda a: a, lambda t: t, ()),
    "dict": (lambda a: {"n": 3, "w": a}, lambda t: t["w"], ("w",)),
    "deep": (lambda a: [("text", {"w": a})], lambda t: t[0][1]["w"], (0, 1, "w")),
}


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    shape=st.lists(st.integers(1, 7), max_size=4),
    dtype=st.sampled_from(list(DTYPES.values())),
    layout=st.sampled_from(list(LAYOUTS)),
    nesting=st.sampled_from(list(NESTINGS)),
    inplace=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_right_passes_wrong_fails_and_x_is_unchanged(shape, dtype, layout, nesting, inplace, seed):
    rng = np.random.default_rng(seed)
    array = np.asarray(LAYOUTS[layout](np.asarray(rng.uniform(-1, 1, shape), dtype)))
    wrap, unwrap, path = NESTINGS[nesting]
    before, grad = array.tobytes(), np.array(cos(array))

    def check():
        claim = grad if nesting == "alone" else {"w": grad}
        claim = [(None, claim)] if nesting == "deep" else claim
        return gx.check(lambda t: loss(unwrap(t)), wrap(array), claim, inplace=inplace, seed=seed)

    assert check()
    index = tuple(int(rng.integers(extent)) for extent in array.shape)
    grad[index] += 3
    assert [(one.path, one.index) for one in check().findings] == [(path, index)]
    assert array.tobytes() == before


@pytest.mark.parametrize(
    "x",
    [0.5, np.float32(0.5), np.array(0.5), [0.5, 1, 2], np.broadcast_to([0.5, 1.0], (3, 2))],
    ids=repr,
)
def test_x_reaches_f_as_the_type_that_it_was(x):
    def f(given):
        assert type(given) is type(x)
        return loss(given)

    assert gx.check(f, x, cos(x))
    gradient = gx.numerical_gradient(f, x)
    assert type(gradient) is type(x)
    np.testing.assert_allclose(gradient, cos(x), rtol=1e-4)


def test_named_tuples_and_empty_leaves(rng):
    Pair = collections.namedtuple("Pair", "w empty")
    x = Pair(rng.normal(size=3), np.zeros((0, 4)))
    assert gx.check(lambda p: loss(p.w) + loss(p.empty), x, Pair(cos(x.w), x.empty))


@pytest.mark.parametrize("inplace", [False, True])
def test_a_tied_array_is_one_variable_whose_claims_add(rng, inplace):
    w = rng.normal(size=4)
    report = gx.check(
        lambda p: p[0] @ np.sin(p[1]), (w, w), (np.sin(w), w * cos(w)), inplace=inplace
    )
    assert report and report.coverage.total == 4
    assert not gx.check(lambda p: p[0] @ np.sin(p[1]), (w, w), (np.sin(w), None), inplace=inplace)


@pytest.mark.parametrize("rows", [{1, 3}, [3, 1, 1], range(1, 4, 2), np.array([1, -2])], ids=repr)
def test_only_the_given_rows_and_columns_move(rng, rows):
    x = rng.normal(size=(5, 4))
    moved, grad = np.zeros(x.shape, bool), cos(x)
    grad[0] = 9

    def f(given):
        moved[given != x] = True
        return loss(given)

    report = gx.check(f, x, grad, rows=rows, cols=[2])
    assert report and "these alone" in str(report)
    assert np.argwhere(moved).tolist() == [[1, 2], [3, 2]]
    coverage = report.coverage
    assert (coverage.examined, coverage.total, coverage.nonzero_outside) == (2, 20, 18)


def test_wrt_holds_the_other_leaves_fixed(rng):
    x = {"a": rng.normal(size=3), "b": {"c": rng.normal(size=3)}}
    grad = {"b": {"c": cos(x["b"]["c"])}}

    def f(p):
        return loss(p["a"]) + loss(p["b"]["c"])

    assert gx.check(f, x, grad, wrt=[("b", "c")])
    assert gx.check(f, x, grad).findings[0].path == ("a",)


@pytest.mark.parametrize("form", ["rows", "csr", "coo"])
def test_a_sparse_claim_is_never_made_dense(rng, form):
    table, ids = rng.normal(size=(100_000, 16)), np.array([5, 70_000, 5])
    values = cos(table[ids])

    def check():
        at = (np.repeat(ids, 16), np.tile(np.arange(16), 3))
        matrix = scipy.sparse.coo_array((values.ravel(), at), table.shape)
        claim = gx.RowSparse(ids, values) if form == "rows" else matrix.asformat(form)
        return gx.check(lambda t: loss(t[ids]), table, claim, inplace=True)

    tracemalloc.start()
    report, peak = check(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report and peak < table.nbytes / 4
    values[1, 3] += 1
    assert check().findings[0].index == (70_000, 3)


def test_counts_may_be_written_as_floats(rng):
    x = rng.normal(size=50)
    report = gx.check(loss, x, cos(x), policy=gx.Sample(1e1), max_evals=1e30)
    assert report and report.coverage.examined == 10


def nested(depth):
    return [nested(depth - 1)] if depth else np.ones(2)


X = np.ones((3, 2))


@pytest.mark.parametrize(
    ("f", "x", "options", "error", "message"),
    [
        (loss, X, {"grad": np.ones((2, 3))}, ValueError, r"grad has shape \(2, 3\).*\(3, 2\)"),
        (lambda p: loss(p["a"]), {"a": X}, {"grad": {"b": X}}, ValueError, "key 'b'"),
        (loss, [X, X], {"grad": [X]}, ValueError, "length 1.*length 2"),
        (loss, X, {"grad": X, "rows": [3]}, IndexError, "rows holds 3"),
        (loss, X, {"grad": X, "cols": [2]}, IndexError, "cols holds 2"),
        (loss, X, {"grad": X, "rows": []}, ValueError, "rows is empty"),
        (loss, X, {"grad": X, "rows": [0.5]}, TypeError, "rows holds float"),
        (loss, X, {"grad": gx.RowSparse([7], X[:1])}, IndexError, "ids holds 7"),
        (loss, np.arange(3), {"grad": np.ones(3)}, ValueError, "nothing to differentiate"),
        (loss, np.ones(0), {"grad": np.ones(0)}, ValueError, "nothing to differentiate"),
        (lambda p: loss(p[0]), (X, 2), {"grad": (X, 1.0)}, ValueError, r"grad\[1\] is not zero"),
        (loss, {"a": X}, {"grad": {}, "wrt": "b"}, ValueError, r"wrt names x\['b'\]"),
        (np.sin, X, {"grad": X}, ValueError, "reduce="),
        (lambda x: np.log(-x).sum(), X, {"grad": X}, ValueError, "not finite at x"),
        (
            loss,
            np.broadcast_to(1.0, 3),
            {"grad": X[:, 0], "inplace": True},
            ValueError,
            "read-only",
        ),
        (loss, nested(101), {"grad": cos}, ValueError, "more than 100 levels"),
        (loss, X, {}, TypeError, "no claim"),
        (loss, X, {"grad": X, "rtol": -1}, ValueError, "rtol is -1"),
        (loss, X, {"grad": X, "rtol": "1e-3"}, TypeError, "rtol is '1e-3'"),
        (loss, X, {"grad": X, "policy": gx.Sample(0)}, ValueError, "at least 1"),
        (loss, X, {"grad": X, "policy": gx.Sample(2.5)}, TypeError, "n is 2.5"),
        (loss, X, {"grad": X, "policy": gx.Exhaustive(step="h")}, TypeError, "step is 'h'"),
        (loss, X, {"grad": X, "policy": gx.Exhaustive(atol=None)}, TypeError, "atol is None"),
        (loss, X, {"grad": X, "kwargs": 3}, TypeError, "kwargs is"),
        (loss, X, {"grad": X, "examples": 3}, TypeError, "examples is"),
        (loss, X, {"grad": cos, "hvp": X}, TypeError, r"hvp\(x, v\)"),
    ],
)
def test_bad_input_is_named(f, x, options, error, message):
    with pytest.raises(error, match=message):
        gx.check(f, x, **options)


def test_a_type_that_cannot_be_checked_may_be_held_fixed():
    small = np.ones(3, pytest.importorskip("ml_dtypes").float8_e4m3fn)
    x, claim = {"a": np.ones(3), "w": small}, {"a": np.ones(3)}
    assert gx.check(lambda x: x["a"] @ x["w"].astype(float), x, claim, wrt="a")
    for wrt in (None, "w"):
        with pytest.raises(TypeError, match="float8_e4m3fn cannot be checked"):
            gx.check(lambda x: x["a"].sum(), x, claim, wrt=wrt)
