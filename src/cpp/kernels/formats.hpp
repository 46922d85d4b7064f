// The floating-point formats, as conversions to and from `Real`: double for itself, and float
// for the others, which holds them exactly in twice as many lanes.
// All are branch-free, so that
// loops over them vectorise.
#pragma once

#include <gradcheck/array.hpp>

#include <cstdint>
#include <cstring>

#include "kernels/isa.hpp"

namespace gradcheck {

template <class To, class From>
GRADCHECK_INLINE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
struct NativeFormat {
  using Storage = T;
  using Real = T;
  static GRADCHECK_INLINE T widen(T value) { return value; }
  template <class From>
  static GRADCHECK_INLINE T narrow(From value) {
    return static_cast<T>(value);
  }
};

struct BFloat16Format {
  using Storage = std::uint16_t;
  using Real = float;
  static GRADCHECK_INLINE float widen(Storage bits) {
    return same_bits<float>(std::uint32_t{bits} << 16);
  }
  template <class From>
  static GRADCHECK_INLINE Storage narrow(From value) {
    const auto bits = same_bits<std::uint32_t>(static_cast<float>(value));
    return static_cast<Storage>((bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
  }
};

struct Float16Format {
  using Storage = std::uint16_t;
  using Real = float;
  static GRADCHECK_INLINE float widen(Storage half) {
    const std::uint32_t sign = (half & 0x8000u) << 16, rest = half & 0x7fffu;
    const std::uint32_t normal = (rest << 13) + ((rest >= 0x7c00u ? 224u : 112u) << 23);
    const auto tiny = same_bits<std::uint32_t>(static_cast<float>(std::int32_t(rest)) * 0x1p-24f);
    return same_bits<float>(sign | (rest < 0x400u ? tiny : normal));
  }
  template <class From>
  static GRADCHECK_INLINE Storage narrow(From value) {
    const auto bits = same_bits<std::uint32_t>(static_cast<float>(value));
    const std::uint32_t sign = bits >> 16 & 0x8000u, rest = bits & 0x7fffffffu;
    // Adding 0.5 leaves a subnormal's rounded mantissa in the low bits.
    const auto tiny = same_bits<std::uint32_t>(same_bits<float>(rest) + 0.5f) - (126u << 23);
    const std::uint32_t normal = (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1)) >> 13;
    const std::uint32_t huge = rest > 0x7f800000u ? 0x7e00u : 0x7c00u;
    const std::uint32_t finite = rest < 113u << 23 ? tiny : normal;
    return static_cast<Storage>(sign | (rest >= 143u << 23 ? huge : finite));
  }
};

template <class Format, class From>
GRADCHECK_INLINE typename Format::Real rounded(From value) {
  return Format::widen(Format::narrow(value));
}

// Calls `function` with an instance of the format of a floating-point type.
template <class Function>
[[gnu::always_inline]] inline decltype(auto) with_format(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::bfloat16:
      return function(BFloat16Format{});
    case DType::float16:
      return function(Float16Format{});
    case DType::float32:
      return function(NativeFormat<float>{});
    default:
      return function(NativeFormat<double>{});
  }
}

}  // namespace gradcheck
