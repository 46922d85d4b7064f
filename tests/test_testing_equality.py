"""The comparisons of gradcheck_ext.testing."""

import numpy as np
import pytest
from fake_gpu import FakeCupyArray
from numpy import inf, nan
from scipy import sparse

from gradcheck_ext import testing


def floats_after(x, steps):
    for _ in range(steps):
        x = np.nextafter(x, x.dtype.type(inf))
    return x


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (100, 101, True),
        (100, 102, False),
        (0, 0, True),
        (0, 1e-300, False),
        (inf, inf, True),
        (inf, 1, False),
        (nan, nan, False),
    ],
)
def test_approximately_equal_is_relative(a, b, expected):
    assert testing.approximately_equal(a, b, 0.01) is expected
    assert testing.approximately_equal(b, a, 0.01) is expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_may_differ_by_four_ulp(dtype):
    a = np.array([1, -1, 0, -2 * np.finfo(dtype).smallest_subnormal, 1e30], dtype)
    testing.assert_vector_equal(a, floats_after(a, 4))
    with pytest.raises(AssertionError, match="5 entries differ"):
        testing.assert_vector_equal(a, floats_after(a, 5))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([0.0, inf], [-0.0, inf]),
        (np.float32([0.1]), [0.1]),
        (np.uint8([1, 0]), [True, False]),
        ([3], [3.0]),
        ([], []),
    ],
)
def test_equal_vectors(a, b):
    assert testing.assert_vector_equal(a, b) is None


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([nan], [nan]),
        ([inf], [np.finfo(float).max]),
        (np.float32([inf]), [1e300]),
        ([1.0], [-1.0]),
        ([2**62], [2**62 + 1]),
        ([2**62 + 1], [2.0**62]),
    ],
)
def test_unequal_vectors(a, b):
    with pytest.raises(AssertionError, match="1 entry differs"):
        testing.assert_vector_equal(a, b)


def as_tensor(matrix):
    pytest.importorskip("torch")
    return matrix.to_torch()


FORMS = {
    "ours": lambda matrix: matrix,
    "dense": lambda matrix: matrix.toarray(),
    "column-major": lambda matrix: np.asfortranarray(matrix.toarray()),
    "csr": lambda matrix: matrix.to_scipy(),
    "coo": lambda matrix: matrix.to_scipy().tocoo(),
    "device": lambda matrix: FakeCupyArray(matrix.toarray()),
    "sparse tensor": as_tensor,
    "dense tensor": lambda matrix: as_tensor(matrix).to_dense().requires_grad_(),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("a_form", FORMS)
@pytest.mark.parametrize("b_form", ["ours", "dense"])
def test_the_message_names_the_first_mismatch_and_the_count(a_form, b_form):
    def matrix(columns, values):
        return testing.SparseMatrix(
            (2, 3), np.array([0, 1, 3]), np.array(columns), np.array(values)
        )

    a = FORMS[a_form](matrix([0, 1, 2], [1, 2.5, 3]))
    testing.assert_matrix_equal(a, FORMS[b_form](matrix([0, 1, 2], [1, 2.5, 3])))
    with pytest.raises(AssertionError, match=r"2 entries differ.* a\[1, 0\] = 0, b\[1, 0\] = 2.5"):
        testing.assert_matrix_equal(a, FORMS[b_form](matrix([0, 0, 2], [1, 2.5, 3])))


def test_sparse_matrices_are_compared_by_value_without_being_made_dense():
    shape = 2, 2**40
    untidy = sparse.csr_array(([1.0, 0.0, 2.0], [2**39, 5, 2**39], [0, 3, 3]), shape)
    tidy = sparse.csr_array(([3.0], [2**39], [0, 1, 1]), shape)
    testing.assert_matrix_equal(untidy, tidy)
    assert untidy.nnz == 3


def test_shapes_must_match():
    with pytest.raises(AssertionError, match=r"a has shape \(1, 3\) but b has shape \(3, 1\)"):
        testing.assert_matrix_equal(np.zeros((1, 3)), np.zeros((3, 1)))
    with pytest.raises(ValueError, match="must be vectors"):
        testing.assert_vector_equal(np.eye(2), np.eye(2))


@pytest.mark.parametrize(
    ("indptr", "indices", "message"),
    [([0, 2], [0], "a.row_starts"), ([0, 1], [2], "a.columns"), ([0, 2], [0, 1], "a.values")],
)
def test_a_malformed_sparse_matrix_is_refused(indptr, indices, message):
    matrix = testing.SparseMatrix((1, 2), np.array(indptr), np.array(indices), np.ones(1))
    with pytest.raises(ValueError, match=message):
        testing.assert_matrix_equal(matrix, np.ones((1, 2)))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (1.0, 1 + 1e-7, True),
        (1.0, 1.001, False),
        (1j, 1j + 1e-9, True),
        (inf, inf, True),
        (inf, 1e308, False),
        (nan, nan, False),
        (np.uint8(1), np.uint8(2), False),
        (None, None, True),
        (None, {"w": (np.zeros((2, 2)), [0, None])}, True),
        (None, {"w": (np.zeros(2), 1)}, False),
        ({"w": 1, "b": np.zeros(3)}, {"w": 1}, True),
        ({"w": 1, "b": np.ones(3)}, {"w": 1}, False),
        ({"w": 1}, [1], False),
        ({}, 1, False),
        ([1, 2], (1, 2), True),
        ([1, 2], [1, 2, 0], False),
        ([[1, 2]], np.array([[1.0, 2.0]]), True),
        ([1], 1, False),
        (np.ones(3), np.ones((3, 1)), False),
        (np.ones(3), 1.0, False),
        (sparse.eye_array(2), np.eye(2), True),
        (FakeCupyArray(np.eye(2)), np.eye(2), True),
        (("relu", 1), ("relu", 1), True),
        ("relu", "tanh", False),
        ("relu", None, False),
    ],
)
def test_equivalent(a, b, expected):
    assert testing.equivalent(a, b) is expected
    assert testing.equivalent(b, a) is expected


def test_equivalent_takes_tolerances():
    assert testing.equivalent([100], [101], rtol=0.01)
    assert testing.equivalent(0.5, None, atol=0.5)
    assert not testing.equivalent(1e-9, 0, atol=0)
    with pytest.raises(ValueError, match="rtol is -1"):
        testing.equivalent(1, 1, rtol=-1)
