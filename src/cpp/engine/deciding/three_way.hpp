// The three-way test along one direction. It is the only way to a failing verdict.
#pragma once

#include "engine/deciding/measurement.hpp"

namespace gradcheck {

enum class Decision { inside, outside, undecided };

// Of a residual's interval, against the tolerance.
constexpr Decision decide(double residual, double error, double tolerance) {
  const double off = residual < 0 ? -residual : residual;
  return off + error <= tolerance  ? Decision::inside
         : off - error > tolerance ? Decision::outside
                                   : Decision::undecided;
}

// A slope is as good as zero below this share of how steep f is elsewhere.
constexpr double level_share = 1e-3;

struct Measurement {
  Direction direction;
  Decision decision = Decision::undecided;
  std::string doubt{};  // why a disagreement that was seen is no proof

  // For one entry these are slopes, and for a group they are per unit of distance.
  double claimed = 0;
  double measured = NAN;
  double error = HUGE_VAL;

  double size = 0;  // of the step that they come from
  Smoothness smoothness = Smoothness::unresolved;
  bool flat = false;
  bool level = false;  // both are zero beside how far f moves, or lie on a well-known kink
  std::vector<StepResidual> residuals{};

  Index ordinal() const { return direction.region.front(); }
  bool is_wrong() const { return decision == Decision::outside; }
  bool earns_pass() const {
    return level || std::abs(measured - claimed) + error < earning_share * std::abs(claimed);
  }
};

// `atol` is a difference in slope that is always allowed.
Measurement test(Inquiry& inquiry, const Direction& direction, std::optional<double> first = {},
                 double atol = 0);

// The same numbers, without a decision.
Measurement measurement_of(const Inquiry& inquiry, const Slope& slope);

// What one entry's measurement is worth to its array.
Bound bound_of(const Inquiry& inquiry, const Measurement& entry);

}  // namespace gradcheck
