#include "engine/deciding/glance.hpp"

namespace gradcheck {
namespace {

// Several errors can cancel by chance, as likely as the residual is small. Directions are added
// until the product of their residuals, in gates, is this low.
constexpr double usual_doubt = 1e-2;
constexpr int most_rounds = 8;

// Among a few entries, a small fault spread over all of them cancels far more easily.
constexpr Index few_entries = 64;
constexpr double doubt_among_few = 1e-4;

// A gate is this many times the outputs' rounding, or their measured noise.
constexpr double roundings_per_gate = 30;
constexpr double noises_per_gate = 6;

// A residual this many times the noise is searched at once, without a ladder to choose the step.
constexpr double glaring = 100;

// Outputs that moved under a claim of zero must be explained by more than a gate.
double gates(const Reading& reading, double gate) {
  if (!reading.valid || (reading.claim_norm == 0 && !reading.is_flat())) return HUGE_VAL;
  return (std::abs(reading.residual()) + reading.rounding) / (gate * reading.unit);
}

bool has_unclaimed_leaf(const Prober& prober, const Region& region) {
  bool any = false;
  prober.workspace().for_each_piece(
      region, [&](std::size_t i, Interval) { any |= prober.claim().rms(i) == 0; });
  return any && prober.claim().has_entries();
}

Glance disagreement(Prober& prober, const Direction& direction) {
  Reading reading = prober.refine();
  if (prober.secure_claim()) reading = prober.reread();
  if (!reading.valid || reading.is_flat() || reading.significance() < glaring) return {};
  return {false, Lead::from(direction, reading)};
}

// Where noise alone would close the type's own gate, smaller groups could do little better, so it
// is widened as far as the target allows. A long sum is far noisier than its last rounding.
double gate_for(Prober& prober, const Reading& first, const Precision& type) {
  const auto widened = [&](double noise) {
    return std::max(type.gate, std::min(noise / first.unit, type.target / 3));
  };
  const double gate = widened(roundings_per_gate * first.rounding);
  if (gates(first, gate) <= 1 || gates(first, widened(HUGE_VAL)) > 1) return gate;
  const Reading full = prober.refine();
  // Only noise may open it, or the resolution of a pass would not hold for a fault of that size.
  const bool is_noise =
      full.valid && full.noise > gate * full.unit / 2 && full.significance() < sigmas / 2;
  return is_noise ? std::max(gate, widened(noises_per_gate * full.noise)) : gate;
}

}  // namespace

Glance glance_over(Prober& prober, const Region& region, Ledger& ledger) {
  const Precision type = prober.claim().precision(region);
  if (type.is_half() || prober.claim().overall_rms() == 0) return {};
  const double size = prober.usual_size(region);
  const bool wide = type.epsilon < FLT_EPSILON;
  const int least_rounds = wide ? 1 : 2;
  const double enough_doubt = !wide && region.size() <= few_entries ? doubt_among_few : usual_doubt;

  // The claim may be redrawn below; resolution is in terms of the plain one.
  Sensitivity noticed;
  Reading first;
  double doubt = 1, gate = type.gate;
  for (int round = 0; round < most_rounds && (round < least_rounds || doubt > enough_doubt);
       ++round) {
    const Direction direction = prober.random(region);
    const Reading reading = prober.glance(direction, size);
    if (round == 0 && reading.valid) gate = gate_for(prober, reading, type);
    double off = gates(reading, gate);
    if (round == 0 && off <= 1) {
      first = reading;
      noticed = sensitivity(prober, reading, 2 * gate * reading.unit);
      if (prober.varies_upstream() && !reading.is_flat()) {
        ledger.note_sensitivity(prober, noticed);
        noticed.clear();
        prober.draw_claim({.balanced = true, .hasty = true});
        off = std::max(off, gates(prober.reread(), gate));
      }
    }
    if (!(off <= 1)) return disagreement(prober, direction);
    const bool only_rounds = wide && std::abs(reading.residual()) < 2 * sigmas * reading.rounding;
    doubt *= reading.is_flat() || only_rounds ? 0 : off;
  }

  // A leaf with no claim has no scale of its own, and might hide behind the others'.
  if (!first.is_flat() && has_unclaimed_leaf(prober, region)) {
    Direction unclaimed = prober.random(region);
    unclaimed.subset = Subset::unclaimed;
    const Reading reading = prober.glance(unclaimed, size);
    if (!reading.valid || std::abs(reading.residual()) > sigmas * reading.rounding) {
      return disagreement(prober, unclaimed);
    }
  }
  ledger.note_sensitivity(prober, noticed);
  ledger.saw_signal |= first.claim_norm > 0;
  return {true, std::nullopt};
}

}  // namespace gradcheck
