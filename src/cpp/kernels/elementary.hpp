// exp, log, tanh and the sigmoid, within 2.5 ULP over the whole range of float and double.
//
// They select rather than branch, so that a plain loop over them vectorises, and they use no fused
// multiply-add, so that every instruction set gives the same bits. The polynomials are Chebyshev
// fits. Comparisons are arranged so that NaN falls through to the result.
#pragma once

#include <math.h>
#include <string.h>

#include <cstdint>
#include <type_traits>

#include "kernels/isa.hpp"

namespace gradcheck::elementary {

template <class T>
struct Format;

// ln 2 is split so that an exponent times ln2_high is exact.
template <>
struct Format<float> {
  using Bits = std::uint32_t;
  static constexpr int fraction_bits = 23, bias = 127;
  static constexpr float smallest_normal = 0x1p-126f;
  static constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 1.4286068e-06f;
  static constexpr float exp_is_zero = -104, exp_is_infinite = 89;
};

template <>
struct Format<double> {
  using Bits = std::uint64_t;
  static constexpr int fraction_bits = 52, bias = 1023;
  static constexpr double smallest_normal = 0x1p-1022;
  static constexpr double ln2_high = 0x1.62e42fefa2p-1, ln2_low = 7.371002565167799e-13;
  static constexpr double exp_is_zero = -746, exp_is_infinite = 710;
};

template <class T>
using Bits = typename Format<T>::Bits;

// From here to twice this, floats are the integers, and their low bits count them. Adding it
// converts between the two, which SSE2 and AVX2 have no 64-bit instruction for.
template <class T>
constexpr T integer_base = T(Bits<T>{1} << Format<T>::fraction_bits);

template <class To, class From>
GRADCHECK_INLINE To reinterpret(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// clang-format off
GRADCHECK_INLINE float abs(float x) { return fabsf(x); }
GRADCHECK_INLINE double abs(double x) { return fabs(x); }
GRADCHECK_INLINE float sqrt(float x) { return sqrtf(x); }
GRADCHECK_INLINE double sqrt(double x) { return ::sqrt(x); }
GRADCHECK_INLINE float copysign(float x, float sign) { return copysignf(x, sign); }
GRADCHECK_INLINE double copysign(double x, double sign) { return ::copysign(x, sign); }
// clang-format on

// Given `condition ? 0 : x`, GCC works out all that follows for both cases and selects at each use.
template <class T>
GRADCHECK_INLINE T zero_if(bool condition, T x) {
  return reinterpret<T>(reinterpret<Bits<T>>(x) & (condition ? 0 : ~Bits<T>{0}));
}

// c0 + c1 x + ..., two terms at a time, which halves the chain of dependent operations.
template <class T, class... Rest>
GRADCHECK_INLINE T polynomial(T x, T c0, T c1, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0 + c1 * x;
  } else if constexpr (sizeof...(rest) == 1) {
    return (c0 + c1 * x) + (x * x) * (rest, ...);
  } else {
    return (c0 + c1 * x) + (x * x) * polynomial(x, rest...);
  }
}

// (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2.
GRADCHECK_INLINE float exp_tail(float r) {
  return polynomial(r, 0.5f, 0.16666576f, 0.041666556f, 0.008363195f, 0.0013926204f);
}
GRADCHECK_INLINE double exp_tail(double r) {
  return polynomial(r, 0.5000000000000001, 0.16666666666666669, 0.04166666666662404,
                    0.008333333333330055, 0.0013888888917258759, 0.00019841269863088255,
                    2.4801521225986432e-05, 2.7557268406190795e-06, 2.7620121717381933e-07,
                    2.51004110820149e-08);
}

// (2 atanh(s) / s - 2) / z for z = s^2, |s| <= 3 - 2 sqrt(2).
GRADCHECK_INLINE float log_tail(float z) {
  return polynomial(z, 0.66666687f, 0.39988777f, 0.29580045f);
}
GRADCHECK_INLINE double log_tail(double z) {
  return polynomial(z, 0.666666666666667, 0.3999999999989945, 0.28571428626001427,
                    0.22222211130560726, 0.18182889433757515, 0.15331711346672997,
                    0.14616576421644387);
}

// (tanh(x) / x - 1) / z for z = x^2, |x| <= 0.625.
GRADCHECK_INLINE float tanh_tail(float z) {
  return polynomial(z, -0.33333328f, 0.1333277f, -0.053850908f, 0.02099718f, -0.006096714f);
}
GRADCHECK_INLINE double tanh_tail(double z) {
  return polynomial(z, -0.3333333333333332, 0.13333333333326658, -0.05396825396139557,
                    0.021869488260559115, -0.008863229830925709, 0.0035920589774734554,
                    -0.001455309297534642, 0.0005874372860094381, -0.00023077616269519857,
                    7.959955735264808e-05, -1.724487449484433e-05);
}

// The two factors of e^x = mantissa * 2^n.
template <class T>
struct Exponential {
  T mantissa;
  Bits<T> exponent;  // n, in two's complement in the low bits
};

template <class T>
GRADCHECK_INLINE Exponential<T> split_exp(T x) {
  constexpr T rounder = T(1.5) * integer_base<T>;
  const T rounded = x * T(1.4426950408889634) + rounder;
  const T n = rounded - rounder;
  const T r = (x - n * Format<T>::ln2_high) - n * Format<T>::ln2_low;
  return {1 + (r + (r * r) * exp_tail(r)), reinterpret<Bits<T>>(rounded)};
}

template <class T>
GRADCHECK_INLINE T power_of_two(Bits<T> exponent) {
  return reinterpret<T>((exponent + Format<T>::bias) << Format<T>::fraction_bits);
}

template <class T>
GRADCHECK_INLINE T exp(T x) {
  const auto [mantissa, exponent] = split_exp(x);
  // Two halves of the exponent reach the subnormals and infinity, with one rounding.
  const Bits<T> half = exponent >> 1;
  const T value = mantissa * power_of_two<T>(half) * power_of_two<T>(exponent - half);
  return x < Format<T>::exp_is_zero ? 0 : x > Format<T>::exp_is_infinite ? T(INFINITY) : value;
}

template <class T>
GRADCHECK_INLINE T log(T x) {
  using F = Format<T>;
  const bool subnormal = x < F::smallest_normal;
  const T normal = x * (subnormal ? integer_base<T> : 1);

  // normal = (1 + f) 2^k, with 1 + f between the roots of 1/2 and 2.
  const auto root_half = reinterpret<Bits<T>>(T(0.7071067811865476));
  const auto bits = reinterpret<Bits<T>>(normal) + (reinterpret<Bits<T>>(T(1)) - root_half);
  const T f = reinterpret<T>((bits & ((Bits<T>{1} << F::fraction_bits) - 1)) + root_half) - 1;
  const T k = reinterpret<T>((bits >> F::fraction_bits) | reinterpret<Bits<T>>(integer_base<T>)) -
              (integer_base<T> + F::bias) - (subnormal ? T(F::fraction_bits) : 0);

  // log(1 + f) = 2 atanh(s), rearranged so that the leading term, f, is exact.
  const T s = f / (2 + f);
  const T z = s * s;
  const T value = (f - (s * (f - z * log_tail(z)) - k * F::ln2_low)) + k * F::ln2_high;

  const T special = x == 0 ? -T(INFINITY) : x < 0 ? T(NAN) : x;
  return (x > 0) & (x < T(INFINITY)) ? value : special;
}

template <class T>
GRADCHECK_INLINE T tanh(T x) {
  const T a = abs(x);
  const T near_zero = a + a * ((a * a) * tanh_tail(a * a));
  const auto [mantissa, exponent] = split_exp(2 * a);
  const T far = 1 - 2 / (mantissa * power_of_two<T>(exponent) + 1);
  return copysign(a < T(0.625) ? near_zero : a > 20 ? 1 : far, x);
}

template <class T>
GRADCHECK_INLINE T sigmoid(T x) {
  // e^-|x| never overflows, so the lower tail keeps its subnormals.
  const T a = abs(x);
  const auto [mantissa, exponent] = split_exp(-a);
  const T unbounded = mantissa * power_of_two<T>(exponent + 64) * T(0x1p-64);
  const T e = zero_if(a > -Format<T>::exp_is_zero, unbounded);
  const T sum = 1 + e;
  const T quotient = (x < 0 ? e : 1) / sum;
  const T lost = e - (sum - 1);  // to the rounding of the sum
  return quotient - quotient * lost;
}

}  // namespace gradcheck::elementary
