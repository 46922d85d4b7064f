// The rule for a verdict. docs/method.md says the same.
//
// An entry g of a right claim may be off by
//
//   tolerance = relative * |g| + absolute * mean + cancellation * rms + floor
//
// where `mean` and `rms` are those of the magnitudes of its array's non-zero claims, and `floor` is
// a few roundings of what the claim's type cannot hold: its least number, and the gradient of all
// the other arrays together. A claim that is read from a step also has one rounding of x.
//
//   fail:  |measured - claimed| > tolerance + error, for a slope whose estimate has converged
//   pass:  for every array, no such disagreement was seen, and
//            |measured - claimed| + error < earning_share * |claimed|
//          in norm or along the claim; or else the slope and the claim are both zero
#pragma once

#include "engine/calling/claim.hpp"
#include "engine/calling/probe.hpp"

namespace gradcheck {

// Just short of a half, so that a claim that is zeroed, negated, halved or doubled cannot pass.
constexpr double earning_share = 0.45;

struct Tolerances {
  double relative, absolute, cancellation;
};

// In half precision they are a few roundings, and a chain of them where terms cancel. In the wider
// types they leave room for fast approximations, and a few large entries do not set them for all.
constexpr Tolerances tolerances_of(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return {1e-2, 0, 6e-2};
    case DType::float16:
      return {4e-3, 0, 1.5e-2};
    case DType::float32:
      return {2e-3, 2e-3, 1e-4};
    default:
      return {1e-4, 5e-5, 1e-9};
  }
}

class Tolerance {
 public:
  // `written_for` is the real type of a formula that is run in a wider one. It is held to the row
  // of float32, and may have a constant that is rounded to its own type.
  explicit Tolerance(std::optional<double> rtol, DType written_for = DType::float64)
      : rtol_(rtol), written_for_(written_for) {}

  bool is_default() const { return !rtol_; }
  bool is_of_formula() const { return is_default() && written_for_ != DType::float64; }

  // For an entry of this leaf; or for one as large, that was computed in another type, and keeps
  // of the other arrays only what `cancelled_in` would leave.
  Allowance entry(const ClaimedGradient& claim, std::size_t leaf) const;
  Allowance entry(const ClaimedGradient& claim, std::size_t leaf, DType dtype,
                  std::optional<DType> cancelled_in = {}) const;

  // For the change along a direction, in which many entries' errors add up.
  double along(const ClaimedGradient& claim, const Direction& direction,
               const Prediction& prediction) const;

  // The type whose rounding the claim may carry.
  DType rounding_type(const ClaimedGradient& claim, std::size_t leaf) const;

  // The signal of a claim that is only what rounding has left of terms that cancel.
  static double cancelled(const ClaimedGradient& claim, DType dtype);

 private:
  std::optional<double> rtol_;
  DType written_for_;
};

// The error in one entry that is sure to be beyond an allowance, in units of the leaf's rms.
double resolution_of(Allowance allowance, const ClaimedGradient& claim, std::size_t leaf);

}  // namespace gradcheck
