// What the engine expects of each floating-point type.
#pragma once

#include <gradcheck/array.hpp>

#include <algorithm>

namespace gradcheck {

struct Precision {
  double epsilon;  // the widest spacing of its numbers, relative to them
  double tiny;     // the smallest normal number
  double huge;     // the largest finite number

  // A right claim may be off by relative * |entry| + absolute * rms. In half precision that is a
  // few roundings, and a chain of them where terms cancel. In the wider types it leaves room for
  // fast approximations and for solvers that stop at a tolerance.
  double relative;
  double absolute;

  // Where the truth is zero, the claim is what is left of terms that cancel: this many roundings of
  // f over the scale of x.
  double dust;

  // Residuals below `gate` are agreement without more ado, and evaluations are spent on a finer
  // resolution until it is `target`. Both are in units of the claim's root mean square.
  double gate;
  double target;

  // How far the weight of a faint output may be raised. A claim is commonly accurate only on the
  // scale of the largest outputs, which leaves digits to spare in float64 alone.
  double boost;

  double rung_ratio;  // between the steps of a ladder; no whole number, lest they alias alike
  bool is_half() const { return epsilon > 1e-4; }
};

inline Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return {0x1p-7, 0x1p-126, 3e38, 1e-2, 6e-2, 1, 0.1, 3, 1, 2.9};
    case DType::float16:
      return {0x1p-10, 0x1p-14, 65504, 4e-3, 1.5e-2, 1, 0.05, 2, 1, 3.7};
    case DType::float32:
      return {0x1p-23, 0x1p-126, 3e38, 2e-3, 2e-3, 32, 0.01, 0.2, 1, 4.3};
    default:
      return {0x1p-52, 0x1p-1022, 1e308, 1e-4, 5e-5, 1e4, 5e-5, 2e-3, 1e10, 8.7};
  }
}

// The floating-point types are declared coarsest first.
inline DType coarser(DType a, DType b) { return std::min(a, b); }

}  // namespace gradcheck
