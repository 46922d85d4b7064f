// Random test data, and assertions of equality.
#pragma once

#include <gradcheck/transfer.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace gradcheck::testing {

// One seed gives the same data on every platform, and in Python.
class Generator {
 public:
  explicit Generator(std::uint64_t seed = 0) : seed_(seed) {}
  std::uint64_t operator()();

 private:
  std::uint64_t seed_, drawn_ = 0;
};

// Compressed sparse rows.
struct SparseMatrix {
  Index height = 0, width = 0;
  OwnedArray row_starts;             // height + 1 integer offsets into the other two
  OwnedArray columns;                // integers
  std::optional<OwnedArray> values;  // without them, every stored entry counts as 1

  // A copy on `device`, or on the host if that is null.
  SparseMatrix to(Device* device) const;
};

// An unbiased integer in [0, n), or 0 when n is 0.
Index uniform_random(Index n, Generator& rng);

// n ASCII letters and digits.
std::string random_string(Index n, Generator& rng);

// Each row has 0 to 9 entries, in distinct and increasing columns, with float64 values in [0, 1).
// With `equal_nnz`, all rows have the same number, from 1 to 9. No row has more than `width`.
SparseMatrix random_sparse_matrix(Index height, Index width, Generator& rng,
                                  bool with_values = true, bool equal_nnz = false);

// The offsets of batch_size / 10 + 1 non-empty sequences, from 0 to batch_size.
std::vector<Index> sequence_starts(Index batch_size, Generator& rng);

// The same offsets, with every sequence longer than 1 cut in two.
std::vector<Index> subsequence_starts(std::span<const Index> starts, Generator& rng);

// For each sequence, two integers whose product is its length.
std::vector<std::array<Index, 2>> sequence_dims(std::span<const Index> starts, Generator& rng);

// |a - b| <= max(|a|, |b|) * epsilon, except that an infinity is close to itself alone.
bool approximately_equal(double a, double b, double epsilon);

// Its message names the first mismatch and how many there are.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// These throw Mismatch unless the shapes are the same, floats are within 4 ULP of the narrower
// dtype, and integers are equal. NaN equals nothing. The arguments may be on any device.
void assert_vector_equal(const Array& a, const Array& b);
void assert_matrix_equal(const Array& a, const Array& b);
void assert_matrix_equal(const SparseMatrix& a, const SparseMatrix& b);
void assert_matrix_equal(const SparseMatrix& a, const Array& b);
void assert_matrix_equal(const Array& a, const SparseMatrix& b);

}  // namespace gradcheck::testing
