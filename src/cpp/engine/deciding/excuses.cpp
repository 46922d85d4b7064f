#include "engine/deciding/excuses.hpp"

#include <array>
#include <numeric>

namespace gradcheck {
namespace {

// Beyond this size a step can be more precise than a function that rounds inside has any right to
// be, so the claim must be off by this fraction more.
constexpr double long_step = 0.4;
constexpr double long_step_allowance = 0.04;

// A group adds up biases that no entry shows alone: a few constants rounded to bfloat16, and with
// few outputs, the odd kink whose gap the others cancel.
constexpr double group_allowance = 0.015;
constexpr double blind_group_allowance = 0.03;
constexpr double random_group_allowance = 0.5;

// Across many small kinks the slope wanders as the root of the step, and a few readings can
// understate that. A rough reading is excused this much of the leaf's scale at a step of 1, but no
// more than so many times its roughness.
constexpr double wander = 0.7;
constexpr double wander_sigmas = 8;

// The noise that a computation builds up, in roundings of its result.
constexpr double inner_roundings = 16;

// Noise this many times the rounding of the outputs comes from something else.
constexpr double plainly_rough = 10;

// A swing of up to this many roundings is a change in the last place.
constexpr double stirring = 5;

// The most that one kink of many changes a slope, in units of the leaf's scale.
constexpr double largest_kink = 2;

// The least step, in last places of x, that can accuse without being sharp.
constexpr double few_places = 4;

// Enough to land on a side that one nudge in two finds, 999 times in 1,000.
constexpr int nudges = 10;

// Nudges, in steps. They must keep the tied entries apart all along the step.
constexpr double entry_nudge = 2;
constexpr double group_nudge = 8;

// A group this small may sit on kinks without any value being repeated.
constexpr Index small_group = 16;

// A solver's slope is off by up to this fraction, and by this many times the jump in its value
// where it takes one more iteration.
constexpr double loosest_solver = 0.007;
constexpr double slope_per_jump = 100;

// Just beyond a narrow feature, only the last rungs turn towards the claim. They are too noisy to
// count singly, but noise neither moves two of them far nor moves many of them steadily.
bool turns_to_claim(const Ladder& ladder, const Reading& accuser) {
  constexpr int steady_run = 4;
  constexpr double slight_sigmas = sigmas / 3;
  double lost = 0, score = 0;  // of the rung before: how much of the deviation, and how surely
  int run = 0;
  for (const Reading& rung : ladder.rungs) {
    if (rung.size >= accuser.size) continue;
    const double now_lost = 1 - rung.deviation() / accuser.deviation();
    const double now_score = now_lost * std::abs(accuser.deviation()) * rung.length / rung.noise;
    run = now_lost > lost && now_lost <= 1 ? run + 1 : 0;
    const bool twice = !rung.is_flat() && &rung == &ladder.rungs.back() && now_lost > lost &&
                       std::min(score, now_score) > slight_sigmas;
    if (now_lost > 0.5 && (twice || run >= steady_run)) return true;
    lost = now_lost;
    score = now_score;
  }
  return false;
}

}  // namespace

double Excuses::allowed(const Reading& reading) const {
  double allowed = reading.kink + reading.allowance * (is_group() ? sigmas / 2 : 1);
  if (is_group()) {
    const bool blind =
        reading.outputs < many_outputs && reading.noise > sharp * std::abs(reading.residual());
    allowed += (blind ? blind_group_allowance : group_allowance) * std::abs(reading.claimed);
  }
  // A few narrow features can add up to a residual that no step of half precision gets below.
  if (is_group() && direction_.is_random() &&
      prober_.claim().precision(direction_.region).is_half()) {
    allowed += direction_.region.size() > small_group ? random_group_allowance * reading.claim_norm
                                                      : HUGE_VAL;
  }
  if (reading.is_flat()) {
    // Where the truth is zero by cancellation, the claim is the rounding error of larger terms.
    const double epsilon = prober_.claim().precision(direction_.region).epsilon;
    return allowed +
           inner_roundings / 2 * epsilon * prober_.claim().overall_rms() * reading.distance;
  }
  if (reading.size > long_step) allowed += long_step_allowance * std::abs(reading.claimed);
  const double roughness = std::max(0., reading.noise - bare_rounding * reading.rounding);
  return allowed +
         std::min(wander * std::sqrt(reading.size) * reading.length, wander_sigmas * roughness);
}

bool Excuses::accuses(const Reading& reading, double bar) const {
  return reading.valid && std::abs(reading.residual()) > bar * reading.noise + allowed(reading);
}

bool Excuses::may_hide_kinks(const Reading& accuser) const {
  return !is_group() && accuser.outputs < many_outputs &&
         accuser.noise > plainly_rough * accuser.rounding &&
         accuser.noise > sharp * std::abs(accuser.residual()) &&
         std::abs(accuser.deviation()) < largest_kink;
}

// The derivative is the limit of small steps. However noisy each of them is, together they may show
// the slope heading for the claim, as it does beside a singularity.
bool Excuses::step_is_too_long(const Ladder& ladder, const Reading& accuser) const {
  const auto acquits = [](double remaining, double sharpness) {
    return remaining < 0.5 && (1 - remaining) * sharpness > 0.75 * sigmas;
  };
  double weights = 0, sum = 0;

  for (const Reading& rung : ladder.rungs) {
    if (rung.size >= accuser.size) continue;
    if (rung.is_flat() && (rung.claimed != 0 || rung.size < prober_.least_size(direction_.region)))
      continue;
    const double sharpness = std::abs(accuser.deviation()) / rung.error();
    const double remaining = rung.deviation() / accuser.deviation();
    weights += sharpness * sharpness;
    sum += sharpness * sharpness * remaining;
    // A step too small for the rounding inside f also shows no slope, so that counts for less.
    const bool has_slope = std::abs(rung.measured) > sigmas / 2 * rung.noise;
    if (acquits(sum / weights, std::sqrt(weights)) ||
        acquits(remaining, has_slope ? sharpness : 0.75 * sharpness))
      return true;
  }

  // In the wider types, the ladder reaches below any such feature.
  const bool half = prober_.claim().precision(direction_.region).is_half();
  if (half && turns_to_claim(ladder, accuser)) return true;

  // A step of a few last places already passes every value that x is nearly tied with.
  if (!is_group() && !accuser.is_flat()) {
    const Index ordinal = direction_.region.front();
    const double last_place =
        prober_.least_size(direction_.region) * std::abs(prober_.workspace().value(ordinal));
    if (accuser.distance < 2 * few_places * last_place &&
        accuser.noise > sharp * std::abs(accuser.residual()))
      return true;
  }

  // Outputs that only stir in their last place may be taking turns, as in a sort of close values.
  // A step along x keeps their order.
  const bool stirs = !accuser.is_flat() && direction_.aim != Aim::scale &&
                     accuser.swing < stirring * accuser.rounding;
  if (stirs && half && prober_.outputs().size() > 1) return true;

  // A long secant needs their support, unless f is plainly straight along it.
  const bool straight = accuser.is_flat() || accuser.noise <= bare_rounding * accuser.rounding ||
                        accuser.noise < sharp * std::abs(accuser.measured);
  const bool supported = sum > weights / 2 && sum > sigmas / 2 * std::sqrt(weights);
  return accuser.size > long_step && (is_group() ? !supported : !straight && !supported);
}

// Long steps show the slope of a staircase, and short central ones are rough. The side without the
// jump still shows the derivative.
bool Excuses::is_beside_jump(const Ladder& ladder, const Reading& accuser) {
  const Reading& last = ladder.rungs.back();
  const double deviation = std::abs(accuser.deviation());
  if (direction_.is_one_sided())
    return is_group() && accuser.noise > sharp * std::abs(accuser.measured);
  if (is_group()) {
    // Its entries may have their jumps on different sides.
    const double coarsening = prober_.claim().precision(direction_.region).epsilon /
                              precision_of(prober_.outputs().dtype()).epsilon;
    return last.noise > plainly_rough * plainly_rough * coarsening * last.rounding &&
           last.error() > deviation;
  }
  const auto finest =
      std::find_if(ladder.rungs.rbegin(), ladder.rungs.rend(), [&](const Reading& rung) {
        return rung.size >= prober_.least_size(direction_.region) &&
               deviation * rung.length > 2 * sigmas * rung.rounding;
      });
  if (finest == ladder.rungs.rend() || finest->noise < plainly_rough * finest->rounding ||
      accuses(*finest, sigmas))
    return false;
  return std::ranges::any_of(std::array{1., -1.}, [&](double side) {
    return std::ranges::all_of(std::array{1., 2., 3.}, [&](double steps) {
      const Reading point = prober_.sample(direction_, finest->size, side * steps);
      return point.valid && std::abs(point.deviation()) < deviation / 4;
    });
  });
}

Reading Excuses::finest_accuser(const Ladder& ladder, const Reading& accuser) {
  Reading finest = accuser;
  for (const Reading& rung : ladder.rungs) {
    // A nudge far below the usual step may be lost in rounding.
    const bool usable = rung.size < finest.size && rung.size > ladder.usual_size / 100;
    if (usable && accuses(rung, 2 * sigmas)) finest = rung;
  }
  // The larger the nudge, the more of the difference curvature alone could make up.
  const double size =
      std::max({finest.size * 2 * sigmas * sigmas * finest.noise / std::abs(finest.residual()),
                ladder.usual_size / 100, prober_.least_size(direction_.region)});
  if (size > finest.size / 2) return finest;
  const Reading finer = prober_.read(direction_, size);
  return accuses(finer, sigmas) ? finer : finest;
}

// One entry's two sides are not all the sides of a tie: of three equal values, none moves their
// median alone. And in a group, the gaps of several kinks can cancel while their errors add. Both
// show as a slope that changes when x is nudged.
bool Excuses::is_subgradient(const Ladder& ladder, const Reading& accuser, bool near_ties) {
  const Workspace& workspace = prober_.workspace();
  const bool repeats =
      workspace.any(is_group() ? direction_.region : workspace.held(), &Leaf::has_repeats);
  const bool wary = is_group()
                        ? repeats || direction_.region.size() <= small_group
                        : accuser.is_flat() || ladder.kinked || (repeats && accuser.kink > 0);
  // In half precision a nudge is so large that curvature alone changes the slope.
  if (!wary && (!near_ties || prober_.claim().precision(direction_.region).is_half())) return false;
  if (is_group() && direction_.subset == Subset::zeros) return true;  // a nudge leaves none

  const Reading fine = finest_accuser(ladder, accuser);
  double squares = 0;
  for (int k = 0; k < nudges; ++k) {
    const Reading nearby = prober_.glance_nudged(
        direction_, fine.size, (is_group() ? group_nudge : entry_nudge) * fine.size);
    if (!nearby.valid) continue;
    const double regained = 1 - nearby.deviation() / fine.deviation();
    if (regained > 0.5 && regained * std::abs(fine.residual()) > sigmas * fine.noise) return true;
    squares += regained * regained;
  }
  // If each of n kinks takes a side at random, all on one side make up to root n times as much.
  const double kinks = static_cast<double>(direction_.region.size());
  const double variation = std::sqrt(squares / nudges);
  if (is_group()) return sigmas * variation * std::sqrt(kinks) > 1;
  // Where many kinks meet, as with weights that start at zero, the usual rule gives each a slope of
  // 0.
  return ladder.kinked && accuser.claimed == 0 && variation > converged;
}

// That happens in a wide row of a norm. A real fault stays whole as the outputs are halved, and
// such a difference does not.
bool Excuses::is_rounded_away(const Reading& accuser) {
  const double excused = proof_sigmas * accuser.noise + allowed(accuser);
  if (std::abs(accuser.residual()) > excused + sigmas * accuser.unseen) return false;
  if (!prober_.varies_upstream()) return true;
  const auto is_beyond = [&](const Reading& part) {
    return std::abs(part.residual()) >
           std::min(excused, std::abs(accuser.residual()) / 2) + sigmas * part.unseen;
  };

  Reading part = prober_.read(direction_, accuser.size);
  Interval outputs{0, prober_.outputs().size()};
  while (part.valid && outputs.size() > 1 && !is_beyond(part) &&
         std::abs(part.residual()) > excused / 2) {
    const Index middle = outputs.begin + outputs.size() / 2;
    prober_.focus({outputs.begin, middle});
    const Reading first = prober_.reread();
    if (std::abs(first.residual()) >= std::abs(part.residual() - first.residual())) {
      outputs.end = middle;
      part = first;
    } else {
      outputs.begin = middle;
      part.claimed += first.residual();
      part.unseen =
          std::sqrt(std::max(0., part.unseen * part.unseen - first.unseen * first.unseen));
    }
  }
  prober_.focus({0, prober_.outputs().size()});
  return !part.valid || !is_beyond(part);
}

// Such an f is smooth around x, but jumps wherever its count of iterations changes. A sixth
// difference finds the roughest stretch of a long line; as that is halved, only a jump keeps it up.
bool Excuses::is_within_tolerance(const Reading& accuser) {
  const double off = std::abs(accuser.residual());
  if (off > loosest_solver * std::max(std::abs(accuser.claimed), accuser.length)) return false;
  constexpr std::array<double, 7> weights{0.1, -0.6, 1.5, -2, 1.5, -0.6, 0.1};  // 1 for a unit jump
  constexpr int line_points = 33, halvings = 9;
  constexpr double line_size = 0.7;

  // The count depends most on the size of x, so the line leads towards zero and away from it.
  const Direction line{prober_.workspace().held(), prober_.fresh_key(), Aim::inward, Subset::all,
                       true};
  double least_jump = 0;
  const auto value_at = [&](double multiple) {
    const Reading point = prober_.sample(line, line_size, multiple);
    least_jump = std::max(least_jump, inner_roundings * point.rounding);
    return point.valid ? point.measured : multiple == 0 ? 0 : NAN;
  };
  double start = -1, spacing = 2. / (line_points - 1);
  std::vector<double> values;
  for (int k = 0; k < line_points; ++k) values.push_back(value_at(start + k * spacing));
  least_jump = std::max(least_jump, off / accuser.size / slope_per_jump);

  double jump = 0, earlier = 0;
  for (int level = 0; level <= halvings; ++level) {
    std::size_t roughest = 0;
    earlier = level % 3 == 1 ? jump : earlier;
    jump = 0;
    for (std::size_t k = 0; k + weights.size() <= values.size(); ++k) {
      const double difference =
          std::abs(std::inner_product(weights.begin(), weights.end(), &values[k], 0.));
      if (difference > jump) jump = difference, roughest = k;
    }
    if (jump < least_jump) return false;
    start += static_cast<double>(roughest) * spacing;
    spacing /= 2;
    std::vector<double> finer{values[roughest]};
    for (std::size_t k = 1; k < weights.size() && level < halvings; ++k) {
      finer.push_back(value_at(start + static_cast<double>(2 * k - 1) * spacing));
      finer.push_back(values[roughest + k]);
    }
    values = std::move(finer);
  }
  return jump > earlier / 2;  // a kink's difference would have fallen eightfold
}

}  // namespace gradcheck
