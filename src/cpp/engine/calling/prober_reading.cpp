// From the sums of a probe to its reading.
#include "engine/calling/prober.hpp"
#include "engine/calling/stencils.hpp"

namespace gradcheck {
namespace {

// A claim's entries each carry a few roundings, of this many epsilons in all.
constexpr double claim_roundings = 0.5;

// Random signs keep a sum of kinks within this many times its root sum of squares, but for one
// time in 100,000.
constexpr double kink_sigmas = 5;

// Gaps that lie in less than this share of the outputs are kinks.
constexpr double sparse_share = 0.15;

}  // namespace

Reading Prober::assemble(const Motions* motions, const Change& change) const {
  Reading reading;
  reading.size = size_;
  reading.measured = change.slope;
  reading.swing = std::sqrt(change.swing_squares);
  reading.outputs = change.moved;
  for (int point = 0; point < stencil_.points; ++point) {
    if (!is_measured(stencil_, point)) continue;
    for (const auto& [leaf, motion] : motions[point]) {
      reading.claimed += stencil_.slope[point] * motion.claimed;
    }
  }

  // The first point of a one-sided stencil is one step from x; a reading is over two.
  const double steps = stencil_.points == max_points && !is_symmetric(stencil_) ? 2 : 1;
  const auto add_square = [](double& sum, double term) { sum += term * term; };
  reading.unit = reading.gate = HUGE_VAL;
  bool half = false;
  double dust = 0;
  for (const auto& [leaf, motion] : motions[0]) {
    if (motion.squares == 0) continue;
    const Precision& type = claim_.precision(leaf);
    const double distance = steps * std::sqrt(motion.squares);
    const double claim_norm = steps * std::sqrt(motion.claimed_squares);
    add_square(reading.distance, distance);
    add_square(reading.length, claim_.scale(leaf) * distance);
    add_square(reading.claim_norm, claim_norm);
    add_square(reading.claim_noise,
               claim_roundings * type.epsilon * (claim_norm + type.tiny * distance));
    add_square(reading.allowance, type.relative * claim_norm + claim_.slack(leaf) * distance);
    half |= type.is_half() && !workspace_.leaves()[leaf].has_repeats;
    dust = std::max(dust, type.dust);
    reading.gate = std::min(reading.gate, claim_.gate(leaf) * steps * motion.shortest);
    reading.shortest.emplace_back(leaf, steps * motion.shortest);
    reading.unit = std::min(reading.unit, claim_.scale(leaf) * steps * motion.shortest);
  }
  for (double* sum : {&reading.distance, &reading.length, &reading.claim_norm, &reading.claim_noise,
                      &reading.allowance}) {
    *sum = std::sqrt(*sum);
  }

  // Under weights that are not random the outputs' errors may all pull one way.
  const bool coherent = !takes_upstream() || claim_is_aligned_;
  const double gap = std::max(change.gap_squares, coherent ? change.gap * change.gap : 0);
  const double bend = std::max(change.bend_squares, coherent ? change.bend * change.bend : 0);
  reading.rounding = noise_gain(stencil_) *
                     (change.moved > 0 ? std::sqrt(change.rounding_squares) : change.resting);
  // Under aligned weights a rounded mean in the backward pass is off the same way for every entry.
  if (claim_is_aligned_)
    reading.allowance *= std::sqrt(static_cast<double>(direction_.region.size()));
  reading.dust = dust * std::min(size_, 1.) * reading.rounding;
  reading.allowance += reading.dust;
  if (change.moved == 0) reading.noise = hidden_noise_;
  reading.unseen = std::sqrt(change.resting_squares);
  reading.noise = std::max({reading.noise, std::sqrt(slope_variance(gap, bend)), reading.rounding});
  reading.coherence =
      std::max(1., std::sqrt(slope_variance(gap, bend) /
                             (slope_variance(change.gap_squares, change.bend_squares) + DBL_MIN)));
  reading.kink = coherent || direction_.aim == Aim::claim
                     ? change.kink
                     : std::min(change.kink, kink_sigmas * std::sqrt(change.kink_squares));
  // Rounding inside f also leaves gaps, but in all outputs alike. Half precision cannot afford to
  // take those for kinks.
  const bool sparse = change.kink * change.kink < sparse_share * change.moved * change.kink_squares;
  if (sparse || !half) reading.kink_spread = std::sqrt(change.kink_squares);
  reading.valid =
      reading.length > 0 && is_finite(change.slope + change.gap + reading.noise + reading.swing);
  return reading;
}

}  // namespace gradcheck
