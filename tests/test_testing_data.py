"""The random data of gradcheck_ext.testing."""

import string
from collections import Counter

import numpy as np
import pytest
from numpy import inf
from scipy import stats

from gradcheck_ext import testing


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: testing.random_string(20, rng),
        lambda rng: testing.uniform_random(2**60, rng),
        lambda rng: testing.random_sparse_matrix(9, 9, rng=rng).toarray().tolist(),
        lambda rng: testing.sequence_starts(500, rng).tolist(),
        lambda rng: testing.subsequence_starts(range(0, 900, 60), rng).tolist(),
        lambda rng: testing.sequence_dims(range(0, 900, 60), rng).tolist(),
        lambda rng: testing.random_in((0, 1), 3, rng=rng).tolist(),
    ],
)
def test_a_seed_repeats_and_a_generator_moves_on(draw, rng):
    assert draw(1) == draw(1) != draw(2)
    assert draw(np.random.default_rng(0)) == draw(rng) != draw(rng)
    assert draw(None) != draw(None)


def test_a_seed_gives_what_it_gives_in_cpp():
    assert testing.random_string(12, rng=7) == "vmNfUQi6K5e4"


def test_random_string_uses_all_62_characters():
    text = testing.random_string(5000, rng=0)
    assert len(text) == 5000
    assert set(text) == set(string.ascii_letters + string.digits)
    assert testing.random_string(0) == ""


def test_uniform_random_is_unbiased(rng):
    counts = Counter(testing.uniform_random(7, rng) for _ in range(3500))
    assert sorted(counts) == list(range(7))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3
    # A bare modulo would put 3/4 of these in the first 2/3.
    low = [testing.uniform_random(3 * 2**61, rng) < 2**62 for _ in range(3000)]
    assert np.mean(low) == pytest.approx(2 / 3, abs=0.03)
    assert testing.uniform_random(0) == 0


@pytest.mark.parametrize("width", [0, 1, 4, 9, 50, 2**40])
def test_sparse_rows_have_up_to_nine_distinct_columns(width):
    matrix = testing.random_sparse_matrix(400, width, rng=0)
    assert set(np.diff(matrix.indptr)) == set(range(min(width, 9) + 1))
    assert ((matrix.data >= 0) & (matrix.data < 1)).all()
    converted = matrix.to_scipy()
    converted.check_format(full_check=True)
    assert converted.has_canonical_format
    assert converted.shape == (400, width)


def test_equal_nnz_gives_all_rows_one_count():
    counts = set()
    for seed in range(100):
        matrix = testing.random_sparse_matrix(5, 20, equal_nnz=True, rng=seed)
        (count,) = set(np.diff(matrix.indptr))
        counts.add(count)
    assert counts == set(range(1, 10))


def test_a_pattern_converts_to_ones():
    pattern = testing.random_sparse_matrix(6, 12, with_values=False, rng=0)
    assert pattern.data is None
    assert pattern.toarray().sum() == pattern.nnz > 0
    np.testing.assert_array_equal(pattern.to_scipy().toarray(), pattern.toarray())


@pytest.mark.parametrize("batch_size", [1, 2, 9, 10, 11, 1234])
def test_sequences_cover_the_batch_and_are_cut_in_two(batch_size, rng):
    starts = testing.sequence_starts(batch_size, rng)
    lengths = np.diff(starts)
    assert (starts[0], starts[-1], len(lengths)) == (0, batch_size, batch_size // 10 + 1)
    assert (lengths > 0).all()

    finer = testing.subsequence_starts(starts, rng)
    assert (np.diff(finer) > 0).all()
    assert np.isin(starts, finer).all()
    assert np.diff(np.searchsorted(finer, starts)).tolist() == np.minimum(lengths, 2).tolist()


def test_sequence_dims_use_every_divisor():
    dims = testing.sequence_dims(36 * np.arange(300), rng=0)
    assert (dims.prod(axis=1) == 36).all()
    assert set(dims[:, 0]) == {1, 2, 3, 4, 6, 9, 12, 18, 36}


def test_offsets_pass_32_bits():
    assert testing.sequence_dims([0, 1, 2**33 + 1], rng=0).prod(axis=1).tolist() == [1, 2**33]


@pytest.mark.parametrize(
    ("domain", "pieces"),
    [
        ((0, 1), [(0.1, 0.9)]),
        ((2, inf), [(2.1, inf)]),
        ((-inf, 2), [(-inf, 1.9)]),
        ((-inf, inf), [(-inf, -0.1), (0.1, inf)]),
        ((-inf, -1, 1, inf), [(-inf, -1.1), (1.1, inf)]),
        ((-1e308, 1e308), [(-1e308, -1e307), (-1e307, 1e308)]),
        ((1e20, inf), [(np.nextafter(1e20, inf), inf)]),
    ],
)
def test_random_in_keeps_its_margin_and_visits_every_piece(domain, pieces):
    values = testing.random_in(domain, (20, 50), margin=0.1, rng=0)
    assert values.shape == (20, 50)
    assert np.isfinite(values).all()
    inside = np.array([(low <= values) & (values <= high) for low, high in pieces])
    assert inside.any(axis=0).all()
    assert inside.any(axis=(1, 2)).all()


def test_random_in_a_range_gives_its_integers():
    values = testing.random_in(range(10, 0, -3), 100, rng=0)
    assert values.dtype == np.int64
    assert set(values) == {10, 7, 4, 1}


def test_random_in_gives_a_scalar_by_default():
    assert isinstance(testing.random_in((0, 1)), float)
    assert isinstance(testing.random_in(range(3)), np.integer)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: testing.random_string(-1), ValueError, "n is -1"),
        (lambda: testing.uniform_random(2.5), TypeError, "n has type float"),
        (lambda: testing.uniform_random(2**63), ValueError, "n is 9223372036854775808"),
        (lambda: testing.uniform_random(2, rng="x"), TypeError, "rng has type str"),
        (lambda: testing.random_sparse_matrix(2, -1), ValueError, "width is -1"),
        (lambda: testing.sequence_starts(0), ValueError, "batch_size is 0; an empty batch"),
        (lambda: testing.subsequence_starts([0]), ValueError, "empty batch"),
        (lambda: testing.subsequence_starts([1, 2]), ValueError, r"starts\[0\] is 1"),
        (lambda: testing.sequence_dims([0, 2, 2]), ValueError, r"starts\[2\] is 2 after 2"),
        (lambda: testing.sequence_dims([[0, 2]]), ValueError, "must be a vector"),
        (lambda: testing.random_in(()), ValueError, "empty"),
        (lambda: testing.random_in(range(0)), ValueError, "empty"),
        (lambda: testing.random_in((1, 0)), ValueError, "empty"),
        (lambda: testing.random_in((0, np.nan)), ValueError, "empty"),
        (lambda: testing.random_in((0, 0.015)), ValueError, "empty with margin 0.01"),
        (lambda: testing.random_in((0, 1, 2)), ValueError, "two ends of each interval"),
        (lambda: testing.random_in((0, 2, 1, 3)), ValueError, "not overlap"),
        (lambda: testing.random_in((0, 1), margin=-1), ValueError, "margin is -1"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
