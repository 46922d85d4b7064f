// A direction in which to move x, and what a probe along it shows.
#pragma once

#include "engine/memory/region.hpp"
#include "kernels/probe_math.hpp"

namespace gradcheck {

// Steps are never stored: they follow from this and the entry's ordinal.
struct Direction {
  Region region;
  std::uint64_t key = 0;
  Aim aim = Aim::random;
  Subset subset = Subset::all;
  bool relative = false;
  double density = 1;
  bool blind = false;  // readings take the claim to be zero

  bool is_one_sided() const { return aim == Aim::inward || aim == Aim::outward; }
  bool is_random() const { return aim == Aim::random || is_one_sided(); }

  Direction over(Region other) const {
    return {std::move(other), key, aim, subset, relative, density, blind};
  }
  Direction keyed(std::uint64_t other) const {
    return {region, other, aim, subset, relative, density, blind};
  }
};

// The change of the weighted outputs over two steps, as measured and as claimed, and the scales on
// which their difference is judged. All are in the units of that change.
struct Reading {
  bool valid = false;    // something moved, and f was finite at every point
  bool outside = false;  // something moved, and f was not
  double size = 0;       // of the step, relative to the entries

  double measured = 0;
  double claimed = 0;

  // The spread of `measured`. It is taken from the function's own roughness, which the claim does
  // not enter, and is never less than `rounding`, which follows from the outputs' type alone.
  double noise = 0;
  double rounding = 0;
  double coherence = 1;  // the factor by which the outputs' errors pulling one way has raised it

  // Outputs that did not move may have been held back by rounding. This is the spread of what they
  // could hide between them, though usually most do not depend on these entries at all.
  double unseen = 0;

  double kink = 0;         // the most by which a valid subgradient could differ
  double kink_spread = 0;  // how much it usually does

  double claim_norm = 0;   // the size that `claimed` has when nothing cancels or conspires
  double claim_noise = 0;  // its spread through rounding
  double allowance = 0;    // the most by which a right claim may be off
  double dust = 0;         // the part of that which does not depend on the claim
  double gate = 0;         // a residual below this is agreement, whatever the noise

  // The residual if every entry, and if the least visible one, were off by its leaf's scale.
  double length = 0;
  double unit = 0;
  std::vector<std::pair<std::size_t, double>> shortest;  // the least distance in each leaf

  double distance = 0;  // the length of the two steps in x's own units
  double swing = 0;     // how far the outputs moved at all
  double outputs = 0;   // how many did

  double residual() const { return measured - claimed; }
  double spread() const { return std::hypot(noise, kink_spread, claim_noise); }
  double significance() const { return std::abs(residual()) / spread(); }
  bool is_flat() const { return outputs == 0; }

  // Comparable across steps.
  double deviation() const { return residual() / length; }
  double error() const { return std::hypot(noise, kink_spread) / length; }
};

// Standard deviations that make a difference worth believing.
constexpr double sigmas = 4;

// Outputs that make one reading's noise estimate steady.
constexpr double many_outputs = 16;

// Noise up to this many times the outputs' own rounding is no more than that rounding.
constexpr double bare_rounding = 2.5;

}  // namespace gradcheck
