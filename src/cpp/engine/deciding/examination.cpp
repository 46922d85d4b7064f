#include "engine/deciding/examination.hpp"

#include "engine/deciding/earning.hpp"
#include "engine/deciding/fast_path.hpp"
#include "engine/deciding/one_by_one.hpp"
#include "engine/deciding/sweep.hpp"
#include "engine/reporting/cause.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// Once the verdict is a failure, the other arrays are still swept, up to this many evaluations.
constexpr Index aftermath_budget = 1000;

constexpr Index most_non_finite = 3;  // that are measured

}  // namespace

Examination::Examination(Prober& prober, const Options& options, const Tolerance& tolerance)
    : options_(options),
      prober_(prober),
      workspace_(prober.workspace()),
      inquiry_{prober, tolerance, options.resolution},
      report_(prober) {}

void Examination::run() {
  try {
    if (prober_.claim().survey().non_finite > 0) {
      judge_non_finite();
    } else if (const auto* policy = std::get_if<OneByOne>(&options_.policy)) {
      measure_entries(*policy);
    } else {
      sweep_parts();
    }
    if (report_.has_failed()) return;
    rule_out_closure();
    explain_doubt();
  } catch (const OutOfEvaluations&) {
    if (!may_read_closure()) report_.note_wrong(prober_, evidence_);
    report_.note_out_of_evaluations(prober_);
  }
}

bool Examination::passes_at_once() {
  if (!std::holds_alternative<Sweep>(options_.policy) || workspace_.parts().size() > 1 ||
      prober_.claim().survey().non_finite > 0)
    return false;
  const FastPath fast = fast_path(inquiry_, {prober_.all()}, {.is_brief = true});
  if (!fast.rest.empty()) return false;
  for (const Bound& bound : fast.passed) report_.note_bound(bound);
  report_.note_examined(prober_, prober_.all());
  return true;
}

Report Examination::conclude_in_real_type() {
  if (const DType type = prober_.evaluation_type(prober_.all()); type != DType::float64)
    report_.report.method =
        std::string("Slopes were measured in ") + name(type) + ", the real type.";
  return conclude();
}

void Examination::sweep_parts() {
  const auto has_not_failed = [&](std::size_t i) { return !report_.has_failed(i); };
  std::vector<Index> examined;
  for (std::size_t number = 0; number < workspace_.parts().size(); ++number) {
    const Region& part = workspace_.parts()[number];
    Region rest = select(workspace_, part, has_not_failed);
    if (!rest.empty()) prober_.begin_part(number);
    while (!rest.empty()) {
      if (report_.has_failed() && prober_.budget().spent > aftermath_budget) return;
      workspace_.hold(part);
      examined.clear();
      for (std::size_t i = 0; i < workspace_.leaves().size(); ++i)
        examined.push_back(report_.examined(i));
      sweep(inquiry_, rest, report_, evidence_);
      const bool is_rejected = reject(false);
      rest = select(workspace_, rest,
                    [&](std::size_t i) { return report_.examined(i) == examined[i]; });
      const Region left = is_rejected ? select(workspace_, rest, has_not_failed) : Region{};
      report_.note_examined(prober_, rest.without(left));
      rest = left;
    }
  }
  earn_passes(prober_.all());
}

void Examination::measure_entries(const OneByOne& policy) {
  const Region chosen = choose(prober_, policy);
  for (const Region& part : workspace_.parts()) {
    const Region entries = chosen.without(prober_.all().without(part));
    if (entries.empty()) continue;
    workspace_.hold(part);
    check_one_by_one(inquiry_, entries, policy, report_, evidence_);
  }
  reject(chosen == prober_.all());
  earn_passes(chosen);
}

void Examination::earn_passes(const Region& examined) {
  for (const Region& part : workspace_.parts()) {
    const Region entries = examined.without(prober_.all().without(part));
    for (std::size_t i = 0; i < workspace_.leaves().size(); ++i) {
      if (report_.is_earned(i) || report_.has_doubt(i) || report_.has_failed()) continue;
      const Region own = entries.within(workspace_.leaves()[i].ordinals);
      if (own.empty()) continue;
      workspace_.hold(part);
      earn_pass(inquiry_, own, report_, evidence_);
      reject(false);
    }
  }
}

// A claim that is not finite is wrong, unless the slope is not finite either.
void Examination::judge_non_finite() {
  const ClaimedGradient& claim = prober_.claim();
  if (!claim.has_entries()) {
    return report_.note_doubt(prober_, prober_.all(),
                              "jvp returns NaN or infinity at x. Unless the slope of f is "
                              "infinite there, that is its fault.");
  }
  const auto count = std::min(most_non_finite, static_cast<Index>(claim.survey().non_finite));
  const std::vector<Index> ordinals = claim.largest(prober_.all(), count);
  for (Index ordinal : ordinals) {
    for (const Region& part : workspace_.parts()) {
      if (!part.within({ordinal, ordinal + 1}).empty()) workspace_.hold(part);
    }
    Measurement entry =
        measurement_of(inquiry_, Slope::measure(inquiry_, Direction::entry(ordinal)));
    const double huge = precision_of(claim.dtype(workspace_.leaf_at(ordinal))).huge;
    const bool feeds_infinity = entry.flat && prober_.outputs().survey().non_finite > 0;
    const bool has_converged = entry.smoothness != Smoothness::unresolved;
    if (!has_converged || feeds_infinity || std::abs(entry.measured) > huge / 4) continue;
    entry.decision = Decision::outside;
    report_.note_examined(prober_, entry.direction.region);
    evidence_.add(std::move(entry));
  }
  if (evidence_) {
    report_.note_wrong(prober_, evidence_);
    report_.report.cause = diagnose(inquiry_, std::exchange(evidence_, {}), false);
  } else {
    report_.note_doubt(prober_, prober_.all(),
                       "the claim is not finite at " + describe(workspace_, ordinals.front()) +
                           ", where f has no finite slope either. Check at another point, or "
                           "leave it out with rows= or wrt=.");
  }
}

// If f ignores the copy that it is given, a right claim looks stray and a zero one looks right.
std::optional<std::size_t> Examination::may_read_closure() const {
  if (!evidence_ || (evidence_.group && !evidence_.group->flat) ||
      !std::ranges::all_of(evidence_.entries, &Measurement::flat))
    return std::nullopt;
  const std::size_t leaf = workspace_.leaf_at(
      (evidence_.group ? *evidence_.group : evidence_.entries.front()).ordinal());
  return prober_.may_ignore(leaf) ? std::optional(leaf) : std::nullopt;
}

bool Examination::reject(bool complete) {
  if (const auto leaf = may_read_closure(); leaf && !prober_.responds_to(*leaf)) {
    evidence_ = {};
    report_.note_doubt(prober_, prober_.all(),
                       closure_advice(workspace_.leaves()[*leaf].variable->name));
  }
  const Evidence evidence = std::exchange(evidence_, {});
  if (!evidence) {
    if (const auto& doubted = evidence.doubted)
      report_.note_doubt(prober_, doubted->direction.region, doubted->doubt);
    return false;
  }
  const bool is_first = !report_.has_failed();
  report_.note_wrong(prober_, evidence);
  if (is_first) {
    first_failure_ = evidence.group ? std::vector{*evidence.group} : evidence.entries;
    report_.report.cause = diagnose(inquiry_, evidence, complete);
  }
  return true;
}

// A constant f passes only if something shows that it reads its argument.
void Examination::rule_out_closure() {
  const std::size_t count = workspace_.leaves().size();
  for (std::size_t i = 0; i < count; ++i) {
    if (report_.examined(i) > 0 && !report_.is_constant(i)) return;
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (report_.examined(i) > 0 && (!prober_.may_ignore(i) || prober_.responds_to(i))) return;
  }
  report_.note_doubt(prober_, prober_.all(), closure_advice("x"));
}

// Whatever else was in doubt, it was so because f is not a function of x alone.
void Examination::explain_doubt() {
  const auto is_unearned = [&](std::size_t i) {
    return report_.examined(i) > 0 && !report_.is_earned(i);
  };
  if (!report_.has_doubt() && select(workspace_, prober_.all(), is_unearned).empty()) return;
  const Differences again = prober_.repeat();
  if (again.valid && again.swing <= 64 * again.rounding) return;
  const Differences once_more = prober_.repeat();
  report_.report.reason.clear();
  report_.note_doubt(prober_, prober_.all(),
                     once_more.valid && once_more.change == again.change
                         ? "f gives other values at x than it did at first, so f or the backward "
                           "pass has changed something that f reads. Put that back in each call."
                         : too_random);
}

}  // namespace gradcheck
