#include <gradcheck/testing.hpp>

#include <doctest/doctest.h>

#include "helpers.hpp"

using namespace gradcheck;
using namespace gradcheck::testing;

TEST_CASE("a seed gives what it gives in Python, and the generator moves on") {
  Generator rng(7);
  CHECK(random_string(12, rng) == "vmNfUQi6K5e4");
  CHECK(random_string(12, rng) != "vmNfUQi6K5e4");
}

TEST_CASE("sequence dimensions multiply to the lengths") {
  Generator rng;
  const auto starts = subsequence_starts(sequence_starts(95, rng), rng);
  const auto dims = sequence_dims(starts, rng);
  REQUIRE(dims.size() + 1 == starts.size());
  for (std::size_t i = 0; i < dims.size(); ++i) {
    CHECK(dims[i][0] * dims[i][1] == starts[i + 1] - starts[i]);
  }
  CHECK(starts.back() == 95);
}

TEST_CASE("a sparse matrix is the same on a device") {
  FakeDevice device;
  Generator rng;
  for (const bool with_values : {true, false}) {
    const SparseMatrix matrix = random_sparse_matrix(20, 30, rng, with_values);
    const SparseMatrix placed = matrix.to(&device);
    CHECK(placed.columns.array.device == &device);
    CHECK_NOTHROW(assert_matrix_equal(placed, matrix));
    CHECK_THROWS_AS(assert_matrix_equal(placed, random_sparse_matrix(20, 30, rng)), Mismatch);
  }
}

TEST_CASE("a mismatch on a device is named") {
  FakeDevice device;
  std::vector<float> a{1, 2, 3, 4}, b{1, 2.5, 3, 5};
  const OwnedArray placed = copy_to(&device, view(a, {2, 2}));
  CHECK_THROWS_WITH_AS(assert_matrix_equal(placed.array, view(b, {2, 2})),
                       "2 entries differ in shape (2, 2); the first is a[0, 1] = 2, b[0, 1] = 2.5",
                       Mismatch);
}
