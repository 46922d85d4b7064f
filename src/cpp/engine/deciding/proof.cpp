#include "engine/deciding/proof.hpp"

#include "engine/deciding/excuses.hpp"

namespace gradcheck {
namespace {

// A difference this many times the noise needs no second opinion.
constexpr double beyond_doubt = 100;

// The steps of the second opinion, relative to the best one.
constexpr double second_opinion[] = {1.1, 0.93, 0.8, 0.67};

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

// The sign of a lone entry's step.
double orientation(const Prober& prober, const Direction& direction) {
  if (!direction.is_one_sided() || direction.region.size() > 1) return 1;
  const bool positive = prober.workspace().value(direction.region.front()) > 0;
  return positive == (direction.aim == Aim::outward) ? 1 : -1;
}

bool diverges(const Ladder& ladder) {
  constexpr double growth = 1.2;
  const auto levels_off = [](const Reading& larger, const Reading& smaller) {
    return smaller.swing / smaller.distance < growth * larger.swing / larger.distance;
  };
  return ladder.rungs.size() >= 3 &&
         std::ranges::adjacent_find(ladder.rungs, levels_off) == ladder.rungs.end();
}

// At a kink the gap is no noise: the two smallest steps show how well it and the slope are known.
Reading at_kink(const Ladder& ladder) {
  Reading last = ladder.rungs.back();
  const Reading& before = ladder.rungs[ladder.rungs.size() - 2];
  const double drift = std::abs(last.deviation() - before.deviation()) +
                       std::abs(last.kink / last.length - before.kink / before.length);
  last.noise = drift * last.length + sigmas * last.rounding;
  return last;
}

// The most precise rung gives the best number, but another may give the tightest bound.
const Reading& strongest(const Excuses& excuses, const Ladder& ladder) {
  const auto bar = [&](const Reading& rung) {
    return (proof_sigmas * rung.noise + excuses.allowed(rung)) / rung.length;
  };
  const Reading &best = ladder.best(), &tightest = *std::ranges::min_element(ladder.rungs, {}, bar);
  return excuses.accuses(best, proof_sigmas) || bar(tightest) > 0.8 * bar(best) ? best : tightest;
}

bool is_seconded(const Ladder& ladder, const Reading& accuser) {
  return std::ranges::any_of(ladder.rungs, [&](const Reading& rung) {
    return rung.size != accuser.size && !rung.is_flat() &&
           std::abs(rung.deviation() - accuser.deviation()) * beyond_doubt <
               std::abs(accuser.deviation());
  });
}

Measurement judge(Prober& prober, const Direction& direction, const Ladder& ladder,
                  bool near_ties) {
  Excuses excuses(prober, direction);
  Reading best = ladder.kinked ? at_kink(ladder) : strongest(excuses, ladder);
  constexpr double worth_a_second_opinion = 0.6 * proof_sigmas;
  const bool too_long =
      ladder.unresolved || (!ladder.kinked && excuses.step_is_too_long(ladder, best));
  if (!ladder.kinked && !too_long && excuses.accuses(best, worth_a_second_opinion) &&
      !(excuses.accuses(best, beyond_doubt) && is_seconded(ladder, best))) {
    best = pooled(prober, direction, best);
  }

  Measurement result = Measurement::from(best, orientation(prober, direction));
  result.kinked = ladder.kinked;
  result.residuals = residuals_of(ladder);
  if (ladder.unresolved) {
    result.kinked = true;
    result.error = std::max(result.error, std::abs(result.measured - result.claimed));
  } else if (ladder.ambiguous) {
    result.outcome = Measurement::Outcome::unknown;
  } else if (excuses.accuses(best, proof_sigmas)) {
    result.kinked = !too_long && (excuses.is_beside_jump(ladder, best) ||
                                  excuses.is_subgradient(ladder, best, near_ties) ||
                                  excuses.is_within_tolerance(best));
    if (too_long || result.kinked || excuses.is_rounded_away(best)) {
      result.error = std::max(result.error, std::abs(result.measured - result.claimed));
    } else {
      result.outcome = Measurement::Outcome::differs;
      result.tentative = excuses.may_hide_kinks(best);
    }
  }
  return result;
}

std::pair<Direction, Ladder> best_ladder(Prober& prober, const Direction& direction) {
  Direction taken = direction;
  Ladder ladder = climb(prober, taken);
  if (direction.region.size() == 1) {
    // Beside the edge of a domain, a step away from it can be far larger than one across x. Most
    // edges are singular, though, so such a step counts only where f is plainly smooth along it.
    const auto is_sharp = [](const Ladder& some) {
      return !some.rungs.empty() && some.best().noise < sharp * std::abs(some.best().measured);
    };
    for (Aim aim : {Aim::inward, Aim::outward}) {
      if (!ladder.met_edge || is_sharp(ladder)) break;
      Direction sideways = direction;
      sideways.aim = aim;
      Ladder other = climb(prober, sideways);
      if (other.rungs.empty()) continue;
      if (ladder.rungs.empty() ||
          (is_sharp(other) && other.best().error() < ladder.best().error())) {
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
  if (taken.is_one_sided() || std::isinf(prober.claim().value(ordinal))) {
    // Without room for smaller steps, a slope that has not settled may well be infinite.
    result.diverges |= !ladder.kinked &&
                       ladder.best().noise > std::max(converged * std::abs(ladder.best().measured),
                                                      bare_rounding * ladder.best().rounding);
  }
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
  if (Excuses(prober, direction).accuses(first, beyond_doubt / 2) &&
      (first.noise < sharp * std::abs(first.measured) || first.noise <= first.rounding) &&
      std::abs(first.residual()) > 2 * sigmas * first.unseen) {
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
