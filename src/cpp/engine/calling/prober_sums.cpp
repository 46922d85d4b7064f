// From the sums over entries and outputs to a probe.
#include "engine/calling/prober.hpp"
#include "engine/calling/stencils.hpp"

namespace gradcheck {

Differences Prober::differences(const Change& change, const Stencil& stencil) const {
  // Unless the weights are random, the outputs' errors may all pull one way.
  const bool coherent = !takes_upstream() || upstream_ == Upstream::biased;
  const double gap = std::max(change.gap_squares, coherent ? change.gap * change.gap : 0);
  const double bend = std::max(change.bend_squares, coherent ? change.bend * change.bend : 0);
  const double rough_outputs =
      change.gap_magnitudes * change.gap_magnitudes / (change.gap_squares + DBL_MIN);
  const auto rounding = [&](double squares) {
    return noise_gain(stencil) * (change.moved > 0 ? std::sqrt(squares) : change.resting);
  };
  return {.valid = is_finite(change.slope + gap + bend + change.swing_squares),
          .outputs = change.moved,
          .freedom = 2 * std::max(1., rough_outputs),
          .change = change.slope,
          .swing = std::sqrt(change.swing_squares),
          .roughness = std::sqrt(slope_variance(gap, bend)),
          .rounding = rounding(change.rounding_squares),
          .rounding_at_x = rounding(change.rounding_at_x_squares),
          .gap = change.gap,
          .kinks = change.kink,
          .kink_spread = std::sqrt(change.kink_squares)};
}

Probe Prober::assemble(const Motions* motions, const Change& change) const {
  Probe probe{differences(change, stencil_), {}};
  for (int point = 0; point < stencil_.points; ++point) {
    if (!is_measured(stencil_, point)) continue;
    for (const auto& [leaf, motion] : motions[point]) {
      probe.claim.change += stencil_.slope[point] * motion.claimed;
    }
  }

  // The first point of a one-sided stencil is one step from x; a probe is over two.
  const double steps = stencil_.points == max_points && !is_symmetric(stencil_) ? 2 : 1;
  double squares = 0, rounding_squares = 0;
  for (const auto& [leaf, motion] : motions[0]) {
    if (motion.squares == 0) continue;
    const LeafMotion& moved = probe.claim.leaves.emplace_back(
        LeafMotion{leaf, steps * std::sqrt(motion.squares), steps * motion.shortest,
                   steps * std::sqrt(motion.claimed_squares)});
    const Precision type = precision_of(claim_.dtype(leaf));
    const double rounding = type.epsilon / 2 * (moved.claim_norm + type.tiny * moved.distance);
    squares += moved.distance * moved.distance;
    rounding_squares += rounding * rounding;
  }
  probe.claim.rounding = std::sqrt(rounding_squares);
  probe.f.size = size_;
  probe.f.distance = std::sqrt(squares);
  probe.f.valid &= squares > 0 && is_finite(squares);
  return probe;
}

}  // namespace gradcheck
