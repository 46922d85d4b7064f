#include "engine/deciding/three_way.hpp"

#include "engine/calling/stencils.hpp"
#include "engine/deciding/solver.hpp"
#include "engine/deciding/ties.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// Enough to land on a side that one nearby point in two is on, 999 times in 1,000.
constexpr int nearby_points = 10;

class Test {
 public:
  Test(Inquiry& inquiry, Slope slope, double atol)
      : inquiry_(inquiry),
        prober_(inquiry.prober),
        slope_(std::move(slope)),
        direction_(slope_.direction()),
        estimate_(slope_.estimate()),
        type_(prober_.evaluation_type(direction_.region)),
        z_(sigmas(++inquiry.looks)),
        atol_(atol),
        tolerance_(tolerance()) {}

  Measurement run() {
    if (is_lost_in_rounding() && slope_.lengthen()) tolerance_ = tolerance();
    if (is_worth_replicating()) slope_.replicate();
    error_ = estimate_.error(z_);

    // Each of these measures one more thing that the interval must hold. They cost evaluations, so
    // they wait for a disagreement.
    for (auto widen : {&Test::nearby_slopes, &Test::rounded_point, &Test::claim_along_step}) {
      if (decision() == Decision::outside) error_ = std::max(error_, (this->*widen)());
    }
    Measurement result = measurement_of(inquiry_, slope_);
    result.error = error_;
    // A long secant that matches a wrong claim may have got there by way of other slopes.
    if (estimate_.best.size > longest_step && can_follow_claim() && !result.level &&
        result.earns_pass())
      result.error += std::abs(claim_drift().mean);
    result.decision = decision();
    if (result.is_wrong()) result.doubt = doubt();
    if (!result.doubt.empty()) result.decision = Decision::undecided;
    return result;
  }

 private:
  double tolerance() const {
    return inquiry_.allowed(direction_, slope_.probe()) / estimate_.best.distance + atol_;
  }
  bool is_lost_in_rounding() const {
    return decide(residual(), estimate_.error(z_), tolerance_) == Decision::undecided;
  }
  double residual() const { return estimate_.slope() - slope_.claimed(); }
  Decision decision() const { return decide(residual(), error_, tolerance_); }

  // Where only the uncertainty of the noise keeps it from a failure, or from earning a pass.
  bool is_worth_replicating() const {
    const double off = std::abs(residual()), error = estimate_.error(z_);
    const double least = z_ * estimate_.best.noise() / estimate_.best.distance / 2;
    const auto turns_on_it = [&](double room) { return least < room && room < 2 * error; };
    return turns_on_it(off - tolerance_) ||
           (direction_.aim == Aim::claim &&
            earning_share * std::abs(slope_.claimed()) - off < error &&
            turns_on_it(earning_share * std::abs(slope_.claimed()) - off));
  }

  std::optional<double> slope_around(const Direction& away, double distance, double multiple,
                                     double size) {
    const Probe probe =
        prober_.difference_around(prober_.centre_at(away, distance, multiple), direction_, size);
    return probe.f.valid ? std::optional(probe.f.slope()) : std::nullopt;
  }

  // The two sides of a line are not all the sides of a tie: of three equal values, none moves their
  // median alone, and the gaps of several kinks can cancel. Nearby points show the other sides.
  double nearby_slopes() {
    const Differences& best = estimate_.best;
    const bool is_kinked = estimate_.smoothness == Smoothness::kinked;
    const bool is_tied = direction_.is_entry() && !is_half(type_) &&
                         inquiry_.workspace().is_repeated(direction_.region.front());
    const bool may_be_kinked = is_half(type_)
                                   ? (direction_.is_entry() ? best.is_flat() : !can_follow_claim())
                                   : !direction_.is_entry() || is_tied ||
                                         inquiry_.smoothness == Smoothness::kinked ||
                                         inquiry_.smoothness == Smoothness::unresolved;
    if (!is_kinked && !may_be_kinked) return 0;
    if (is_tied && best.is_flat() && hides_ties(inquiry_)) return HUGE_VAL;  // of too many sides
    if (direction_.subset == Subset::zeros) return HUGE_VAL;  // no point nearby has any

    // The shortest step that shows the disagreement, and points far enough to clear the tie.
    const double blur = 2 * z_ * best.rounding / best.distance / std::abs(residual());
    const double size =
        std::max({best.size * std::min(1., 2 * blur), prober_.least_size(direction_.region),
                  std::min(best.size, std::sqrt(epsilon_of(type_)) / 10)});
    const double distance = std::min(64 * size, longest_step);
    const double side = is_kinked ? std::abs(best.gap) / best.distance : 0;
    const double slack = std::max(std::abs(residual()) - side, 0.) / 2;
    double squares = 0;
    bool has_two_sides = true;
    for (int k = 0; k < nearby_points; ++k) {
      const auto nearby =
          slope_around(prober_.random(prober_.workspace().held()), distance, 1, size);
      const double departure =
          std::abs(nearby.value_or(estimate_.slope() + side) - estimate_.slope());
      has_two_sides &= std::abs(departure - side) <= slack;
      squares += departure * departure;
    }
    // If each of n kinks takes a side at random, all on one side make up to root n times as much.
    const double kinks = direction_.is_random() ? 1 : static_cast<double>(direction_.region.size());
    const double reach = std::max(z_, 1.5 * std::sqrt(kinks));
    const double noise = 2 * best.noise() / best.distance * best.size / size;
    const double spread = std::sqrt(std::max(0., squares / nearby_points - noise * noise));
    return has_two_sides && (direction_.is_entry() || direction_.is_random())
               ? 0
               : error_ + std::max(0., reach * spread - side);
  }

  // A claim from a narrower type than f is evaluated in is the gradient a few last places from x,
  // perhaps across a kink. The slope's fourth difference shows kinks further off, and no bends.
  double rounded_point() {
    DType claimed_in = type_;
    for (const LeafMotion& moved : slope_.probe().claim.leaves)
      claimed_in = coarser(claimed_in, inquiry_.claim().dtype(moved.leaf));
    if (claimed_in == type_) return 0;
    const double size = std::min(estimate_.best.size, prober_.usual_size(direction_.region));
    const double known = inquiry_.smoothness == Smoothness::staircase ? estimate_.best.size : size;
    const double slope = estimate_.slope(), before = error_;
    double moves = 0, flips = 0;
    for (double places : {2, 6, 16}) {
      Direction away = prober_.random(prober_.workspace().held());
      away.relative = true;
      double gap = 0;
      for (int point = 0; point < central.points; ++point) {
        const double change =
            slope_around(away, places * epsilon_of(claimed_in), central.multiples[point], known)
                .value_or(slope) -
            slope;
        gap += central.gap[point] * change;
        if (places == 2 && point < 2) moves = std::max(moves, std::abs(change));
      }
      flips = std::max(flips, std::abs(gap));
      if (decide(residual(), before + moves + 2 * flips, tolerance_) != Decision::outside) break;
    }
    return before + moves + 2 * flips;
  }

  // A secant is the mean of the slopes along it. Where no step is short beside the features of f,
  // or a group's kinks cancel each other's gaps, a right claim changes along the step by as much
  // as it differs from the secant.
  double claim_along_step() {
    if (!can_follow_claim() || (direction_.is_entry() && !needs_long_steps())) return 0;
    // Where f hardly moves beyond its noise, that noise may be what f does between the points.
    const auto [mean, furthest] = claim_drift();
    if (!is_finite(mean)) return HUGE_VAL;
    return error_ + (estimate_.has_signal() ? 1.5 * std::max(0., residual() > 0 ? mean : -mean)
                                            : 2 * furthest);
  }

  // How the claimed slope changes from x: on average at the ends of the step, and at most.
  struct Drift {
    double mean = 0, furthest = 0;
  };
  Drift claim_drift() {
    const double size = estimate_.best.size;
    Drift drift;
    for (double multiple : {1., -1., 0.41, -0.29}) {
      const bool is_end = std::abs(multiple) == 1;
      if (!is_end && estimate_.has_signal()) break;
      if (direction_.is_one_sided()) multiple += 1.5;
      const Prober::Excursion there(prober_, prober_.centre_at(direction_, size, multiple));
      if (!there) return {HUGE_VAL, HUGE_VAL};
      const double change =
          there.gain_over_x(direction_.region) / multiple / (estimate_.best.distance / 2);
      drift.mean += is_end * change / 2;
      drift.furthest = std::max(drift.furthest, std::abs(change));
    }
    return drift;
  }

  bool needs_long_steps() const {
    return estimate_.best.size > epsilon_of(DType::bfloat16) &&
           (is_half(type_) || estimate_.best.size > longest_step ||
            inquiry_.smoothness == Smoothness::staircase ||
            std::ranges::none_of(estimate_.steps, [&](const Differences& step) {
              return step.size < epsilon_of(DType::bfloat16) &&
                     2 * z_ * step.noise() / step.distance < std::abs(residual());
            }));
  }
  bool can_follow_claim() const {
    return prober_.problem().claim != Claim::given && inquiry_.claim().has_entries();
  }

  // Why the disagreement is no failure; empty if it is one.
  std::string doubt() {
    const std::string disagree =
        "the claim and f disagree at " + describe(inquiry_.workspace(), direction_.region);
    // Noise that is nearly as large as the values of f is no rounding. It is what f does.
    const double typical_output = prober_.output_norm() / std::sqrt(prober_.outputs().size());
    if (estimate_.smoothness == Smoothness::unresolved ||
        (!estimate_.has_signal() && inquiry_.noise > typical_output / 10)) {
      return disagree +
             ", but no step there is short enough to show a slope: f jumps, or is too "
             "fine for its type. Try another x, or a wider type.";
    }
    if (estimate_.stair &&
        std::abs(*estimate_.stair - slope_.claimed()) < std::abs(residual()) / 2) {
      return "f is a fine staircase. The claim is the slope of each stair, but not that of the "
             "staircase; if f only rounds inside, the claim is wrong. Check a version of f that "
             "does not round.";
    }
    const auto agrees = [&](const Differences& step) {
      return step.size > estimate_.best.size &&
             std::abs(step.slope() - slope_.claimed()) + step.noise() / step.distance <
                 std::abs(residual()) / 10;
    };
    if ((estimate_.best.is_flat() || estimate_.smoothness == Smoothness::staircase) &&
        std::ranges::any_of(estimate_.steps, agrees)) {
      return disagree +
             " for short steps alone, which may fit on the stairs of a rounding inside f. Check a "
             "version of f that does not round.";
    }
    const bool is_flat = std::ranges::all_of(estimate_.steps, &Differences::is_flat);
    if (needs_long_steps() && !can_follow_claim() && !is_flat &&
        (estimate_.best.size > longest_step || !estimate_.has_signal())) {
      return disagree + " for long steps, and shorter ones are lost in rounding. Use a wider type.";
    }
    if (may_be_solver(inquiry_, slope_)) {
      return disagree +
             " by 1% or less, and f or its slope jumps near x, as a solver that stops at a "
             "tolerance does. Pass rtol= above the solver's error to allow that, or below it to "
             "fail.";
    }
    return "";
  }

  Inquiry& inquiry_;
  Prober& prober_;
  Slope slope_;
  const Direction& direction_;
  const Estimate& estimate_;
  const DType type_;
  const double z_, atol_;
  double tolerance_, error_ = 0;
};

}  // namespace

Measurement measurement_of(const Inquiry& inquiry, const Slope& slope) {
  const Direction& direction = slope.direction();
  const Estimate& estimate = slope.estimate();
  if (!estimate) return {direction};

  // A lone entry's one-sided step may lead downwards.
  const bool is_positive = inquiry.workspace().value(direction.region.front()) > 0;
  const bool is_reversed = direction.is_entry() && direction.is_one_sided() &&
                           is_positive != (direction.aim == Aim::outward);
  const double sign = is_reversed ? -1 : 1;
  const double error = estimate.error(sigmas());
  const double nothing =
      estimate.steepness() *
      std::min(level_share,
               std::sqrt(epsilon_of(inquiry.prober.evaluation_type(direction.region))));
  const double gap = estimate.best.kinks / estimate.best.distance;
  const bool is_sharp_kink = direction.is_entry() && estimate.smoothness == Smoothness::kinked &&
                             error - gap < gap / 10 &&
                             std::abs(slope.claimed() - estimate.slope()) <= error;
  return {.direction = direction,
          .claimed = sign * slope.claimed(),
          .measured = sign * estimate.slope(),
          .error = error,
          .size = estimate.best.size,
          .smoothness = estimate.smoothness,
          .flat = estimate.best.is_flat(),
          .level = is_sharp_kink || std::max(std::abs(slope.claimed()),
                                             std::abs(estimate.slope()) + error) < nothing,
          .residuals = slope.residuals()};
}

Bound bound_of(const Inquiry& inquiry, const Measurement& entry) {
  const ClaimedGradient& claim = inquiry.claim();
  const std::size_t leaf = inquiry.workspace().leaf_at(entry.direction.region.front());
  if (claim.rms(leaf) == 0) return {.leaf = leaf, .earned = entry.level};
  // Every slope between the sides of a kink is right.
  const bool is_known =
      entry.level || !is_finite(inquiry.workspace().value(entry.direction.region.front()));
  const double error = is_known ? 0 : entry.error,
               off = is_known ? 0 : std::abs(entry.measured - entry.claimed);
  return {leaf, 2 * error / claim.rms(leaf) + resolution_of(inquiry.allowance(leaf), claim, leaf),
          is_finite(off) ? (off + error) / claim.norm(leaf) : HUGE_VAL, entry.earns_pass()};
}

Measurement test(Inquiry& inquiry, const Direction& direction, std::optional<double> first,
                 double atol) {
  Slope slope = Slope::measure(inquiry, direction, first);
  if (!slope.estimate()) return {direction};
  const bool is_sharp = slope.estimate().is_sharp();
  Measurement result = Test(inquiry, std::move(slope), atol).run();

  // Short steps alone may all fit on a few stairs of a rounding inside f.
  if (result.is_wrong() && !is_sharp && first && *first < epsilon_of(DType::bfloat16))
    return test(inquiry, direction, {}, atol);

  // If f turns out to overwrite its input, all of the above was measured around the wrong point.
  Workspace& workspace = inquiry.prober.workspace();
  if (result.is_wrong() && !workspace.is_overwritten() && workspace.audit()) {
    return test(inquiry, direction, first, atol);
  }
  return result;
}

}  // namespace gradcheck
