#include "engine/deciding/fast_path.hpp"

#include "engine/deciding/residuals.hpp"

namespace gradcheck {
namespace {

// At the usual step, truncation and the noise of an ordinary computation are within this many
// roundings of its result.
constexpr double ordinary_roundings = 30;

// The next step to try is this much smaller, to clear kinks, or larger, to rise above noise.
constexpr double step_ratio = 64;

// The largest error in one entry, in rms, that rounding may hide from this path. Beyond it, group
// testing or a wider type is worth its cost; and for few entries a wider type always is.
constexpr double coarsest_float64 = 0.02, coarsest_float32 = 0.05;
constexpr Index cheap_to_widen = 1 << 18;

// A residual of this many times the roughness of f is not of its making.
constexpr double plainly_smooth = 10;

constexpr int most_rounds = 6;

// Raising a faint output's weight this far leaves the digits that the tolerance of float64 needs.
constexpr double most_boost = 1e10;

double coarsest_before_widening(const Region& region) {
  return region.size() > cheap_to_widen ? coarsest_float64 : 0;
}

// Whether the last place of a loss is more than any step could show, so that two calls are saved.
bool is_too_coarse(const Inquiry& inquiry, const Region& region) {
  const Prober& prober = inquiry.prober;
  if (prober.outputs().size() > 1) return false;
  const double rounding = epsilon_of(prober.inner_precision()) * prober.output_norm() / 5;
  const double longest = 4 * prober.usual_size(region);
  return !select(inquiry.workspace(), region, [&](std::size_t i) {
            const double shown =
                std::max(inquiry.allowance(i).absolute,
                         coarsest_before_widening(region) * inquiry.claim().rms(i));
            return rounding * std::abs(prober.lone_upstream()) >
                   shown * longest * inquiry.workspace().leaves()[i].typical;
          }).empty();
}

class Attempt {
 public:
  Attempt(Inquiry& inquiry, const Direction& direction, const FastPathLimits& limits)
      : inquiry_(inquiry), prober_(inquiry.prober), direction_(direction), limits_(limits) {}

  // The leaves that pass at this step. It clears a residual that another step has shown, per unit
  // of size, only if it would have shown it too.
  std::vector<Bound> run(double size, double earlier) {
    Residuals residuals;
    for (int round = 0; round < most_rounds; ++round) {
      latest_direction = direction_.keyed(prober_.fresh_key());
      latest = prober_.difference(latest_direction, size);
      if (!latest.f.valid || !is_finite(latest.residual())) return {};
      residuals.add(inquiry_, latest);

      std::vector<Bound> passed;
      bool is_unsure = false;
      double least_flagged = HUGE_VAL;
      for (const auto& [leaf, scales] : residuals.scales()) {
        const double flagged = std::min(flagged_above(residuals, leaf, scales),
                                        std::max(scales.threshold, earlier * size / sigmas()));
        if (!(residuals.largest() + residuals.rounding() <= flagged) || scales.claim == 0) continue;
        const Bound bound =
            residuals.bound(inquiry_, leaf, scales, 2 * flagged + residuals.rounding());
        // Several errors can cancel by chance, as likely as the residual is small.
        const bool is_sure = bound.earned && (residuals.upper_bound(risk) <= sigmas() * flagged ||
                                              is_only_rounding(residuals, leaf, scales));
        is_unsure |= !is_sure;
        least_flagged = is_sure ? std::min(least_flagged, flagged) : least_flagged;
        if (is_sure) passed.push_back(bound);
      }
      if (!passed.empty() && (!is_unsure || round > 0))
        return holds_for_all_outputs(least_flagged) ? passed : std::vector<Bound>{};
      if (!is_unsure) return {};
    }
    return {};
  }

  Direction latest_direction;
  Probe latest;

 private:
  // Where rounding alone would exceed the tolerance, nothing could do much better than it.
  double flagged_above(const Residuals& residuals, std::size_t leaf,
                       const Residuals::Scales& scales) const {
    const ClaimedGradient& claim = inquiry_.claim();
    const bool is_float64 =
        prober_.inner_precision() == DType::float64 &&
        inquiry_.workspace().leaves()[leaf].variable->work.dtype == DType::float64;
    const double coarsest = limits_.is_brief ? coarsest_before_widening(direction_.region)
                            : is_float64     ? coarsest_float64
                                             : coarsest_float32;
    const double rounding =
        ordinary_roundings * std::hypot(residuals.rounding(), latest.claim.rounding / 8);
    // The comparison that follows a formula's pass sees no less, however small most entries are.
    const double compared = inquiry_.tolerance.is_of_formula()
                                ? tolerances_of(DType::float32).absolute * scales.entry
                                : 0;
    const double flagged =
        std::max({scales.threshold, compared, std::min(rounding, coarsest * scales.entry)});
    if (!inquiry_.resolution) return flagged;
    const double room = *inquiry_.resolution - resolution_of(inquiry_.allowance(leaf), claim, leaf);
    return room > 0 ? std::min(flagged, room * scales.entry / 2) : flagged;
  }

  // Then a fault of the size of the tolerance in most entries could not have cancelled so well.
  bool is_only_rounding(const Residuals& residuals, std::size_t leaf,
                        const Residuals::Scales& scales) const {
    return residuals.largest() <= ordinary_roundings * residuals.rounding() &&
           residuals.upper_bound(risk) <=
               sigmas() * inquiry_.allowance(leaf).relative * scales.claim;
  }

  // A second backward pass, in another layout and with faint outputs raised, costs no evaluation.
  bool holds_for_all_outputs(double flagged) {
    if (!prober_.varies_upstream() || latest.f.is_flat() ||
        prober_.upstream() == Upstream::balanced)
      return true;
    const bool has_digits = std::ranges::all_of(latest.claim.leaves, [&](const LeafMotion& moved) {
      return inquiry_.tolerance.rounding_type(inquiry_.claim(), moved.leaf) == DType::float64;
    });
    prober_.allow_boost(has_digits ? most_boost : 1);
    prober_.draw_claim(Upstream::balanced, true);
    const auto holds = [&] {
      latest = prober_.reread();
      return latest.f.valid && std::abs(latest.residual()) <= 2 * flagged;
    };
    return holds() || (prober_.secure_claim() && holds());
  }

  Inquiry& inquiry_;
  Prober& prober_;
  const Direction& direction_;
  const FastPathLimits& limits_;
};

// A small step may fit on one stair of a term that f computes in a narrower type, and so miss that
// term. It shows smoothly at a long step, where kinks and truncation show as roughness.
std::optional<Suspect> smooth_residual(Inquiry& inquiry, const Direction& direction, double size) {
  const Probe probe = inquiry.prober.probe(direction, size);
  const Suspect suspect = Suspect::from(inquiry, direction, probe);
  const bool is_plain = probe.f.valid && suspect.significance() > plainly_smooth &&
                        std::abs(suspect.residual) > inquiry.allowed(direction, probe);
  return is_plain ? std::optional(suspect) : std::nullopt;
}

// Tries the usual step, and then others while the residual shrinks beside them.
std::vector<Bound> pass_some(Inquiry& inquiry, const Direction& direction,
                             const FastPathLimits& limits, std::optional<Suspect>& steady) {
  Prober& prober = inquiry.prober;
  const double usual = std::min(prober.usual_size(direction.region), limits.largest_size);
  const double least = step_ratio * prober.least_size(direction.region);
  const double change = std::sqrt(step_ratio);
  const double longest = std::min(usual * step_ratio * change, limits.largest_size);
  Attempt attempt(inquiry, direction, limits);
  double size = usual, before = HUGE_VAL;
  for (int tries = 0; tries < 3; ++tries) {
    std::vector<Bound> passed = attempt.run(size, before);
    const Probe probe = attempt.latest;
    if (passed.empty() && !limits.is_brief && prober.secure_claim())
      passed = attempt.run(size, before);
    if (!passed.empty() && size < usual && longest > usual) {
      if (const auto missed = smooth_residual(inquiry, attempt.latest_direction, longest)) {
        steady = missed;
        break;
      }
    }
    if (!passed.empty() || limits.is_brief) return passed;
    const double share = probe.f.valid ? std::abs(probe.residual()) / size : HUGE_VAL;
    if (!probe.f.valid && !probe.f.outside) break;
    if (share > before * change && tries == 1) {
      size = longest;
    } else if (size > usual || share > before / change) {
      if (probe.f.valid) steady = Suspect::from(inquiry, attempt.latest_direction, attempt.latest);
      break;
    } else if ((size /= step_ratio) < least) {
      break;
    }
    before = share;
  }
  return {};
}

}  // namespace

FastPath fast_path(Inquiry& inquiry, const Direction& direction, FastPathLimits limits) {
  FastPath result{{}, direction.region, {}};
  if (is_half(inquiry.prober.evaluation_type(direction.region))) return result;
  if (limits.is_brief && is_too_coarse(inquiry, direction.region)) return result;
  const ClaimedGradient& claim = inquiry.claim();
  const auto has_claim = [&](std::size_t i) {
    return claim.signal(i) > Tolerance::cancelled(claim, claim.dtype(i));
  };
  while (!select(inquiry.workspace(), result.rest, has_claim).empty()) {
    const std::vector<Bound> passed =
        pass_some(inquiry, direction.over(result.rest), limits, result.steady);
    if (passed.empty()) break;
    result.rest = select(inquiry.workspace(), result.rest, [&](std::size_t i) {
      return !std::ranges::binary_search(passed, i, {}, &Bound::leaf);
    });
    result.passed.insert(result.passed.end(), passed.begin(), passed.end());
  }
  return result;
}

}  // namespace gradcheck
