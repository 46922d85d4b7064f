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

// Each is one instruction, and gives the bound if either is NaN.
template <class T>
GRADCHECK_INLINE T at_most(T value, T bound) {
  return value < bound ? value : bound;
}
template <class T>
GRADCHECK_INLINE T at_least(T value, T bound) {
  return value > bound ? value : bound;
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
      return unless_nan(a, at_least(at_most(a, b), -b));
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

// norm2one shrinks a row first if its sum overflows, or would give a scale too small for T. That
// leaves the sum so large that the 1e-6 added to it still does not count.
template <class T>
struct RowShrink {
  static constexpr double largest_sum = std::is_same_v<T, float> ? 0x1p200 : 0x1p1000;
  static constexpr T factor = T(std::is_same_v<T, float> ? 0x1p-50 : 0x1p-300);
  static constexpr int rounds = 2;
};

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

// ops::random gives each page of entries a key of its own, because counters have 32 bits. The
// words random_bits(key, 0), random_bits(key, 1), ... are laid over the page's entries, one for a
// float and two for a double, and uniform() turns each entry's bits into its value.
constexpr std::int64_t random_page_size = std::int64_t{1} << 20;

GRADCHECK_INLINE std::uint64_t random_page_key(std::uint64_t seed, std::int64_t page) {
  return derive_key(derive_key(seed, 0), page);
}

template <class T>
GRADCHECK_INLINE T uniform(Interval<T> interval, elementary::Bits<T> bits) {
  using namespace elementary;
  const auto fraction = bits >> (8 * sizeof(T) - Format<T>::fraction_bits);
  const T unit = reinterpret<T>(reinterpret<Bits<T>>(T(1)) | fraction) - 1;
  return at_most(interval.low + unit * interval.width, interval.last);
}

}  // namespace gradcheck::toolkit
