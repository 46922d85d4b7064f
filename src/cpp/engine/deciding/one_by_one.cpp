#include "engine/deciding/one_by_one.hpp"

#include <set>

#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// Floyd's algorithm: the time depends on the sample alone.
std::set<Index> draw_distinct(Index count, Index total, std::uint64_t key) {
  std::set<Index> drawn;
  for (Index limit = total - count; limit < total; ++limit) {
    if (!drawn.insert(static_cast<Index>(derive_key(key, limit) % (limit + 1))).second)
      drawn.insert(limit);
  }
  return drawn;
}

double size_for_step(const Prober& prober, Index ordinal, double step) {
  const double x = std::abs(prober.workspace().value(ordinal));
  const double epsilon = epsilon_of(prober.workspace().leaf_of(ordinal).variable->work.dtype);
  return std::max(short_of_zero(x, step), epsilon * x) / prober.workspace().scale_at(ordinal);
}

class EntryChecker {
 public:
  EntryChecker(Inquiry& inquiry, const OneByOne& policy, ReportBuilder& report, Evidence& evidence)
      : inquiry_(inquiry),
        prober_(inquiry.prober),
        policy_(policy),
        report_(report),
        evidence_(evidence),
        usual_size_(prober_.usual_size(prober_.workspace().held())) {}

  double size_at(Index ordinal) const {
    const double step = policy_.step.value_or(usual_size_ * prober_.workspace().scale_at(ordinal));
    return size_for_step(prober_, ordinal, step);
  }

  void check(Index ordinal) {
    const Direction direction = Direction::entry(ordinal);
    const double atol = policy_.atol * std::abs(prober_.lone_upstream());
    const Probe probe = prober_.difference(direction, size_at(ordinal));
    Measurement entry{direction};
    if (probe.f.valid) {
      const double tolerance = inquiry_.allowed(direction, probe) / probe.f.distance + atol;
      entry.claimed = probe.claim.change / probe.f.distance;
      entry.measured = probe.f.slope();
      entry.error = sigmas() * probe.f.rounding / probe.f.distance;
      // A residual within the tolerance needs no error bar, and with a fixed step, none is asked
      // for.
      const double off = std::abs(entry.measured - entry.claimed);
      const bool is_unread = probe.f.is_flat() && entry.claimed == 0;
      if (is_unread || (policy_.step ? off <= tolerance + entry.error
                                     : std::max(off, entry.error / 2) <= tolerance))
        entry.decision = Decision::inside;
      entry.error = std::max(entry.error, off);
    }
    if (entry.decision != Decision::inside) entry = look_closer(entry, atol);

    report_.note_entry(prober_, entry);
    Bound bound = bound_of(inquiry_, entry);
    if (const double rms = inquiry_.claim().rms(bound.leaf); rms > 0)
      bound.resolution += atol / rms;
    report_.note_bound(bound);
    if (std::isnan(entry.measured) && is_finite(prober_.workspace().value(ordinal))) {
      entry.doubt = "the slope at " + describe(prober_.workspace(), ordinal) +
                    " cannot be measured: f is not finite on either side. Check at another point.";
    }
    if (!entry.doubt.empty()) report_.note_doubt(prober_, direction.region, entry.doubt);
    if (entry.is_wrong()) evidence_.add(std::move(entry));
  }

 private:
  Measurement look_closer(const Measurement& first, double atol) {
    prober_.secure_claim();
    if (!std::exchange(knows_noise_, true)) {
      Slope::measure(inquiry_, prober_.random(prober_.workspace().held())).share_noise();
    }
    std::optional<double> start;
    if (evidence_) start = evidence_.entries.front().size;
    Measurement entry = test(inquiry_, first.direction, start, atol);
    if (policy_.step && !std::isnan(first.measured)) {
      // The value that was asked for, with all that is now known of its error.
      entry.error += std::abs(first.measured - entry.measured);
      entry.measured = first.measured;
    }
    return entry;
  }

  Inquiry& inquiry_;
  Prober& prober_;
  const OneByOne& policy_;
  ReportBuilder& report_;
  Evidence& evidence_;
  double usual_size_;
  bool knows_noise_ = false;
};

}  // namespace

Region choose(Prober& prober, const OneByOne& policy) {
  const Region all = prober.all();
  if (policy.choice == OneByOne::Choice::all || policy.count >= all.size()) return all;
  std::set<Index> chosen;
  if (policy.choice == OneByOne::Choice::sample) {
    chosen = draw_distinct(policy.count, all.size(), prober.fresh_key());
  } else {
    const std::vector<Index> largest = prober.claim().largest(all, policy.count);
    chosen.insert(largest.begin(), largest.end());
  }
  Region region;
  for (Index ordinal : chosen) region.append({ordinal, ordinal + 1});
  return region;
}

void check_one_by_one(Inquiry& inquiry, const Region& entries, const OneByOne& policy,
                      ReportBuilder& report, Evidence& evidence) {
  EntryChecker checker(inquiry, policy, report, evidence);
  for_each_entry(
      inquiry.prober, entries, [&](Index ordinal) { return checker.size_at(ordinal); },
      [&](Index ordinal) { checker.check(ordinal); });
}

}  // namespace gradcheck
