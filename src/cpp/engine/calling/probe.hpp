// A direction in which to move x, and the sums that points along it give.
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

  static Direction entry(Index ordinal) { return {Region::entry(ordinal), 0, Aim::up}; }

  bool is_entry() const { return region.size() == 1; }
  bool is_one_sided() const { return aim == Aim::inward || aim == Aim::outward; }
  bool is_random() const { return aim == Aim::random || is_one_sided(); }
  bool follows_claim() const { return aim == Aim::claim || subset == Subset::unclaimed; }

  Direction over(Region other) const {
    return {std::move(other), key, aim, subset, relative, density};
  }
  Direction keyed(std::uint64_t other) const {
    return {region, other, aim, subset, relative, density};
  }
};

// The finite differences of f at one step. The claim does not enter them. All from `change` on are
// in the units of the weighted sum of the outputs.
struct Differences {
  bool valid = false;    // something moved, and f was finite at every point
  bool outside = false;  // something moved, and f was not
  double size = 0;       // of the step, relative to the entries
  double distance = 0;   // the length of two steps, in the units of x
  double outputs = 0;    // how many moved
  double freedom = 0;    // the degrees of freedom of `roughness`

  double change = 0;  // over two steps
  double swing = 0;   // how far the outputs moved at all

  // Two estimates of the spread of `change`: from the third and fourth differences, which hold
  // noise, truncation and kinks, and from the type of the outputs that moved.
  double roughness = 0;
  double rounding = 0;
  double rounding_at_x = 0;  // what that would be for a very small step

  // At a kink, the one-sided slopes give change + gap and change - gap. The other two are the sum
  // and the root sum of squares of the outputs' own gaps, less what rounding explains.
  double gap = 0;
  double kinks = 0, kink_spread = 0;

  double slope() const { return change / distance; }
  double noise() const { return std::max(roughness, rounding); }
  bool is_flat() const { return outputs == 0; }
};

// How one array moved, over two steps.
struct LeafMotion {
  std::size_t leaf = 0;
  double distance = 0;    // the length of its move
  double shortest = 0;    // the least move of an entry
  double claim_norm = 0;  // the size that its claimed change has when nothing cancels or adds up
};

// What the claim predicts for the same points.
struct Prediction {
  double change = 0;
  double rounding = 0;  // the spread of `change` through the claim's own type
  std::vector<LeafMotion> leaves;
};

struct Probe {
  Differences f;
  Prediction claim;

  double residual() const { return f.change - claim.change; }

  // The spread of a right claim's residual along a random direction, where kinks act as noise.
  double spread() const { return std::hypot(f.noise(), f.kink_spread, claim.rounding); }
};

}  // namespace gradcheck
