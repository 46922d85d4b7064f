#include "engine/deciding/search.hpp"

#include <set>

namespace gradcheck {
namespace {

// Above this significance, one half's residual and the whole's give the other half's.
constexpr double clear = 10;

// Rounds spent on telling two noisy halves apart.
constexpr int most_rounds = 8;

// Descents, and entries of the largest claim, that are tried before groups are.
constexpr int most_descents = 4;
constexpr Index most_large_entries = 3;

// More findings than the first serve to name the cause. They are sought until there are this many,
// or the check has used this many evaluations. Half precision needs far more for each.
constexpr std::size_t enough_findings = 8;
constexpr Index diagnosis_budget = 260;
constexpr Index half_diagnosis_budget = 800;

// Groups that are put to the proof, smallest first, before the whole one is.
constexpr std::size_t most_groups = 3;

// A group this small can be listed entry by entry.
constexpr Index small_group = 16;

// What the readings of one half have shown so far.
struct Tally {
  Lead latest{};
  double residuals = 0, noises = 0;  // sums of squares
  int count = 0;

  void add(const Lead& lead) {
    latest = lead;
    residuals += lead.residual * lead.residual;
    noises += lead.noise * lead.noise;
    ++count;
  }
  double power() const { return residuals > 0 ? residuals / noises : 0; }
  bool is_decisive() const { return count > 0 && power() > 3 + 24. / count; }

  // The last reading, with a noise that all of them vouch for.
  Lead lead() const {
    Lead result = latest;
    result.noise = std::max(latest.noise, std::sqrt(noises / count));
    return result;
  }
};

class Searcher {
 public:
  Searcher(Prober& prober, const Lead& root, Evidence& evidence)
      : prober_(prober), root_(root), evidence_(evidence) {}

  void run(bool hasty) {
    follow(root_);
    if (!evidence_ && hasty) return;
    for (int descent = 1;
         !evidence_ && descent < most_descents + 2 * std::ssize(evidence_.entries) &&
         !was_a_false_lead_;
         ++descent) {
      if (descent == 1) try_largest_claims();
      if (!evidence_ && !(evidence_.met_kink && descent > 2 && evidence_.entries.empty()))
        follow(pending_.empty() ? shuffled(root_) : take_strongest());
    }
    if (!evidence_) return accuse_group();

    const bool half = prober_.claim().precision(root_.direction.region).is_half();
    while (!pending_.empty() && evidence_.entries.size() < enough_findings &&
           prober_.evaluations() < (half ? half_diagnosis_budget : diagnosis_budget)) {
      follow(take_strongest());
    }
  }

 private:
  Lead take_strongest() {
    const auto strongest = std::ranges::max_element(pending_, {}, &Lead::significance);
    Lead lead = std::move(*strongest);
    pending_.erase(strongest);
    return lead;
  }

  Lead shuffled(Lead lead) {
    lead.direction.key = prober_.fresh_key();
    lead.residual = 0;
    return lead;
  }

  void follow(Lead lead) {
    for (int level = 0, noisy_levels = 0; lead.direction.region.size() > 1; ++level) {
      if (!(lead.significance() >= clear) && noisy_levels++ % 2 == 0) retune(lead);
      const auto next = lead.significance() >= clear ? clear_half(lead) : noisy_half(lead);
      if (!next) {
        was_a_false_lead_ = level == 0 && lead.direction.region == root_.direction.region;
        return;
      }
      lead = *next;
      if (lead.significance() >= sigmas && lead.direction.region.size() > 1)
        groups_.push_back(lead);
    }
    const Index ordinal = lead.direction.region.front();
    const auto entry = examine(ordinal);
    // An entry that is right, yet plainly made the residual, has a feature within the lead's step.
    if (entry && !entry->differs() && lead.significance() > sigmas && entry->size < lead.size) {
      const double step = lead.size * prober_.workspace().scale_at(ordinal);
      evidence_.met_kink |= std::abs(entry->measured - entry->claimed) + entry->error <
                            std::abs(lead.residual) / (2 * step);
    }
  }

  // A smaller group takes larger steps, and has less noise.
  void retune(Lead& lead) {
    const Ladder ladder = climb(prober_, lead.direction);
    if (!ladder.rungs.empty()) lead = Lead::from(lead.direction, ladder.best());
  }

  std::optional<Lead> clear_half(const Lead& whole) {
    auto [left_region, right_region] = prober_.workspace().halve(whole.direction.region);
    Lead left = whole, right = whole;
    left.direction.region = std::move(left_region);
    right.direction.region = std::move(right_region);
    const Reading reading = prober_.glance(left.direction, whole.size);
    if (!reading.valid && reading.outside) return noisy_half(whole);
    left.residual = reading.residual();
    right.residual = whole.residual - left.residual;
    if (!reading.is_flat()) right.noise *= 1.1;  // subtracting adds the noise of the other half
    if (std::abs(right.residual) > std::abs(left.residual)) std::swap(left, right);
    if (right.significance() > sigmas && std::abs(right.residual) > right.negligible) {
      pending_.push_back(std::move(right));
    }
    return left;
  }

  std::optional<Lead> noisy_half(const Lead& whole) {
    const auto regions = prober_.workspace().halve(whole.direction.region);
    const Direction halves[] = {whole.direction.over(regions.first),
                                whole.direction.over(regions.second)};
    Tally tallies[2];
    double size = whole.size;
    for (int round = 0; round < most_rounds; ++round) {
      for (int side : {0, 1}) {
        // An aimed direction cannot be drawn again, but another step has other rounding errors.
        const Direction direction = halves[side].keyed(prober_.fresh_key());
        const Reading reading =
            prober_.read(direction, size * (direction.is_random() ? 1 : 1 + 0.04 * round));
        if (reading.valid) tallies[side].add(Lead::from(direction, reading));
        if (reading.outside) size = std::max(size / 2, prober_.least_size(direction.region));
      }
      if (round > 0 && (tallies[0].is_decisive() || tallies[1].is_decisive())) break;
    }
    if (tallies[1].power() > tallies[0].power()) std::swap(tallies[0], tallies[1]);
    constexpr double worth_following = 1.5;
    if (tallies[0].power() < worth_following) return std::nullopt;
    if (tallies[1].power() > 2 * worth_following) pending_.push_back(tallies[1].lead());
    return tallies[0].lead();
  }

  std::optional<Measurement> examine(Index ordinal) {
    if (!examined_.insert(ordinal).second) return std::nullopt;
    Measurement measurement =
        !evidence_ ? measure(prober_, entry_direction(ordinal), root_.near_ties)
                   : measure_again(prober_, ordinal, evidence_.entries.front().measurement.size);
    evidence_.met_kink |= measurement.kinked;

    if (measurement.differs()) evidence_.entries.push_back({ordinal, measurement});
    return measurement;
  }

  // A wrong factor shows best where the claim is largest.
  void try_largest_claims() {
    if (!prober_.claim().has_entries()) return;
    for (Index ordinal : prober_.claim().largest(root_.direction.region, most_large_entries)) {
      if (!evidence_) examine(ordinal);
    }
  }

  void accuse_group() {
    if ((was_a_false_lead_ || evidence_.met_kink) && root_.direction.is_random()) return;
    const auto size_of = [](const Lead& lead) { return lead.direction.region.size(); };
    std::ranges::stable_sort(groups_, {}, size_of);
    groups_.erase(std::ranges::unique(groups_, {}, size_of).begin(), groups_.end());
    if (groups_.size() > most_groups) {
      // One of middling size too: the smallest are near the noise, and the whole dilutes the fault.
      std::swap(groups_[most_groups], groups_[(most_groups + groups_.size() - 1) / 2]);
      groups_.resize(most_groups + 1);
    }
    groups_.push_back(root_);
    for (const Lead& lead : groups_) {
      Measurement measurement = measure(prober_, lead.direction, root_.near_ties);
      if (!measurement.differs()) continue;
      evidence_.group = std::move(measurement);
      evidence_.region = lead.direction.region;
      return name_tied_entries();
    }
  }

  // Each of several tied entries may claim a valid slope, while together they claim too much.
  void name_tied_entries() {
    const Region& region = evidence_.region;
    const Measurement& group = *evidence_.group;
    if (region.size() > small_group || group.claimed == 0) return;
    const double share = group.measured / group.claimed;
    for (Index position = 0; position < region.size(); ++position) {
      const Index ordinal = region.nth(position);
      const Reading reading =
          prober_.read(entry_direction(ordinal), std::min(group.size, prober_.usual_size(region)));
      if (!reading.valid || reading.claimed == 0 || reading.kink < std::abs(reading.claimed) / 10)
        continue;
      Measurement entry = Measurement::from(reading);
      entry.outcome = Measurement::Outcome::differs;
      entry.measured = entry.claimed * share;
      entry.error = std::abs(entry.claimed * group.error / group.claimed);
      entry.residuals = group.residuals;
      evidence_.entries.push_back({ordinal, std::move(entry)});
    }
  }

  Prober& prober_;
  const Lead root_;
  std::vector<Lead> groups_;  // that disagreed on the way down
  Evidence& evidence_;
  std::vector<Lead> pending_;
  std::set<Index> examined_;
  bool was_a_false_lead_ = false;
};

}  // namespace

Lead Lead::from(const Direction& direction, const Reading& reading) {
  return {direction,
          reading.size,
          reading.residual(),
          std::max(reading.spread(), DBL_MIN),
          reading.allowance * reading.unit / reading.length / 2,
          reading.kink_spread > std::abs(reading.residual()) / 100,
          reading.claimed};
}

void search(Prober& prober, const Lead& lead, bool hasty, Evidence& evidence) {
  Searcher(prober, lead, evidence).run(hasty);
  if (!evidence) evidence.entries.clear();
}

}  // namespace gradcheck
