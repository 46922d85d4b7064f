// The only way to a failing verdict: one derivative, measured with all due suspicion.
#pragma once

#include "engine/deciding/ladder.hpp"

namespace gradcheck {

struct Measurement {
  enum class Outcome { agrees, differs, unknown };
  Outcome outcome = Outcome::unknown;

  // For one entry these are slopes, and for a group they are per unit of distance.
  double claimed = 0;
  double measured = NAN;
  double error = HUGE_VAL;
  double allowance = 0;

  double size = 0;  // of the step that they come from
  bool flat = false;
  bool tentative = false;  // it differs, but by no more than a pair of unseen kinks could make it
  bool kinked = false;
  bool diverges = false;  // the slope grows without end as the step shrinks
  std::vector<StepResidual> residuals{};

  bool differs() const { return outcome == Outcome::differs; }

  static Measurement from(const Reading& reading, double sign = 1);
};

Direction entry_direction(Index ordinal);
std::vector<StepResidual> residuals_of(const Ladder& ladder);

// `near_ties` says that f has shown kinks, where moving one entry alone can mislead.
Measurement measure(Prober& prober, const Direction& direction, bool near_ties);

// The slope of one entry, whatever the claim is.
Measurement measure_slope(Prober& prober, Index ordinal);

// For one more entry when the verdict already stands: two readings if they leave no doubt.
Measurement measure_again(Prober& prober, Index ordinal, double size);

}  // namespace gradcheck
