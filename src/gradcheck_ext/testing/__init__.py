"""Suites of checks, random test data, and comparisons of arrays and nested values.

Whatever is random takes `rng`: an integer seed, a NumPy generator, or None for fresh entropy.
"""

from ._assertions import approximately_equal, assert_matrix_equal, assert_vector_equal
from ._data import (
    SparseMatrix,
    random_sparse_matrix,
    random_string,
    sequence_dims,
    sequence_starts,
    subsequence_starts,
    uniform_random,
)
from ._domains import random_in
from ._equivalent import equivalent
from ._suite import Case, Result, Results, Suite

__all__ = [
    "Case",
    "Result",
    "Results",
    "SparseMatrix",
    "Suite",
    "approximately_equal",
    "assert_matrix_equal",
    "assert_vector_equal",
    "equivalent",
    "random_in",
    "random_sparse_matrix",
    "random_string",
    "sequence_dims",
    "sequence_starts",
    "subsequence_starts",
    "uniform_random",
]
