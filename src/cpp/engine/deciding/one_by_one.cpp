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
  const double epsilon =
      precision_of(prober.workspace().leaf_of(ordinal).variable->x.dtype).epsilon;
  return std::max(short_of_zero(x, step), epsilon * x) / prober.workspace().scale_at(ordinal);
}

class EntryChecker {
 public:
  EntryChecker(Prober& prober, const OneByOne& policy, Ledger& ledger, Evidence& evidence)
      : prober_(prober),
        policy_(policy),
        ledger_(ledger),
        evidence_(evidence),
        usual_size_(prober.usual_size(prober.workspace().held())) {}

  double size_at(Index ordinal) const {
    const double step = policy_.step.value_or(usual_size_ * prober_.workspace().scale_at(ordinal));
    return size_for_step(prober_, ordinal, step);
  }

  void check(Index ordinal) {
    const std::size_t leaf = prober_.workspace().leaf_at(ordinal);
    const double atol = policy_.atol * std::abs(prober_.lone_upstream());
    const Reading glance = prober_.glance(entry_direction(ordinal), size_at(ordinal));
    Measurement entry = glance.valid ? Measurement::from(glance) : Measurement{};

    // Agreement to within the gate needs no error bar, and with a fixed step, none is asked for.
    const double gate = prober_.claim().precision(leaf).gate * prober_.claim().scale(leaf);
    const double off = std::abs(entry.measured - entry.claimed);
    const bool agrees = policy_.step ? off <= entry.allowance + entry.error + atol
                                     : off <= entry.allowance + atol &&
                                           entry.error <= gate + entry.allowance + atol;
    if (agrees) {
      entry.error = std::max(entry.error, off);
    } else {
      entry = look_closer(ordinal, glance, atol);
    }

    ledger_.note_entry(prober_, ordinal, entry);
    if (entry.outcome == Measurement::Outcome::unknown) {
      if (is_finite(prober_.workspace().value(ordinal))) {
        ledger_.note_doubt(prober_, Region::entry(ordinal),
                           "the slope at " + describe(prober_.workspace(), ordinal) +
                               " cannot be measured: f is not finite or not smooth on either side. "
                               "Check at another point.");
      }
    } else if (entry.differs()) {
      evidence_.entries.push_back({ordinal, std::move(entry)});
    } else {
      ledger_.saw_signal |= std::abs(entry.claimed) > 2 * (entry.error + atol);
      ledger_.looks_level &=
          entry.flat || entry.kinked ||
          entry.error < std::sqrt(prober_.claim().precision(leaf).epsilon) + atol;
      ledger_.note_sensitivity(prober_,
                               {{leaf, (2 * entry.error + atol) / prober_.claim().unit(leaf)}});
    }
  }

 private:
  Measurement look_closer(Index ordinal, const Reading& glance, double atol) {
    if (prober_.secure_claim()) prober_.reread();
    Measurement entry =
        !evidence_ ? measure(prober_, entry_direction(ordinal), true)
                   : measure_again(prober_, ordinal, evidence_.entries.front().measurement.size);
    if (entry.differs() &&
        std::abs(entry.measured - entry.claimed) <= entry.error + entry.allowance + atol) {
      entry.outcome = Measurement::Outcome::agrees;
    }
    if (policy_.step && glance.valid) {
      // The value that was asked for, with all that is now known of its error.
      const double fixed = Measurement::from(glance).measured;
      entry.error += std::abs(fixed - entry.measured);
      entry.measured = fixed;
    }
    return entry;
  }

  Prober& prober_;
  const OneByOne& policy_;
  Ledger& ledger_;
  Evidence& evidence_;
  double usual_size_;
};

}  // namespace

Region choose(Prober& prober, const OneByOne& policy) {
  const Region all = Interval{0, prober.workspace().leaves().back().ordinals.end};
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

void check_one_by_one(Prober& prober, const Region& entries, const OneByOne& policy, Ledger& ledger,
                      Evidence& evidence) {
  EntryChecker checker(prober, policy, ledger, evidence);
  for_each_entry(
      prober, entries, [&](Index ordinal) { return checker.size_at(ordinal); },
      [&](Index ordinal) { checker.check(ordinal); });
}

}  // namespace gradcheck
