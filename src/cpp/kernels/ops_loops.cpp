#include "kernels/ops_loops.hpp"

#include <utility>

namespace gradcheck::toolkit {
namespace {

template <Op op, class T>
void elementwise(T* out, const T* a, const T* b, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) out[i] = evaluate<op>(a[i], b[i]);
}

template <class T>
double sum_of_squares(const T* values, Index count) {
  // A fixed number of partial sums, so that the vector width does not change the order of adding.
  constexpr int lanes = 16;
  double sums[lanes] = {};
  const Index whole = count - count % lanes;
  for (Index i = 0; i < whole; i += lanes) {
#pragma omp simd
    for (int lane = 0; lane < lanes; ++lane) {
      const double value = values[i + lane];
      sums[lane] += value * value;
    }
  }
  double quarters[4];
  for (int i = 0; i < 4; ++i) quarters[i] = (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12]);
  double total = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
  for (Index i = whole; i < count; ++i) total += double{values[i]} * values[i];
  return total;
}

template <class T>
void multiply(T* values, Index count, T factor) {
  for (Index i = 0; i < count; ++i) values[i] *= factor;
}

template <class T>
void normalize(T* row, Index count) {
  using Shrink = RowShrink<T>;
  double sum = sum_of_squares(row, count);
  for (int round = 0; sum > Shrink::largest_sum && round < Shrink::rounds; ++round) {
    multiply(row, count, Shrink::factor);
    sum = sum_of_squares(row, count);
  }
  multiply(row, count, T(row_scale(sum)));
}

template <class T>
void fill_uniform(T* out, Index first, Index count, Interval<T> interval, std::uint64_t seed) {
  constexpr int batch = 256, words_per_entry = sizeof(T) / sizeof(std::uint32_t);
  static_assert(random_page_size % batch == 0);
  while (count > 0) {
    const std::uint64_t key = random_page_key(seed, first / random_page_size);
    const auto counter = static_cast<std::uint32_t>(first % random_page_size * words_per_entry);
    const auto length = static_cast<int>(at_most(count, batch - first % batch));
    // Two loops, so that the hash fills whole vectors with 32-bit words for doubles too.
    std::uint32_t words[batch * words_per_entry];
    for (int i = 0; i < length * words_per_entry; ++i) words[i] = random_bits(key, counter + i);
    for (int i = 0; i < length; ++i) {
      elementary::Bits<T> bits;
      memcpy(&bits, words + i * words_per_entry, sizeof bits);
      out[i] = uniform(interval, bits);
    }
    out += length;
    first += length;
    count -= length;
  }
}

template <class T, int... ops>
constexpr Loops<T> loops(std::integer_sequence<int, ops...>) {
  return {{elementwise<Op{ops}, T>...}, sum_of_squares<T>, normalize<T>, fill_uniform<T>};
}

constexpr std::make_integer_sequence<int, op_count> every_op;

}  // namespace

constinit const LoopTable GRADCHECK_ISA::loop_table{loops<float>(every_op),
                                                    loops<double>(every_op)};

}  // namespace gradcheck::toolkit
