#include <gradcheck/testing.hpp>

#include <algorithm>
#include <set>
#include <string_view>

#include "kernels/random.hpp"
#include "toolkit/checks.hpp"

namespace gradcheck::testing {

using toolkit::refuse;

namespace {

constexpr Index most_entries_in_a_row = 9;

void require_count(const char* argument, Index count) {
  if (count < 0) refuse(argument, " is ", count, "; it must not be negative");
}

void require_offsets(std::span<const Index> starts) {
  if (starts.size() < 2) refuse("starts describes an empty batch; it needs at least two offsets");
  if (starts[0] != 0) refuse("starts[0] is ", starts[0], "; it must be 0");
  for (std::size_t i = 1; i < starts.size(); ++i) {
    if (starts[i] <= starts[i - 1]) {
      refuse("starts[", i, "] is ", starts[i], " after ", starts[i - 1], "; offsets must increase");
    }
  }
}

// `count` distinct integers in [0, n), every such set being as likely (Floyd's algorithm).
std::set<Index> choose(Index count, Index n, Generator& rng) {
  std::set<Index> chosen;
  for (Index top = n - count; top < n; ++top) {
    if (!chosen.insert(uniform_random(top + 1, rng)).second) chosen.insert(top);
  }
  return chosen;
}

Index random_divisor(Index n, Generator& rng) {
  std::vector<Index> divisors;
  for (Index d = 1; d <= n / d; ++d) {
    if (n % d != 0) continue;
    divisors.push_back(d);
    if (d != n / d) divisors.push_back(n / d);
  }
  return divisors[uniform_random(std::ssize(divisors), rng)];
}

template <class T>
OwnedArray own(std::vector<T>& values) {
  return copy_to(nullptr, Array::packed(values.data(), dtype_of<T>(), {std::ssize(values)}));
}

}  // namespace

std::uint64_t Generator::operator()() { return derive_key(derive_key(seed_, 0), drawn_++); }

SparseMatrix SparseMatrix::to(Device* device) const {
  return {height, width, copy_to(device, row_starts.array), copy_to(device, columns.array),
          values ? std::optional(copy_to(device, values->array)) : std::nullopt};
}

Index uniform_random(Index n, Generator& rng) {
  require_count("n", n);
  if (n == 0) return 0;
  const std::uint64_t range = n;
  const std::uint64_t surplus = -range % range;  // 2^64 mod n: these would favour small results
  std::uint64_t bits = rng();
  while (bits < surplus) bits = rng();
  return static_cast<Index>(bits % range);
}

std::string random_string(Index n, Generator& rng) {
  constexpr std::string_view alphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  require_count("n", n);
  std::string text(n, ' ');
  for (char& letter : text) letter = alphabet[uniform_random(std::ssize(alphabet), rng)];
  return text;
}

SparseMatrix random_sparse_matrix(Index height, Index width, Generator& rng, bool with_values,
                                  bool equal_nnz) {
  require_count("height", height);
  require_count("width", width);
  const Index most = std::min(width, most_entries_in_a_row);
  const Index shared_count = std::min(most, 1 + uniform_random(most, rng));

  std::vector<Index> row_starts{0}, columns;
  for (Index row = 0; row < height; ++row) {
    const Index count = equal_nnz ? shared_count : uniform_random(most + 1, rng);
    for (Index column : choose(count, width, rng)) columns.push_back(column);
    row_starts.push_back(std::ssize(columns));
  }
  SparseMatrix matrix{height, width, own(row_starts), own(columns), std::nullopt};
  if (with_values) {
    std::vector<double> values(columns.size());
    for (double& value : values) value = static_cast<double>(rng() >> 11) * 0x1p-53;
    matrix.values = own(values);
  }
  return matrix;
}

std::vector<Index> sequence_starts(Index batch_size, Generator& rng) {
  if (batch_size < 1) refuse("batch_size is ", batch_size, "; an empty batch has no sequences");
  std::vector<Index> starts{0};
  for (Index cut : choose(batch_size / 10, batch_size - 1, rng)) starts.push_back(cut + 1);
  starts.push_back(batch_size);
  return starts;
}

std::vector<Index> subsequence_starts(std::span<const Index> starts, Generator& rng) {
  require_offsets(starts);
  std::vector<Index> finer{0};
  for (std::size_t i = 1; i < starts.size(); ++i) {
    const Index length = starts[i] - starts[i - 1];
    if (length > 1) finer.push_back(starts[i - 1] + 1 + uniform_random(length - 1, rng));
    finer.push_back(starts[i]);
  }
  return finer;
}

std::vector<std::array<Index, 2>> sequence_dims(std::span<const Index> starts, Generator& rng) {
  require_offsets(starts);
  std::vector<std::array<Index, 2>> dims;
  for (std::size_t i = 1; i < starts.size(); ++i) {
    const Index length = starts[i] - starts[i - 1];
    const Index divisor = random_divisor(length, rng);
    dims.push_back({divisor, length / divisor});
  }
  return dims;
}

}  // namespace gradcheck::testing
