// The limits of each floating-point type.
#pragma once

#include <gradcheck/array.hpp>

#include <algorithm>

namespace gradcheck {

struct Precision {
  double epsilon;  // the widest spacing of its numbers, relative to them
  double tiny;     // the smallest normal number
  double huge;     // the largest finite number
};

constexpr Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return {0x1p-7, 0x1p-126, 3e38};
    case DType::float16:
      return {0x1p-10, 0x1p-14, 65504};
    case DType::float32:
      return {0x1p-23, 0x1p-126, 3e38};
    default:
      return {0x1p-52, 0x1p-1022, 1e308};
  }
}

constexpr double epsilon_of(DType dtype) { return precision_of(dtype).epsilon; }

// The floating-point types are declared coarsest first.
constexpr DType coarser(DType a, DType b) { return std::min(a, b); }
constexpr bool is_half(DType dtype) { return dtype < DType::float32; }

}  // namespace gradcheck
