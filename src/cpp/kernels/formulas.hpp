// What gradcheck::ops computes for one entry. Every instruction set and device uses these.
#pragma once

#include "kernels/elementary.hpp"
#include "kernels/random.hpp"

namespace gradcheck::toolkit {

// clang-format off
enum class Op {
  tanh, dtanh, sigmoid, dsigmoid, relu, drelu, exp, log, square, sqrt,  // of one input
  clip, inv_sqrt, dropout, xe_ll, xe_dx,                                // of two
};
// clang-format on
constexpr int op_count = static_cast<int>(Op::xe_dx) + 1;

// A comparison alone would turn a NaN input into an ordinary number.
template <class T>
GRADCHECK_INLINE T unless_nan(T input, T value) {
  return input != input ? input : value;
}

// Operations of one input ignore b.
template <Op op, class T>
GRADCHECK_INLINE T evaluate(T a, T b) {
  switch (op) {
    case Op::tanh:
      return elementary::tanh(a);
    case Op::dtanh:
      return (1 - a) * (1 + a);
    case Op::sigmoid:
      return elementary::sigmoid(a);
    case Op::dsigmoid:
      return (1 - a) * a;
    case Op::relu:
      return a <= 0 ? 0 : a;
    case Op::drelu:
      return unless_nan<T>(a, a > 0 ? 1 : 0);
    case Op::exp:
      return elementary::exp(a);
    case Op::log:
      return elementary::log(a);
    case Op::square:
      return a * a;
    case Op::sqrt:
      return elementary::sqrt(a);
    case Op::clip:
      return unless_nan(b, a > b ? b : a < -b ? -b : a);
    case Op::inv_sqrt:
      return a / (elementary::sqrt(b) + T(1e-4));
    case Op::dropout:
      return unless_nan(b, a > b ? 0 : 1 / (1 - a));
    case Op::xe_ll:
      return unless_nan(b, elementary::log((b > T(0.5) ? a : 1 - a) + T(1e-10)));
    case Op::xe_dx:
      return (b - a) / (a * (1 - a) + T(1e-6));
  }
  __builtin_unreachable();
}

// What norm2one multiplies a row by.
GRADCHECK_INLINE double row_scale(double sum_of_squares) {
  return 1 / elementary::sqrt(1e-6 + sum_of_squares);
}

// The interval that ops::random draws from.
template <class T>
struct Interval {
  T low;
  T width;
  T last;  // the largest value allowed: low + u * width can round up to the open end
};

// Entries are drawn in pages, each with keys of its own, because counters have 32 bits.
constexpr std::int64_t random_page_size = std::int64_t{1} << 20;

struct RandomPage {
  std::uint64_t key, second_key;
};

GRADCHECK_INLINE RandomPage random_page(std::uint64_t seed, std::int64_t page) {
  const std::uint64_t key = derive_key(derive_key(seed, 0), page);
  return {key, derive_key(key, 0)};
}

template <class T>
GRADCHECK_INLINE T uniform(Interval<T> interval, RandomPage page, std::uint32_t entry) {
  // Signed 32-bit integers are the ones that every vector unit converts.
  const auto high = static_cast<std::int32_t>(random_bits(page.key, entry) >> 8);
  T unit = T(high) * T(0x1p-24);
  if constexpr (std::is_same_v<T, double>) {
    unit += static_cast<std::int32_t>(random_bits(page.second_key, entry) >> 3) * 0x1p-53;
  }
  const T value = interval.low + unit * interval.width;
  return value < interval.last ? value : interval.last;
}

}  // namespace gradcheck::toolkit
