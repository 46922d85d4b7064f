// Readings along one direction at ever smaller steps (after Ridders). A right claim's deviation
// falls with the error; a wrong one's levels off. Steps that would mislead are left out: those
// that jump over a feature of f, and those that fit on one stair of its inner rounding.
#pragma once

#include "engine/calling/prober.hpp"

namespace gradcheck {

// The step that a ladder starts from. The outer points are then half an entry's size away.
constexpr double top_size = 0.25;

struct Ladder {
  std::vector<Reading> rungs;  // the valid ones, largest step first
  double usual_size = 0;

  bool met_edge = false;    // f was not defined at some step
  bool kinked = false;      // the gap between the sides does not close as the step shrinks
  bool unresolved = false;  // f is rough down to the least step: it jumps, or is too fine for x
  bool staircase = false;   // f rounds inside, so the smallest steps are of no use
  bool ambiguous = false;   // the claim is right on each stair of f, but not for their slope

  const Reading& best() const;  // the most precise
};

Ladder climb(Prober& prober, const Direction& direction);

}  // namespace gradcheck
