// Readings along one direction at ever smaller steps (after Ridders). A right claim's deviation
// falls with the error; a wrong one's levels off.
#pragma once

#include "engine/prober.hpp"

namespace gradcheck {

struct Ladder {
  std::vector<Reading> rungs;  // the valid ones, largest step first

  bool met_edge = false;   // f was not defined at some step
  bool kinked = false;     // the error does not fall with the step
  bool too_fine = false;   // f varies faster than x's type can follow
  bool staircase = false;  // f is rounded inside, so the smallest steps were dropped
  bool ambiguous = false;  // the claim is right on each stair of f, but not for their slope

  const Reading& best() const;  // the most precise
  double usual_size = 0;
};

Ladder climb(Prober& prober, const Direction& direction);

}  // namespace gradcheck
