#include "engine/deciding/aimed.hpp"

namespace gradcheck {
namespace {

// Errors relative to the claim: as good as need be; too good to be worth moving fewer entries;
// and good enough to stop at once the error starts to grow again.
constexpr double fine = 2e-3;
constexpr double adequate = 0.03;
constexpr double usable = 0.1;

constexpr int most_tries = 6;
constexpr double least_ratio = 3, blind_ratio = 8, most_ratio = 64;  // between their steps

// A disagreement must show again, with the same sign, at these multiples of its step.
constexpr double encores[] = {1.3, 0.8};

double relative_error(const Reading& reading) {
  return reading.noise / std::max(std::abs(reading.claimed), reading.claim_norm + DBL_MIN);
}

// All entries pull one way, so the step must be far smaller than a random direction's.
Reading find_step(Prober& prober, Direction& direction, const Reading& random) {
  const double least = prober.least_size(direction.region);
  // Kinks spoil the random probes' noise, and an aimed probe may well avoid them.
  const double usual_noise = random.kink > random.noise ? 0 : random.noise;
  Reading best;
  Direction trial = direction;
  double size = random.size;
  for (int attempt = 0; attempt < most_tries; ++attempt) {
    const Reading reading = prober.read(trial, size);
    if (!reading.valid && !reading.outside) break;
    double ratio = blind_ratio;
    if (reading.valid) {
      const double error = relative_error(reading);
      if (best.valid && relative_error(best) < std::min(error, usable)) break;
      best = reading;
      direction = trial;
      if (error < fine || reading.noise < 2 * std::max(usual_noise, reading.rounding)) break;
      ratio = std::clamp(std::sqrt(error / fine), least_ratio, most_ratio);
    }
    if (size <= least) {
      // Where every entry's least step is together too large a one, only some of them move.
      if (trial.is_random() || (best.valid && relative_error(best) < adequate)) break;
      trial.density /= ratio;
    }
    size = std::max(size / ratio, least);
  }
  return best;
}

}  // namespace

Direction along_x(Prober& prober, const Region& region) {
  return {region, prober.fresh_key(), Aim::scale, Subset::nonzeros, true};
}

std::vector<Direction> aimed_directions(Prober& prober, const Cell& cell) {
  const Region& region = cell.direction.region;
  const ClaimedGradient& claim = prober.claim();
  std::vector<Direction> directions;
  if (region.size() == 1) return directions;
  if (claim.has_entries() && claim.overall_rms() > 0) {
    directions.push_back(
        {region, prober.fresh_key(), Aim::claim, Subset::all, cell.direction.relative});
    if (claim.survey().nonzero < static_cast<double>(region.size())) {
      directions.push_back(cell.direction.keyed(prober.fresh_key()));
      directions.back().subset = Subset::unclaimed;
    }
  }
  directions.push_back(along_x(prober, region));
  return directions;
}

std::optional<Lead> probe_aimed(Prober& prober, Direction direction, const Cell& cell,
                                Ledger& ledger) {
  const Reading best = find_step(prober, direction, cell.reading);
  if (!best.valid) return std::nullopt;
  ledger.note_agreement(best);

  const double relative = prober.claim().precision(direction.region).relative;
  const double bias =
      prober.claim_is_aligned() ? best.allowance : relative * std::abs(best.claimed);
  if (!(std::abs(best.residual()) > sigmas * best.spread() + best.gate + bias)) return std::nullopt;
  for (double factor : encores) {
    const Reading again =
        prober.read(direction, std::max(prober.least_size(direction.region), best.size * factor));
    if (!again.valid || again.significance() < sigmas / 2 ||
        again.residual() * best.residual() < 0) {
      return std::nullopt;
    }
  }
  Lead lead = Lead::from(direction, best);
  lead.near_ties |= cell.reading.kink > 0 && direction.aim == Aim::claim;
  return lead;
}

}  // namespace gradcheck
