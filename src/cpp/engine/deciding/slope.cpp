#include "engine/deciding/slope.hpp"

#include <algorithm>
#include <span>

#include "engine/deciding/jumps.hpp"
#include "engine/deciding/statistics.hpp"
#include "engine/memory/precision.hpp"

namespace gradcheck {
namespace {

// Steps fall by the first ratio while f is rough or could be rounding to half precision, and then
// by a power of epsilon. The first is a power of the golden ratio, lest a period be met at the same
// phase.
constexpr double close_ratio = 2.618;
double wide_ratio(double epsilon) { return std::max(close_ratio, std::pow(epsilon, -0.095)); }

// Roughness is only rounding up to the first multiple of it, and may be the rounding of an
// ordinary computation up to the second.
constexpr double bare_rounding = 3;
constexpr double ordinary_rounding = 64;

// Shares of the swing. Up to the first, a step has converged. Up to the second, it is sharp.
constexpr double converged_share = 0.1;
constexpr double sharp_share = 1e-3;

// Even the stairs of bfloat16 show a slope at this step. Wider ones are meant.
constexpr double widest_stairs = longest_step / 2;

// The spread of a difference across stairs, in their height: a uniform error at each point.
constexpr double stair_noise = 0.55;

// Gaps that are within this share of each other are one kink's.
constexpr double steady_share = 0.15;

using Steps = std::span<const Differences>;

bool only_rounds(const Differences& step) {
  return step.roughness <= bare_rounding * step.rounding;
}
bool is_within(const Differences& step, double share) {
  return !step.is_flat() && step.noise() <= share * step.swing;
}

// What smaller steps show of the noise holds for a larger one too.
Differences pooled(Steps steps, std::size_t k) {
  Differences step = steps[k];
  double squares = 0, freedom = 0;
  for (const Differences& smaller : steps.subspan(k)) {
    squares += smaller.roughness * smaller.roughness;
    freedom += smaller.freedom;
  }
  step.roughness =
      std::max(step.roughness, std::sqrt(squares / static_cast<double>(steps.size() - k)));
  step.freedom = freedom;
  return step;
}

double spread(const Differences& step) {
  return std::hypot(step.noise(), step.kink_spread) / step.distance;
}

bool are_consistent(const Differences& a, const Differences& b) {
  return std::abs(a.slope() - b.slope()) <= 1.5 * sigmas() * (spread(a) + spread(b));
}

bool ends_kinked(Steps steps) {
  if (steps.size() < 3 || steps.back().kinks <= steps.back().noise()) return false;
  const double last = steps.back().kinks / steps.back().distance;
  return std::ranges::all_of(steps.last(3), [&](const Differences& step) {
    return std::abs(step.kinks / step.distance - last) <= steady_share * last;
  });
}

// The steps down to a kink at x, if there is one. A kink is as rough at every step. Below one that
// is only near x, steps grow smooth again; if they just grow rougher, they have met noise.
std::optional<Steps> down_to_kink(Steps steps) {
  const auto is_sharp = [](const Differences& step) { return is_within(step, sharp_share); };
  const auto grows = [&](std::size_t k) {
    return steps[k].roughness / steps[k].distance >
           (1 + 2 * steady_share) * steps[k - 1].roughness / steps[k - 1].distance;
  };
  for (std::size_t k = 1; k < steps.size(); ++k) {
    if (ends_kinked(steps.first(k)) && grows(k) && !grows(k - 1) &&
        std::ranges::none_of(steps.subspan(k), is_sharp))
      return steps.first(k);
  }
  return ends_kinked(steps) ? std::optional(steps) : std::nullopt;
}

// Whether a smaller step could show anything new.
bool has_settled(Steps steps, const StepRange& range) {
  const double epsilon = range.epsilon;
  if (steps.size() < 2) return false;
  const Differences &last = steps.back(), &before = steps[steps.size() - 2];
  if (ends_kinked(steps)) {
    return last.size < std::sqrt(epsilon) ||
           last.kinks < ordinary_rounding * wide_ratio(epsilon) * last.rounding;
  }
  if (!are_consistent(last, before)) return false;
  if (last.is_flat()) return before.is_flat() || only_rounds(before);
  const bool fades = last.roughness <= before.roughness * std::pow(last.size / before.size, 2);
  const double sharp = std::min(std::sqrt(epsilon), sharp_share / std::sqrt(range.entries));
  // One step may look clean by chance, as stairs and the teeth of a saw do at even intervals.
  if (fades && is_within(last, sharp))
    return std::abs(last.slope() - before.slope()) * last.distance <= sigmas() * sharp * last.swing;
  const bool rises = spread(last) > spread(before);
  if (only_rounds(last)) return rises && last.rounding > before.rounding / 2;
  return rises && last.roughness < ordinary_rounding * last.rounding &&
         is_within(before, sharp_share);
}

void descend(const Line& line, const StepRange& range, Estimate& estimate) {
  std::vector<Differences>& steps = estimate.steps;
  for (double size = std::max(range.first, range.least);;) {
    const Differences step = line.differences(size);
    estimate.met_edge |= step.outside;
    if (step.valid) steps.push_back(step);
    if (step.valid ? has_settled(steps, range) : !step.outside) return;
    if (size < 1.5 * range.least) return;
    const bool is_close = step.valid && !step.is_flat() && size > epsilon_of(DType::bfloat16) &&
                          !is_within(step, sharp_share);
    size = std::max(size / (is_close ? close_ratio : wide_ratio(range.epsilon)), range.least);
  }
}

// The steps from `begin` on that are consistent with all those after them, up to `end`.
struct Plateau {
  std::size_t begin, best;
};

Plateau plateau_before(Steps steps, std::size_t end) {
  steps = steps.first(end);
  Plateau plateau{end - 1, end - 1};
  for (std::size_t k = end - 1; k-- > 0;) {
    const Differences step = pooled(steps, k);
    for (std::size_t smaller = k + 1; smaller < end; ++smaller) {
      if (!are_consistent(step, pooled(steps, smaller))) return plateau;
    }
    plateau.begin = k;
    if (spread(step) < spread(pooled(steps, plateau.best))) plateau.best = k;
  }
  return plateau;
}

// Steps that fit on one stair of a rounding inside f look clean, and show another slope than the
// larger ones. So do steps inside a narrow feature, but f does not jump there.
std::optional<double> stair_height(const Line& line, Steps steps, const Plateau& fine) {
  const auto has_slope = [&](std::size_t k) {
    return k < fine.best && is_within(pooled(steps.first(fine.best), k), converged_share);
  };
  std::optional<std::size_t> coarse;
  for (std::size_t k = 0; k < fine.best; ++k) {
    // Jumps that are no rounding do not average out as the step grows.
    const bool is_steady = has_slope(k) && (k == 0 || has_slope(k - 1) || has_slope(k + 1));
    if (is_steady && steps[k].size <= 2 * longest_step &&
        !are_consistent(steps[k], pooled(steps, fine.best)))
      coarse = k;  // the shortest has the fewest stairs to search
  }
  if (!coarse || steps[*coarse].size > widest_stairs) return std::nullopt;
  const Differences &large = steps[*coarse], &small = steps[fine.best];
  const double local = small.slope() * large.distance / 2;
  const auto departure = [&](double multiple) {
    return line.value(large.size, multiple) - local * multiple;
  };
  const double steepest = std::abs(large.change / 2 - local) + large.noise();
  const JumpSearch search{.to = 2, .least = 2 * sigmas() * small.noise(), .steepest = steepest};
  const Break found = find_break(departure, search);
  return found.kind == Break::jump ? std::optional(found.height) : std::nullopt;
}

double drift_at(Steps steps, std::size_t k) {
  if (steps.size() < 2) return 0;
  const Differences& other = steps[k + 1 < steps.size() ? k + 1 : k - 1];
  return std::max(0., std::abs(steps[k].slope() - other.slope()) - spread(other));
}

void conclude(const Line& line, Estimate& estimate) {
  Steps steps = estimate.steps;
  estimate.stair.reset();
  if (const std::optional<Steps> kinked = down_to_kink(steps)) {
    const Differences& before = (*kinked)[kinked->size() - 2];
    Differences& last = estimate.best = kinked->back();
    estimate.smoothness = Smoothness::kinked;
    estimate.drift = std::abs(last.slope() - before.slope()) +
                     std::abs(last.kinks / last.distance - before.kinks / before.distance);
    last.roughness = 0;  // the gap is no noise
    return;
  }
  const Plateau fine = plateau_before(steps, steps.size());
  if (const auto height = stair_height(line, steps, fine)) {
    // However even a step looks, its points fall on the stairs by chance.
    std::vector<Differences> coarse(steps.begin(),
                                    steps.begin() + std::ssize(steps.first(fine.best)));
    for (Differences& step : coarse)
      step.roughness = std::max(step.roughness, stair_noise * *height);
    const Plateau across = plateau_before(coarse, coarse.size());
    estimate.smoothness = Smoothness::staircase;
    estimate.best = pooled(coarse, across.best);
    estimate.drift = drift_at(Steps(coarse).subspan(across.begin), across.best - across.begin);
    if (!is_within(estimate.best, sharp_share / 10)) estimate.stair = steps[fine.best].slope();
    return;
  }
  estimate.best = pooled(steps, fine.best);
  estimate.drift = drift_at(steps.subspan(fine.begin), fine.best - fine.begin);
  const bool has_converged =
      only_rounds(estimate.best) || is_within(estimate.best, converged_share);
  estimate.smoothness = has_converged ? Smoothness::smooth : Smoothness::unresolved;
}

}  // namespace

double Estimate::error(double z) const {
  const double noise = std::max(z * best.rounding, student(z, best.freedom) * best.roughness);
  const double kinks = smoothness == Smoothness::kinked
                           ? best.kinks + 12 * best.rounding
                           : std::min(best.kinks, z * best.kink_spread);
  // Outputs that move by little more than their rounding need not err independently, as in a sort
  // of close values. Together they cannot have changed by more than all their swings.
  const double stirring =
      is_within(best, 3 * converged_share) ? 0 : 2 * best.swing * std::sqrt(best.outputs);
  return (std::max(noise, best.outputs > 1 ? stirring : 0) + kinks) / best.distance + drift;
}

bool Estimate::has_signal() const { return is_within(best, converged_share); }

bool Estimate::is_sharp() const { return is_within(best, sharp_share); }

double Estimate::steepness() const {
  double steepest = 0;
  for (const Differences& step : steps) steepest = std::max(steepest, step.swing / step.distance);
  return steepest;
}

double Estimate::noise() const {
  const auto each = [](const Differences& step) {
    return step.roughness / std::sqrt(step.outputs);
  };
  if (smoothness == Smoothness::staircase) return each(best);
  const auto last =
      std::find_if_not(steps.rbegin(), steps.rend(), std::mem_fn(&Differences::is_flat));
  if (smoothness == Smoothness::kinked || last == steps.rend()) return 0;
  const auto before = std::next(last);
  if (before == steps.rend() || before->is_flat() ||
      before->roughness > bare_rounding * last->noise())
    return each(*last);
  return std::hypot(each(*last), each(*before)) / std::sqrt(2.);
}

Estimate estimate_slope(const Line& line, const StepRange& range) {
  Estimate estimate;
  descend(line, range, estimate);
  if (estimate) conclude(line, estimate);
  return estimate;
}

bool lengthen(const Line& line, const StepRange& range, Estimate& estimate) {
  std::vector<Differences>& steps = estimate.steps;
  const std::size_t before = steps.size();
  while (estimate && !estimate.met_edge && 2 * steps.front().size < range.greatest &&
         only_rounds(steps.front()) && !is_within(steps.front(), converged_share / 10)) {
    const double ratio = steps.front().is_flat() ? close_ratio * close_ratio : close_ratio;
    const Differences step = line.differences(std::min(steps.front().size * ratio, range.greatest));
    if (!step.valid) break;
    steps.insert(steps.begin(), step);
  }
  if (steps.size() > before) conclude(line, estimate);
  return steps.size() > before;
}

void raise_noise(const Line& line, double noise, Estimate& estimate) {
  if (!estimate || estimate.smoothness == Smoothness::staircase) return;
  for (Differences& step : estimate.steps)
    step.rounding = std::max(step.rounding, noise * std::sqrt(std::max(1., step.outputs)));
  conclude(line, estimate);
}

void replicate(const Line& line, const StepRange& range, Estimate& estimate) {
  if (estimate.smoothness == Smoothness::kinked) return;
  Differences& best = estimate.best;
  std::vector<Differences> steps{best};
  for (double factor : {1.17, 0.91, 0.79, 0.67}) {
    const Differences step = line.differences(std::max(best.size * factor, range.least));
    if (step.valid && std::ranges::count(steps, step.distance, &Differences::distance) == 0)
      steps.push_back(step);
  }
  double freedom = 0, slopes = 0, squares = 0, scatter = 0;
  for (const Differences& step : steps) {
    freedom += step.freedom;
    slopes += step.slope();
    squares += step.freedom * std::pow(step.roughness / step.distance, 2);
  }
  const auto count = static_cast<double>(steps.size());
  for (const Differences& step : steps) scatter += std::pow(step.slope() - slopes / count, 2);
  best.change = slopes / count * best.distance;
  best.roughness = std::sqrt(std::max(squares / freedom, scatter / count)) * best.distance;
  best.freedom = freedom + count - 1;
}

}  // namespace gradcheck
