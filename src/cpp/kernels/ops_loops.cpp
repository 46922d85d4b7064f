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
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    for (int lane = 0; lane < lanes; ++lane) {
      const double value = values[i + lane];
      sums[lane] += value * value;
    }
  }
  double total = 0;
  for (; i < count; ++i) total += double{values[i]} * values[i];
  for (int lane = 0; lane < 4; ++lane) {
    total += (sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12]);
  }
  return total;
}

template <class T>
void multiply(T* values, Index count, double factor) {
  for (Index i = 0; i < count; ++i) values[i] = static_cast<T>(values[i] * factor);
}

template <class T>
void normalize(T* row, Index count) {
  double sum = sum_of_squares(row, count);
  // Finite doubles can overflow when squared, which would turn the row into zeros. Each round
  // leaves a sum so large that the 1e-6 added to it still does not count.
  for (int round = 0; std::is_same_v<T, double> && sum == INFINITY && round < 2; ++round) {
    multiply(row, count, 0x1p-300);
    sum = sum_of_squares(row, count);
  }
  multiply(row, count, row_scale(sum));
}

template <class T>
void fill_uniform(T* out, Index first, Index count, Interval<T> interval, std::uint64_t seed) {
  while (count > 0) {
    const RandomPage page = random_page(seed, first / random_page_size);
    const Index left = random_page_size - first % random_page_size;
    const auto start = static_cast<std::uint32_t>(first % random_page_size);
    const auto length = static_cast<std::int32_t>(count < left ? count : left);
    for (std::int32_t i = 0; i < length; ++i) out[i] = uniform(interval, page, start + i);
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
