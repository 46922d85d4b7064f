#include "engine/proof.hpp"

namespace gradcheck {
namespace {

// A difference this many times the noise needs no second opinion.
constexpr double beyond_doubt = 100;

// The steps of the second opinion, relative to the best one. Its mean is held against the noise of
// a single reading, since rounding errors at nearby steps need not be independent.
constexpr double second_opinion[] = {1.1, 0.93, 0.8, 0.67};
constexpr double proof_sigmas = 3.5;

// Beyond this size a step can be more precise than a function that rounds inside has any right to
// be, and a group adds up biases that no entry has alone. Both must be off by this fraction more.
constexpr double large_step = 0.4;
constexpr double coarse_allowance = 0.04;

constexpr int nudges = 6;

// All that a right claim may be off by, apart from noise.
double excuse(const Prober& prober, const Direction& direction, const Reading& reading) {
  const bool group = direction.region.size() > 1;
  double excused = reading.kink + reading.allowance * (group ? sigmas / 2 : 1);
  if (group || (reading.size > large_step && !reading.is_flat())) {
    excused += coarse_allowance * std::abs(reading.claimed);
  }
  if (reading.is_flat()) {
    // Where the truth is zero by cancellation, the claim is the rounding error of larger terms.
    const double epsilon = prober.claim().precision(direction.region).epsilon;
    excused += 8 * epsilon * prober.claim().overall_rms() * reading.distance;
  }
  return excused;
}

bool accuses(const Prober& prober, const Direction& direction, const Reading& reading, double bar) {
  return reading.valid &&
         std::abs(reading.residual()) > bar * reading.noise + excuse(prober, direction, reading);
}

// One reading that stands for several near the best step, with the worse of their noise and their
// scatter as its own.
Reading pooled(Prober& prober, const Direction& direction, const Reading& best) {
  std::vector<Reading> readings{best};
  for (double factor : second_opinion) {
    const double size =
        std::max(best.size * factor, std::min(best.size, prober.least_size(direction.region)));
    if (Reading reading = prober.read(direction, size); reading.valid)
      readings.push_back(std::move(reading));
  }
  const auto mean = [&](auto value) {
    double sum = 0;
    for (const Reading& reading : readings) sum += value(reading);
    return sum / static_cast<double>(readings.size());
  };
  const auto squared = [](double value) { return value * value; };
  const double deviation = mean([](const Reading& r) { return r.deviation(); });
  const double error = mean([&](const Reading& r) { return squared(r.error()); });
  const double scatter = mean([&](const Reading& r) { return squared(r.deviation() - deviation); });
  Reading result = best;
  result.measured = best.claimed + deviation * best.length;
  result.noise = std::sqrt(std::max(error, scatter)) * best.length;
  result.kink = mean([](const Reading& r) { return r.kink / r.length; }) * best.length;
  result.outputs = mean([](const Reading& r) { return r.outputs; });
  return result;
}

// A subgradient may be the slope on any side of a tie, and one entry's two sides are not all of
// them: of three equal values, none moves their median alone.
bool is_slope_nearby(Prober& prober, const Direction& direction, const Reading& accuser) {
  if (direction.region == prober.workspace().held()) return false;
  for (int k = 0; k < nudges; ++k) {
    const Reading nearby = prober.glance_nudged(direction, accuser.size, 2 * accuser.size);
    if (nearby.valid && nearby.deviation() / accuser.deviation() < 0.25) return true;
  }
  return false;
}

// The sign of a lone entry's step.
double orientation(const Prober& prober, const Direction& direction) {
  if (!direction.is_one_sided() || direction.region.size() > 1) return 1;
  const bool positive = prober.workspace().value(direction.region.front()) > 0;
  return positive == (direction.aim == Aim::outward) ? 1 : -1;
}

bool diverges(const Ladder& ladder) {
  const auto count = ladder.rungs.size();
  if (count < 3) return false;
  const auto steepness = [&](std::size_t k) {
    return ladder.rungs[k].swing / ladder.rungs[k].distance;
  };
  return steepness(count - 1) > 1.2 * steepness(count - 2) &&
         steepness(count - 2) > 1.2 * steepness(count - 3) &&
         ladder.rungs.back().swing > 100 * ladder.rungs.back().rounding;
}

Measurement judge(Prober& prober, const Direction& direction, const Ladder& ladder,
                  bool near_ties) {
  const auto bar = [&](const Reading& rung) {
    return (proof_sigmas * rung.noise + excuse(prober, direction, rung)) / rung.length;
  };
  // The most precise rung gives the best number, but another may give the tightest bound.
  Reading best = ladder.best();
  if (!accuses(prober, direction, best, proof_sigmas)) {
    const Reading& tightest = *std::ranges::min_element(ladder.rungs, {}, bar);
    if (bar(tightest) < 0.8 * bar(best)) best = tightest;
  }

  bool differs = accuses(prober, direction, best, proof_sigmas * 0.6);
  const auto seconds = [&](const Reading& rung) {
    return rung.size != best.size && !rung.is_flat() &&
           std::abs(rung.deviation() - best.deviation()) * beyond_doubt <
               std::abs(best.deviation());
  };
  if (differs && (!accuses(prober, direction, best, beyond_doubt) ||
                  std::ranges::none_of(ladder.rungs, seconds))) {
    best = pooled(prober, direction, best);
    differs = accuses(prober, direction, best, proof_sigmas);
  }

  Measurement result = Measurement::from(best, orientation(prober, direction));
  result.kinked = ladder.kinked;
  result.residuals = residuals_of(ladder);
  if (differs && (near_ties || best.is_flat() || ladder.kinked)) {
    const Reading* finest = &best;
    for (const Reading& rung : ladder.rungs) {
      if (rung.size < finest->size && accuses(prober, direction, rung, 2 * sigmas)) finest = &rung;
    }
    Reading fine = *finest;
    if (best.is_flat() && ladder.usual_size < fine.size) {
      const Reading finer = prober.read(direction, ladder.usual_size);
      if (accuses(prober, direction, finer, 2 * sigmas)) fine = finer;
    }
    if (is_slope_nearby(prober, direction, fine)) {
      differs = false;
      result.kinked = true;
      result.error = std::abs(result.measured - result.claimed);
    }
  }
  if (ladder.too_fine || ladder.ambiguous) {
    result.outcome = Measurement::Outcome::unknown;
  } else if (differs) {
    result.outcome = Measurement::Outcome::differs;
  }
  return result;
}

std::pair<Direction, Ladder> best_ladder(Prober& prober, const Direction& direction) {
  Direction taken = direction;
  Ladder ladder = climb(prober, taken);
  if (direction.region.size() == 1) {
    // Beside the edge of a domain, a step away from it can be far larger than one across x.
    const auto is_poor = [&] {
      return ladder.rungs.empty() ||
             (ladder.met_edge && ladder.best().noise > ladder.best().allowance &&
              ladder.best().noise > 1e-2 * std::abs(ladder.best().measured));
    };
    for (Aim aim : {Aim::inward, Aim::outward}) {
      if (!is_poor()) break;
      Direction sideways = direction;
      sideways.aim = aim;
      Ladder other = climb(prober, sideways);
      if (other.rungs.empty()) continue;
      if (ladder.rungs.empty() || other.best().error() < ladder.best().error()) {
        taken = sideways;
        ladder = std::move(other);
      }
    }
  }
  return {std::move(taken), std::move(ladder)};
}

}  // namespace

Measurement Measurement::from(const Reading& reading, double sign) {
  Measurement result{Outcome::agrees};
  result.claimed = sign * reading.claimed / reading.distance;
  result.measured = sign * reading.measured / reading.distance;
  result.error = (proof_sigmas * reading.noise + reading.kink) / reading.distance;
  result.allowance = reading.allowance / reading.distance;
  result.size = reading.size;
  result.flat = reading.is_flat();
  return result;
}

Direction entry_direction(Index ordinal) { return {Region::entry(ordinal), 0, Aim::up}; }

std::vector<StepResidual> residuals_of(const Ladder& ladder) {
  std::vector<StepResidual> residuals;
  for (const Reading& rung : ladder.rungs) {
    residuals.push_back({rung.size, std::abs(rung.deviation()), rung.error()});
  }
  return residuals;
}

Measurement measure_slope(Prober& prober, Index ordinal) {
  Direction direction = entry_direction(ordinal);
  direction.blind = true;
  const auto [taken, ladder] = best_ladder(prober, direction);
  if (ladder.rungs.empty()) return {};
  Measurement result = Measurement::from(ladder.best(), orientation(prober, taken));
  result.diverges = diverges(ladder);
  result.residuals = residuals_of(ladder);
  return result;
}

Measurement measure(Prober& prober, const Direction& direction, bool near_ties) {
  const auto [taken, ladder] = best_ladder(prober, direction);
  if (ladder.rungs.empty()) return {};
  Measurement result = judge(prober, taken, ladder, near_ties);

  // If f turns out to overwrite its input, all of the above was measured around the wrong point.
  if (result.differs() && !prober.workspace().is_overwritten() && prober.workspace().audit()) {
    return measure(prober, direction, near_ties);
  }
  return result;
}

Measurement measure_again(Prober& prober, Index ordinal, double size) {
  const Direction direction = entry_direction(ordinal);
  const Reading first = prober.read(direction, size);
  if (accuses(prober, direction, first, beyond_doubt / 2)) {
    const double other_size = std::max(size / 2, prober.least_size(direction.region));
    const Reading second = prober.glance(direction, other_size);
    const double drift = second.valid ? std::abs(second.deviation() - first.deviation()) : HUGE_VAL;
    if (drift * 10 < std::abs(first.deviation())) {
      Reading both = first;
      both.noise = std::max(first.noise, drift * first.length / 2);
      Measurement result = Measurement::from(both);
      result.outcome = Measurement::Outcome::differs;
      return result;
    }
  }
  return measure(prober, direction, false);
}

}  // namespace gradcheck
