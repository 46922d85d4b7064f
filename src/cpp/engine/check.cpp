// The check from end to end: which parts are examined how, and what the verdict then is.
#include <gradcheck/problem.hpp>

#include <stdexcept>

#include "engine/deciding/one_by_one.hpp"
#include "engine/deciding/sweep.hpp"
#include "engine/reporting/cause.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// Once the verdict is a failure, the other arrays are still swept, up to this many evaluations.
constexpr Index aftermath_budget = 2000;

constexpr Index most_non_finite = 3;  // that are measured

void validate(const Problem& problem, const Options& options) {
  const auto require = [](bool holds, const std::string& message) {
    if (!holds) throw std::invalid_argument(message);
  };
  const double rtol = options.rtol.value_or(0.5);
  require(rtol > 0 && rtol < 1, "rtol is " + number(rtol) + "; it must lie between 0 and 1");
  require(options.max_evals.value_or(1) > 0, "max_evals must be at least 1");
  require(options.max_memory.value_or(1) > 0, "max_memory must be a positive number of bytes");
  if (const auto* policy = std::get_if<OneByOne>(&options.policy)) {
    require(policy->choice == OneByOne::Choice::all || policy->count > 0,
            "the policy's count is " + std::to_string(policy->count) + "; it must be at least 1");
    const double step = policy->step.value_or(1);
    require(step > 0 && is_finite(step),
            "the policy's step is " + number(step) + "; it must be positive");
    require(policy->atol >= 0,
            "the policy's atol is " + number(policy->atol) + "; it must not be negative");
    require(policy->choice != OneByOne::Choice::largest || problem.claim != Claim::jvp,
            "Largest reads the claim's entries, which jvp does not give; use Sample");
  }
}

class Check {
 public:
  Check(const Problem& problem, Model& model, const Options& options)
      : options_(options),
        ledger_(problem),
        prober_(problem, model, options, ledger_.progress()),
        all_(Interval{0, prober_.workspace().leaves().back().ordinals.end}) {}

  Report run() {
    try {
      prober_.draw_claim({});
      ledger_.begin(prober_);
      if (prober_.claim().survey().non_finite > 0) {
        judge_non_finite();
      } else if (const auto* policy = std::get_if<OneByOne>(&options_.policy)) {
        measure_entries(*policy);
      } else {
        sweep_parts();
      }
      if (!ledger_.has_failed()) look_back();
    } catch (const OutOfEvaluations&) {
      if (!may_read_closure()) ledger_.note_wrong(prober_, evidence_);
      if (!ledger_.has_failed()) {
        ledger_.report.reason =
            "max_evals ran out before there was a verdict; raise it, or check fewer entries.";
      }
    }
    return std::move(ledger_).conclude(prober_);
  }

 private:
  Workspace& workspace() { return prober_.workspace(); }

  void hold_part_of(Index ordinal) {
    for (const Region& part : workspace().parts()) {
      if (!part.within({ordinal, ordinal + 1}).empty()) workspace().hold(part);
    }
  }

  void sweep_parts() {
    for (std::size_t number = 0; const Region& part : workspace().parts()) {
      if (!unconvicted(part).empty()) prober_.begin_part(number);
      ++number;
      for (Region rest = unconvicted(part); !rest.empty(); rest = unconvicted(rest)) {
        if (ledger_.has_failed() && prober_.evaluations() > aftermath_budget) return;
        workspace().hold(part);
        const std::optional<Lead> lead = sweep(prober_, rest, ledger_, evidence_);
        const bool convicted = lead && convict(lead, false);
        ledger_.note_examined(prober_, convicted ? rest.without(unconvicted(rest)) : rest);
        if (!convicted) break;
      }
    }
  }

  Region unconvicted(const Region& region) {
    Region rest;
    workspace().for_each_piece(region, [&](std::size_t i, Interval entries) {
      if (!ledger_.has_failed(i))
        rest.append(entries.shifted(workspace().leaves()[i].ordinals.begin));
    });
    return rest;
  }

  void measure_entries(const OneByOne& policy) {
    const Region chosen = choose(prober_, policy);
    for (const Region& part : workspace().parts()) {
      const Region entries = chosen.without(all_.without(part));
      if (entries.empty()) continue;
      workspace().hold(part);
      check_one_by_one(prober_, entries, policy, ledger_, evidence_);
    }
    if (evidence_) {
      convict(std::nullopt, chosen == all_);
    } else if (!evidence_.entries.empty()) {
      const Index ordinal = std::exchange(evidence_, {}).entries.front().ordinal;
      ledger_.note_doubt(prober_, Region::entry(ordinal),
                         describe(workspace(), ordinal) +
                             " looks wrong, but f is so noisy that kinks beside x could be the "
                             "reason. Try another x, or a wider type.");
    }
  }

  // A claim that is not finite is wrong, unless the slope is not finite either.
  void judge_non_finite() {
    const auto count =
        std::min(most_non_finite, static_cast<Index>(prober_.claim().survey().non_finite));
    if (!prober_.claim().has_entries()) {
      return ledger_.note_doubt(prober_, all_,
                                "jvp returns NaN or infinity at x. Unless the slope of f is "
                                "infinite there, that is its fault.");
    }
    const std::vector<Index> ordinals = prober_.claim().largest(all_, count);
    for (Index ordinal : ordinals) {
      hold_part_of(ordinal);
      Measurement entry = measure_slope(prober_, ordinal);
      const double huge = prober_.claim().precision(workspace().leaf_at(ordinal)).huge;
      const bool feeds_infinity = entry.flat && prober_.outputs().survey().non_finite > 0;
      if (entry.outcome == Measurement::Outcome::unknown || entry.diverges || feeds_infinity ||
          std::abs(entry.measured) > huge / 4)
        continue;
      evidence_.entries.push_back({ordinal, std::move(entry)});
      ledger_.note_examined(prober_, Region::entry(ordinal));
    }
    if (evidence_) {
      ledger_.note_wrong(prober_, evidence_);
      ledger_.report.cause =
          diagnose(prober_, std::exchange(evidence_, {}).entries, std::nullopt, false);
    } else {
      ledger_.note_doubt(prober_, all_,
                         "the claim is not finite at " + describe(workspace(), ordinals.front()) +
                             ", where f has no finite slope either. Check at another point, or "
                             "leave it out with rows= or wrt=.");
    }
  }

  // If f ignores the copy that it is given, a right claim looks stray and a zero one looks right.
  std::optional<std::size_t> may_read_closure() {
    if (!evidence_ || (evidence_.group && !evidence_.group->flat)) return std::nullopt;
    const auto flat = [](const Measured& entry) { return entry.measurement.flat; };
    if (!std::ranges::all_of(evidence_.entries, flat)) return std::nullopt;
    const std::size_t leaf = workspace().leaf_at(
        evidence_.entries.empty() ? evidence_.region.front() : evidence_.entries.front().ordinal);
    return prober_.may_ignore(leaf) ? std::optional(leaf) : std::nullopt;
  }

  bool convict(const std::optional<Lead>& lead, bool complete) {
    if (const auto leaf = may_read_closure(); leaf && !prober_.responds_to(*leaf)) {
      evidence_ = {};
      ledger_.note_doubt(prober_, all_, closure_advice(workspace().leaves()[*leaf].variable->name));
      return false;
    }
    const bool first = !ledger_.has_failed();
    const Evidence evidence = std::exchange(evidence_, {});
    ledger_.note_wrong(prober_, evidence);
    if (first) ledger_.report.cause = diagnose(prober_, evidence.entries, lead, complete);
    return true;
  }

  // Nothing was found wrong. Is that worth a pass?
  void look_back() {
    if (ledger_.saw_signal && ledger_.report.reason.empty()) return;
    if (!prober_.is_repeatable()) {
      ledger_.report.reason.clear();
      return ledger_.note_doubt(prober_, all_, too_random);
    }
    if (ledger_.saw_signal) return;
    bool heard = false;
    for (std::size_t i = 0; i < workspace().leaves().size() && !heard; ++i) {
      heard = workspace().leaves()[i].selection.size() > 0 &&
              (!prober_.may_ignore(i) || prober_.responds_to(i));
    }
    if (!heard) return ledger_.note_doubt(prober_, all_, closure_advice("x"));
    if (!ledger_.looks_level) {
      ledger_.note_doubt(prober_, all_,
                         "the slope of f is lost in its rounding noise or among its jumps, so a "
                         "zero gradient would have passed too. Return per-example losses with "
                         "reduce=, take constants out of f, or use a wider type.");
    }
  }

  const Options& options_;
  Ledger ledger_;
  Prober prober_;
  const Region all_;
  Evidence evidence_;  // not yet in the ledger
};

}  // namespace

Report check(const Problem& problem, Model& model, const Options& options) {
  validate(problem, options);
  try {
    return Check(problem, model, options).run();
  } catch (const Abort& abort) {
    std::rethrow_exception(abort.cause);
  }
}

}  // namespace gradcheck
