#include "engine/reporting/builder.hpp"

#include <numeric>

#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

Finding finding_of(const Prober& prober, const Measurement& entry) {
  const Index ordinal = entry.ordinal();
  const std::size_t i = prober.workspace().leaf_at(ordinal);
  const Leaf& leaf = prober.workspace().leaves()[i];
  const Index own = ordinal - leaf.ordinals.begin;
  const double weight = prober.lone_upstream();
  const double claimed =
      prober.claim().has_entries() ? prober.claim().value(ordinal) : entry.claimed;
  // Adding zero turns -0 into 0.
  return {
      static_cast<Index>(i), leaf.selection.index(own),    leaf.variable->complex && own % 2 == 1,
      claimed / weight + 0., entry.measured / weight + 0., entry.error / std::abs(weight)};
}

// A complex entry counts once.
Coverage in_entries(Coverage coverage, const Variable& variable) {
  if (!variable.complex) return coverage;
  return {(coverage.examined + 1) / 2, coverage.total / 2, (coverage.nonzero_outside + 1) / 2};
}

}  // namespace

ReportBuilder::ReportBuilder(const Prober& prober) : leaves_(prober.workspace().leaves().size()) {
  const bool counts = prober.claim().has_entries() && prober.problem().count_outside;
  prober.budget().progress = {0, prober.all().size()};
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const Variable& variable = *prober.workspace().leaves()[i].variable;
    if (!variable.checked) continue;
    const Index unread = variable.is_unread_elsewhere
                             ? variable.x.size() - prober.workspace().leaves()[i].selection.size()
                             : 0;
    leaves_[i].unread = unread;
    prober.budget().progress.examined += unread;
    prober.budget().progress.total += unread;
    leaves_[i].coverage = {0, variable.x.size(), counts ? prober.claim().count_nonzero(i) : 0};
  }
}

void ReportBuilder::note_examined(const Prober& prober, const Region& region) {
  const bool counts = prober.claim().has_entries();
  prober.workspace().for_each_piece(region, [&](std::size_t i, Interval entries) {
    Coverage& coverage = leaves_[i].coverage;
    coverage.examined += entries.size();
    if (coverage.examined + leaves_[i].unread == coverage.total) {
      coverage.nonzero_outside = 0;
    } else if (counts) {
      const Index inside = prober.claim().count_nonzero(i, entries);
      coverage.nonzero_outside = std::max<Index>(0, coverage.nonzero_outside - inside);
    }
  });
  prober.budget().progress.examined += region.size();
}

void ReportBuilder::note_entry(const Prober& prober, const Measurement& entry) {
  report.entries.push_back(finding_of(prober, entry));
  note_examined(prober, entry.direction.region);
}

void ReportBuilder::note_residuals(std::vector<StepResidual> residuals) {
  if (report.residuals.empty()) report.residuals = std::move(residuals);
}

void ReportBuilder::note_bound(const Bound& bound) {
  Bound& total = leaves_[bound.leaf].bound;
  total.resolution = std::max(total.resolution, bound.resolution);
  total.error = std::hypot(total.error, bound.error);
  total.earned |= bound.earned;
}

void ReportBuilder::loosen(const Bound& bound) {
  Bound& total = leaves_[bound.leaf].bound;
  total.resolution = std::max(total.resolution, bound.resolution);
  total.error += bound.error;
}

void ReportBuilder::note_level(std::size_t leaf) {
  if (is_earned(leaf)) return;  // by another part of it
  leaves_[leaf].bound = {.leaf = leaf, .earned = true};
  leaves_[leaf].level = true;
}

void ReportBuilder::note_constant(const Prober& prober, const Region& region) {
  prober.workspace().for_each_piece(region, [&](std::size_t i, Interval entries) {
    note_level(i);
    leaves_[i].constant += entries.size();
  });
}

bool ReportBuilder::is_constant(std::size_t leaf) const {
  return leaves_[leaf].constant > 0 && leaves_[leaf].constant >= examined(leaf);
}

void ReportBuilder::note_suspect(const Prober& prober, const Region& region) {
  suspect_ = region.empty() ? "" : describe(prober.workspace(), region);
}

void ReportBuilder::note_doubt(const Prober& prober, const Region& region, std::string reason) {
  prober.workspace().for_each_piece(region,
                                    [&](std::size_t i, Interval) { leaves_[i].doubted = true; });
  if (report.reason.empty() && !failed_) report.reason = std::move(reason);
}

void ReportBuilder::note_wrong(const Prober& prober, const Evidence& evidence) {
  if (!evidence) return;
  if (!std::exchange(failed_, true)) {
    report.residuals = (evidence.group ? *evidence.group : evidence.entries.front()).residuals;
    report.reason.clear();
  }
  for (const Measurement& entry : evidence.entries) {
    const Finding& finding = report.findings.emplace_back(finding_of(prober, entry));
    const double off = std::abs(finding.claimed - finding.measured);
    const double rms = prober.claim().rms(finding.array) / std::abs(prober.lone_upstream());
    const double severity = off / (rms > 0 ? rms : std::abs(finding.measured));
    severities_.push_back(is_finite(severity) ? severity : HUGE_VAL);
    leaves_[finding.array].failed = true;
  }
  if (!evidence.group) return;
  const Measurement& group = *evidence.group;
  prober.workspace().for_each_piece(group.direction.region,
                                    [&](std::size_t i, Interval) { leaves_[i].failed = true; });
  if (!report.reason.empty()) return;
  report.reason = "Moved together, " + describe(prober.workspace(), group.direction.region) +
                  " change f at a rate of " + number(group.measured) + " +- " +
                  number(group.error, 2) + ", where the claim gives " + number(group.claimed) + ".";
}

void ReportBuilder::note_out_of_evaluations(const Prober& prober) {
  if (failed_) return;
  const Coverage& progress = prober.budget().progress;
  report.reason =
      "max_evals ran out before there was a verdict. " +
      (progress.examined > 0 ? count(progress.examined) + " of " + count(progress.total, "entry") +
                                   " had shown no fault"
                             : std::string("No entry had been cleared")) +
      (suspect_.empty() ? "" : ", and the claim had disagreed with f over " + suspect_) +
      ". Raise it, or check fewer entries.";
}

Report ReportBuilder::conclude(const Prober& prober, std::optional<double> resolution) && {
  const bool one_by_one = !report.entries.empty();
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const Leaf& leaf = prober.workspace().leaves()[i];
    LeafState& state = leaves_[i];
    const std::string& name = leaf.variable->name;
    const bool is_examined = one_by_one ? examined(i) > 0 : examined(i) == leaf.selection.size();
    if (is_examined && examined(i) > 0 && !state.failed && !state.bound.earned) {
      note_doubt(
          prober, leaf.ordinals,
          "the slope of f in " + name +
              " is lost in its rounding noise or among its jumps, so a "
              "halved gradient might have passed too. Return per-example losses with reduce=, take "
              "constants out of f, or use a wider type.");
    } else if (resolution && state.bound.resolution > *resolution) {
      note_doubt(prober, leaf.ordinals,
                 "the resolution of " + name + " is " + number(state.bound.resolution, 2) +
                     ", and more evaluations would not make it " + number(*resolution, 2) +
                     ". It includes the tolerance, which rtol= lowers; for less noise, return "
                     "per-example losses with reduce=, or use a wider type.");
    }
    const Status status = state.failed                    ? Status::fail
                          : state.doubted || !is_examined ? Status::inconclusive
                                                          : Status::pass;
    // The truth is at least as large as the claim less its error, and an earned pass bounds that.
    const double error = state.bound.error / std::max(1 - state.bound.error, 1 - earning_share);
    const bool passed = status == Status::pass;
    Coverage coverage = state.coverage;
    coverage.examined += state.unread;
    coverage = in_entries(coverage, *leaf.variable);
    const ArrayReport& array = report.arrays.emplace_back(ArrayReport{
        name, leaf.selection.shape(), status, passed ? state.bound.resolution : HUGE_VAL, coverage,
        passed ? error : HUGE_VAL, passed && is_constant(i),
        state.unread > 0 ? std::ssize(leaf.selection.rows()) : 0});
    if (passed) {
      report.resolution = std::max(report.resolution, array.resolution);
      report.error_bound = std::max(report.error_bound, array.error_bound);
    }
    report.coverage.examined += coverage.examined;
    report.coverage.total += coverage.total;
    report.coverage.nonzero_outside += coverage.nonzero_outside;
  }
  report.status = failed_                 ? Status::fail
                  : report.reason.empty() ? Status::pass
                                          : Status::inconclusive;
  if (report.status != Status::pass) report.resolution = report.error_bound = HUGE_VAL;

  std::vector<std::size_t> order(severities_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t k) { return severities_[k]; });
  std::vector<Finding> findings;
  for (std::size_t k : order) findings.push_back(std::move(report.findings[k]));
  report.findings = std::move(findings);
  return std::move(report);
}

}  // namespace gradcheck
