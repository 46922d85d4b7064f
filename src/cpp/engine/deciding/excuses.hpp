// The innocent explanations of a difference between the claim and a measurement. A claim is wrong
// only where none of them holds.
#pragma once

#include "engine/deciding/ladder.hpp"

namespace gradcheck {

// The bar of a proof. It is held against the noise of a single reading even where several are
// averaged, since rounding errors at nearby steps need not be independent.
constexpr double proof_sigmas = 3.5;

// A slope that is known to the first fraction is surely that of a smooth function. Up to the
// second, its steps have at least converged.
constexpr double sharp = 0.01;
constexpr double converged = 0.1;

class Excuses {
 public:
  Excuses(Prober& prober, const Direction& direction) : prober_(prober), direction_(direction) {}

  // All that a right claim may be off by in this reading, apart from noise.
  double allowed(const Reading& reading) const;
  bool accuses(const Reading& reading, double bar) const;

  // The steps below the accusing one do not bear it out. This takes no evaluations.
  bool step_is_too_long(const Ladder& ladder, const Reading& accuser) const;

  // The claim is the slope on one side of a jump.
  bool is_beside_jump(const Ladder& ladder, const Reading& accuser);

  // The claim is the slope on some side of a tie.
  bool is_subgradient(const Ladder& ladder, const Reading& accuser, bool near_ties);

  // The difference lies in outputs that moved by less than their last place.
  bool is_rounded_away(const Reading& accuser);

  // f stops iterating at a tolerance, and the claim is the slope of what it approaches.
  bool is_within_tolerance(const Reading& accuser);

  // In a noisy loss, kinks on both sides of x may be too near to resolve, and cancel each other's
  // gap. That is rare, so it explains one or two entries and no more.
  bool may_hide_kinks(const Reading& accuser) const;

 private:
  bool is_group() const { return direction_.region.size() > 1; }

  Reading finest_accuser(const Ladder& ladder, const Reading& accuser);

  Prober& prober_;
  const Direction& direction_;
};

}  // namespace gradcheck
