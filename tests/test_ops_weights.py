"""squarenorm, norm2one, random, assign and select_elements."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gradcheck_ext import ops

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def normalized(w):
    w = w.astype(np.float64)
    return w / np.sqrt(1e-6 + (w * w).sum(axis=1, keepdims=True))


@each_dtype
@pytest.mark.parametrize("shape", [(), (0, 3), (17,), (3, 4, 5, 6), (300, 1001)])
def test_squarenorm_accumulates_in_double(shape, dtype, instruction_set, rng):
    w = np.asarray(rng.standard_normal(shape), dtype)
    for view in w, w.T, np.flip(w), np.stack([w, w], axis=-1)[..., 0]:
        assert ops.squarenorm(view) == pytest.approx(np.sum(w.astype(float) ** 2), rel=1e-13)


def test_squarenorm_of_float32_does_not_overflow():
    assert ops.squarenorm(np.full(4, 2.0**100, np.float32)) == 2.0**202


@each_dtype
@pytest.mark.parametrize("shape", [(5, 1), (9, 7), (1003, 64), (3, 40_001), (0, 4), (4, 0)])
@pytest.mark.parametrize("order", "CF")
def test_norm2one_divides_every_row(shape, order, dtype, instruction_set, rng):
    room = np.asarray(rng.standard_normal((shape[0], shape[1] + 1)), dtype, order=order)
    w, beside = room[:, 1:], room[:, 0].copy()
    expected = normalized(w)
    ops.norm2one(w)
    assert_allclose(w, expected, rtol=1e-6 if dtype == np.float32 else 1e-13)
    assert_array_equal(room[:, 0], beside)


@pytest.mark.parametrize(
    ("rows", "touched"),
    [
        (0, [0]),
        (np.int32(2), [2]),
        ({3, 1}, [1, 3]),
        ([2, 2, 0], [0, 2]),
        (range(1, 3), [1, 2]),
        (np.array([[3], [0]], np.uint8), [0, 3]),
        ([], []),
    ],
)
def test_norm2one_divides_each_given_row_once(rows, touched, rng):
    w = rng.random((4, 3)) * 1e-3  # small enough for a second division to show
    expected = w.copy()
    expected[touched] = normalized(w[touched])
    ops.norm2one(w, rows)
    assert_allclose(w, expected, rtol=1e-15)


@each_dtype
def test_norm2one_takes_zero_and_huge_rows(dtype):
    huge = np.finfo(dtype).max
    w = np.array([[0, 0], [0.6 * huge, 0.8 * huge], [3 * huge**0.5, 4 * huge**0.5]], dtype)
    ops.norm2one(w)
    assert_allclose(w, [[0, 0], [0.6, 0.8], [0.6, 0.8]], rtol=3 * np.finfo(dtype).eps)


@each_dtype
def test_random_is_uniform_and_independent(dtype):
    w, other = np.empty((2, 2**20 + 50_000), dtype)
    ops.random(w, -2, 3, seed=1)
    ops.random(other, -2, 3, seed=2)
    assert -2 <= w.min() < w.max() < 3
    assert stats.kstest(w[-100_000:], stats.uniform(-2, 5).cdf).pvalue > 1e-3
    for a, b in (w, other), (w[1:], w[:-1]), (w[: -(2**20)], w[2**20 :]):
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(len(a))


def test_random_float64_uses_the_whole_mantissa():
    w = np.empty(100_000)
    ops.random(w)
    assert len(np.unique(w)) == len(w)
    assert np.mean(w * 2.0**52 % 2) == pytest.approx(0.5, abs=0.01)


@each_dtype
def test_random_never_reaches_high(dtype):
    w = np.empty(1000, dtype)
    ops.random(w, 1, np.nextafter(dtype(1), 2))
    assert (w == 1).all()
    ops.random(w, 5, 5)
    assert (w == 5).all()


def test_random_takes_a_generator():
    first, second, again = np.empty((3, 8))
    rng = np.random.default_rng(3)
    ops.random(first, seed=rng)
    ops.random(second, seed=rng)
    ops.random(again, seed=np.random.default_rng(3))
    assert first.tolist() == again.tolist() != second.tolist()


@each_dtype
def test_results_depend_on_neither_threads_nor_strides(dtype, set_threads):
    def results(threads, order):
        set_threads(threads)
        w = np.empty((1500, 1001), dtype, order)
        ops.random(w, seed=7)
        drawn = w.copy()
        ops.norm2one(w)
        return drawn, w, ops.squarenorm(drawn)

    expected = results(1, "C")
    np.testing.assert_equal(results(3, "C"), expected)
    np.testing.assert_equal(results(2, "F"), expected)


def test_assign_copies_across_strides_and_dtypes(rng):
    value = rng.random((700, 30))
    w = np.zeros((30, 700), np.float32).T
    ops.assign(w, value)
    assert_array_equal(w, value.astype(np.float32))


def test_assign_from_an_overlapping_view(rng):
    w = rng.random((50, 50))
    expected = w.T.copy()
    ops.assign(w, w.T)
    ops.assign(w, w)
    assert_array_equal(w, expected)


def test_assign_fills_one_array_or_each_of_a_list():
    a, b = np.zeros((2, 4)), np.zeros(3, np.float32)
    ops.assign(a, 1)
    ops.assign([a[:, ::2], b], 2.5)
    assert a.tolist() == [[2.5, 1, 2.5, 1]] * 2
    assert b.tolist() == [2.5] * 3


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_select_elements_adds(shape):
    out = np.full(shape, 100, np.float32)
    ops.select_elements(out, np.arange(12).reshape(4, 3).T, [3, 0, 1])
    assert out.ravel().tolist() == [109, 101, 105]


def test_select_elements_reads_the_table_before_writing_into_it():
    table = np.arange(9.0).reshape(3, 3)
    ops.select_elements(table[::-1, 0], table, [0, 0, 0])
    assert table[:, 0].tolist() == [6, 6, 6]


def read_only(w):
    return np.broadcast_to(w, w.shape)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: ops.squarenorm(w * 1j), TypeError, "w has dtype complex128"),
        (lambda w: ops.norm2one(w, [0, 3]), IndexError, r"rows\[1\] is 3, but there are 3 rows"),
        (lambda w: ops.norm2one(w, -1), IndexError, r"rows\[0\] is -1"),
        (lambda w: ops.norm2one(w, [0.5]), TypeError, "rows has dtype float64"),
        (lambda w: ops.norm2one(w, [True]), TypeError, "rows has dtype bool"),
        (lambda w: ops.norm2one(w[0]), ValueError, "must be a matrix"),
        (lambda w: ops.norm2one(read_only(w)), ValueError, "w is read-only"),
        (lambda w: ops.random(w, 2, 1), ValueError, "interval is empty"),
        (lambda w: ops.random(w, 0, np.inf), ValueError, "must be finite"),
        (lambda w: ops.random(w, np.nan), ValueError, "low is nan"),
        (lambda w: ops.random(w, seed=-1), ValueError, "seed is -1"),
        (lambda w: ops.random(w, seed=0.5), TypeError, "seed has type float"),
        (lambda w: ops.assign(w, np.zeros(2)), ValueError, r"value has shape \(2,\) but w"),
        (lambda w: ops.assign([w, read_only(w)], 0), ValueError, r"w\[1\] is read-only"),
        (lambda w: ops.assign([w], w * 0), ValueError, "must be a single number"),
        (lambda w: ops.select_elements(w[:, 0], w, [0, 1, 2]), IndexError, r"ids\[2\] is 2"),
        (lambda w: ops.select_elements(w[:, 0], w, [0, 1, -1]), IndexError, r"ids\[2\] is -1"),
        (lambda w: ops.select_elements(w[:, 0], w, [0, 1]), ValueError, r"ids has shape \(2,\)"),
        (lambda w: ops.select_elements(w[0], w, [0, 1, 0]), ValueError, r"out has shape \(2,\)"),
        (lambda w: ops.select_elements(w[0], w[0], [0, 1]), ValueError, "table has shape"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(call, error, message):
    w = np.full((3, 2), 7.0)
    with pytest.raises(error, match=message):
        call(w)
    assert (w == 7).all()
