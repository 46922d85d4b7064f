#include "engine/reporting/ledger.hpp"

#include <numeric>

#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// An error just above the allowance is not provable every time.
constexpr double allowance_margin = 1.2;

Finding finding_of(const Prober& prober, Index ordinal, const Measurement& measurement) {
  const std::size_t i = prober.workspace().leaf_at(ordinal);
  const Leaf& leaf = prober.workspace().leaves()[i];
  const Index own = ordinal - leaf.ordinals.begin;
  const double weight = prober.lone_upstream();
  const double claimed =
      prober.claim().has_entries() ? prober.claim().value(ordinal) : measurement.claimed;
  // Adding zero turns -0 into 0.
  return {static_cast<Index>(i),
          leaf.selection.index(own),
          leaf.variable->complex && own % 2 == 1,
          claimed / weight + 0.,
          measurement.measured / weight + 0.,
          measurement.error / std::abs(weight)};
}

// A complex entry counts once.
Coverage in_entries(Coverage coverage, const Variable& variable) {
  if (!variable.complex) return coverage;
  return {(coverage.examined + 1) / 2, coverage.total / 2, (coverage.nonzero_outside + 1) / 2};
}

}  // namespace

Sensitivity sensitivity(const Prober& prober, const Reading& reading, double tolerance) {
  Sensitivity result;
  for (const auto& [leaf, shortest] : reading.shortest) {
    result.emplace_back(leaf, (tolerance + reading.dust) / shortest / prober.claim().unit(leaf));
  }
  return result;
}

void Ledger::begin(const Prober& prober) {
  const bool counts = prober.claim().has_entries() && prober.problem().count_outside;
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const Leaf& leaf = prober.workspace().leaves()[i];
    if (!leaf.variable->checked) continue;
    leaves_[i].coverage = {0, leaf.variable->x.size(),
                           counts ? prober.claim().count_nonzero(i) : 0};
    progress_.total += leaf.selection.size();
  }
}

void Ledger::note_sensitivity(const Prober& prober, const Sensitivity& sensitivity) {
  const ClaimedGradient& claim = prober.claim();
  for (const auto& [i, noticed] : sensitivity) {
    const Precision& type = claim.precision(i);
    // With no claim to set a scale, a far smaller one would count as rounding.
    const double allowed = claim.rms(i) > 0
                               ? type.relative * claim.survey(i).largest + claim.slack(i)
                               : type.gate + claim.slack(i);
    leaves_[i].resolution =
        std::max(leaves_[i].resolution, noticed + allowance_margin * allowed / claim.unit(i));
  }
}

void Ledger::note_agreement(const Reading& reading) {
  saw_signal |= reading.valid && std::abs(reading.claimed) > 1.5 * sigmas * reading.spread() &&
                std::abs(reading.claimed) > 3 * std::abs(reading.residual());
}

void Ledger::note_examined(const Prober& prober, const Region& region) {
  const bool counts = prober.claim().has_entries();
  prober.workspace().for_each_piece(region, [&](std::size_t i, Interval entries) {
    Coverage& coverage = leaves_[i].coverage;
    coverage.examined += entries.size();
    if (coverage.examined == coverage.total) {
      coverage.nonzero_outside = 0;
    } else if (counts) {
      const Index inside = prober.claim().count_nonzero(i, entries);
      coverage.nonzero_outside = std::max<Index>(0, coverage.nonzero_outside - inside);
    }
  });
  progress_.examined += region.size();
}

void Ledger::note_entry(const Prober& prober, Index ordinal, const Measurement& measurement) {
  report.entries.push_back(finding_of(prober, ordinal, measurement));
  note_examined(prober, Region::entry(ordinal));
}

void Ledger::note_wrong(const Prober& prober, const Evidence& evidence) {
  if (!evidence) return;
  if (!std::exchange(failed_, true)) {
    report.residuals = evidence.entries.empty() ? evidence.group->residuals
                                                : evidence.entries.front().measurement.residuals;
    report.reason.clear();
  }
  for (const auto& [ordinal, measurement] : evidence.entries) {
    const Finding& finding = report.findings.emplace_back(finding_of(prober, ordinal, measurement));
    const double off =
        std::abs(finding.claimed - finding.measured) * std::abs(prober.lone_upstream());
    severities_.push_back(is_finite(off) ? off / prober.claim().scale(finding.array) : HUGE_VAL);
    leaves_[finding.array].failed = true;
  }
  if (!evidence.group) return;
  prober.workspace().for_each_piece(evidence.region,
                                    [&](std::size_t i, Interval) { leaves_[i].failed = true; });
  const Measurement& group = *evidence.group;
  report.reason = "Moved together, " + describe(prober.workspace(), evidence.region) +
                  " change f at a rate of " + number(group.measured) + " +- " +
                  number(group.error, 2) + ", where the claim gives " + number(group.claimed) + ".";
}

void Ledger::note_doubt(const Prober& prober, const Region& region, std::string reason) {
  prober.workspace().for_each_piece(region,
                                    [&](std::size_t i, Interval) { leaves_[i].doubted = true; });
  if (report.reason.empty() && !failed_) report.reason = std::move(reason);
}

Report Ledger::conclude(const Prober& prober) && {
  report.status = failed_                 ? Status::fail
                  : report.reason.empty() ? Status::pass
                                          : Status::inconclusive;
  const bool one_by_one = !report.entries.empty();
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const Leaf& leaf = prober.workspace().leaves()[i];
    const LeafState& state = leaves_[i];
    const bool whole = one_by_one ? state.coverage.examined > 0 || report.status == Status::pass
                                  : state.coverage.examined == leaf.selection.size();
    const Status status = state.failed              ? Status::fail
                          : state.doubted || !whole ? Status::inconclusive
                                                    : Status::pass;
    const Coverage coverage = in_entries(state.coverage, *leaf.variable);
    report.arrays.push_back({leaf.variable->name, leaf.selection.shape(), status,
                             status == Status::pass ? state.resolution : HUGE_VAL, coverage});
    report.resolution = std::max(report.resolution, report.arrays.back().resolution);
    report.coverage.examined += coverage.examined;
    report.coverage.total += coverage.total;
    report.coverage.nonzero_outside += coverage.nonzero_outside;
  }
  if (report.status != Status::pass) report.resolution = HUGE_VAL;

  std::vector<std::size_t> order(severities_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t k) { return severities_[k]; });
  std::vector<Finding> findings;
  for (std::size_t k : order) findings.push_back(std::move(report.findings[k]));
  report.findings = std::move(findings);

  if (prober.claim_changed_x()) {
    report.notes.emplace_back(
        "The backward pass changed x. Anything that reads x after it gets other values.");
  }
  report.evaluations = prober.evaluations();
  return std::move(report);
}

}  // namespace gradcheck
