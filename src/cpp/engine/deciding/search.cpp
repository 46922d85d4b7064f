#include "engine/deciding/search.hpp"

#include <set>

#include "engine/deciding/residuals.hpp"

namespace gradcheck {
namespace {

// Above this significance, one half's residual and the whole's give the other half's.
constexpr double clear = 10;

// Tries at any one thing: directions for two noisy halves, descents, large claims, groups.
constexpr int most_tries = 4;

// More findings than the first serve to name the cause. They are sought until there are this many,
// or the search has used this many evaluations.
constexpr std::size_t enough_findings = 8;
constexpr Index diagnosis_budget = 240;

// After this many halvings in a row that found both halves wrong, the fault is taken to be all over
// a region of at least this size. Its largest claim is then tried, and fewer findings will do.
constexpr int widespread_halvings = 2;
constexpr Index least_widespread = 256;
constexpr std::size_t enough_widespread_findings = 4;

class Halving {
 public:
  Halving(Inquiry& inquiry, const Suspect& root) : inquiry_(inquiry), pending_{root} {}

  bool is_done() const { return pending_.empty(); }
  bool is_widespread() const { return is_widespread_; }
  const std::vector<Suspect>& path() const { return path_; }  // of the first descent

  // Follows the strongest suspect that is left, down to one entry if it can.
  std::optional<Index> descend() {
    const auto strongest = std::ranges::max_element(pending_, {}, &Suspect::significance);
    std::optional<Suspect> suspect = std::move(*strongest);
    pending_.erase(strongest);
    const bool is_first = path_.empty();
    while (suspect && !suspect->direction.is_entry()) {
      if (is_first) path_.push_back(*suspect);
      if (const auto ordinal = largest_if_wrong(*suspect)) return ordinal;
      suspect = suspect->significance() >= clear ? clear_half(*suspect) : noisy_half(*suspect);
    }
    return suspect ? std::optional(suspect->direction.region.front()) : std::nullopt;
  }

 private:
  std::optional<Index> largest_if_wrong(Suspect& suspect) {
    const Direction& direction = suspect.direction;
    if (suspect.shared_halvings < widespread_halvings ||
        direction.region.size() < least_widespread || !inquiry_.claim().has_entries())
      return std::nullopt;
    suspect.shared_halvings = -widespread_halvings;  // if it is not there, try more rarely
    const Index ordinal = inquiry_.claim().largest(direction.region, 1).front();
    const Direction entry = direction.over(Direction::entry(ordinal).region);
    const Probe probe = inquiry_.prober.difference(entry, suspect.size);
    const Suspect alone = Suspect::from(inquiry_, entry, probe);
    if (!probe.f.valid || alone.significance() < clear ||
        std::abs(alone.residual) <= 2 * inquiry_.allowed(entry, probe))
      return std::nullopt;
    is_widespread_ = true;
    return ordinal;
  }

  std::optional<Suspect> clear_half(const Suspect& whole) {
    auto [left_region, right_region] = inquiry_.workspace().halve(whole.direction.region);
    Suspect left = whole, right = whole;
    left.direction.region = std::move(left_region);
    right.direction.region = std::move(right_region);
    const Probe probe = inquiry_.prober.difference(left.direction, whole.size);
    if (probe.f.outside) return noisy_half(whole);
    left.residual = probe.residual();
    right.residual = whole.residual - left.residual;
    if (!probe.f.is_flat()) right.noise *= 1.1;  // subtracting adds the noise of the other half
    if (std::abs(right.residual) > std::abs(left.residual)) std::swap(left, right);
    const bool is_shared =
        right.significance() > sigmas() && std::abs(right.residual) > right.threshold;
    left.shared_halvings = right.shared_halvings = is_shared ? whole.shared_halvings + 1 : 0;
    if (is_shared) pending_.push_back(std::move(right));
    return left;
  }

  std::optional<Suspect> noisy_half(const Suspect& whole) {
    struct Half {
      Direction direction;
      Residuals residuals{};
      Suspect latest{};

      double power() const {
        return residuals.count() > 0 ? residuals.rms() / residuals.spread() : 0;
      }
      Suspect suspect() const {
        Suspect result = latest;
        result.noise = std::max(latest.noise, residuals.spread());
        return result;
      }
    };
    const auto [left, right] = inquiry_.workspace().halve(whole.direction.region);
    Half halves[] = {{whole.direction.over(left)}, {whole.direction.over(right)}};
    for (int round = 0; round < most_tries; ++round) {
      for (Half& half : halves) {
        // An aimed direction cannot be drawn again, but another step has other rounding errors.
        const Direction direction = half.direction.keyed(inquiry_.prober.fresh_key());
        const double size = whole.size * (direction.is_random() ? 1 : 1 + 0.15 * round);
        const Probe probe = inquiry_.prober.probe(direction, size);
        if (!probe.f.valid) continue;
        half.residuals.add(inquiry_, probe);
        half.latest = Suspect::from(inquiry_, direction, probe);
      }
      if (halves[1].power() > halves[0].power()) std::swap(halves[0], halves[1]);
      if (halves[0].power() > 0 && halves[0].residuals.is_significant()) break;
    }
    if (halves[0].power() == 0 || halves[0].residuals.is_quiet()) return std::nullopt;
    if (halves[1].power() > 0 && halves[1].residuals.is_significant())
      pending_.push_back(halves[1].suspect());
    return halves[0].suspect();
  }

  Inquiry& inquiry_;
  std::vector<Suspect> pending_, path_;
  bool is_widespread_ = false;
};

class Search {
 public:
  Search(Inquiry& inquiry, const Suspect& root, Evidence& evidence)
      : inquiry_(inquiry), root_(root), evidence_(evidence), halving_(inquiry, root) {}

  void run() {
    const Index start = inquiry_.prober.budget().spent;
    follow();
    for (Index ordinal : largest_claims(root_.direction.region)) {
      if (!evidence_) examine(ordinal);  // a wrong factor shows best there
    }
    for (int descent = 1; descent < most_tries && !evidence_ && !halving_.is_done(); ++descent)
      follow();
    if (!evidence_) return test_groups();
    while (!halving_.is_done() &&
           evidence_.entries.size() <
               (halving_.is_widespread() ? enough_widespread_findings : enough_findings) &&
           inquiry_.prober.budget().spent - start < diagnosis_budget) {
      follow();
    }
  }

 private:
  std::vector<Index> largest_claims(const Region& region) const {
    if (evidence_.entries.size() > 0 || !inquiry_.claim().has_entries()) return {};
    return inquiry_.claim().largest(region, most_tries - 1);
  }

  void follow() {
    if (const auto ordinal = halving_.descend()) examine(*ordinal);
  }

  void examine(Index ordinal) {
    if (!examined_.insert(ordinal).second) return;
    // Where the group was smooth, long steps have nothing more to show.
    std::optional<double> first;
    if (inquiry_.smoothness == Smoothness::smooth && 1000 * root_.size < longest_step)
      first = 30 * root_.size;
    if (evidence_) first = std::min(evidence_.entries.front().size, longest_step);
    evidence_.add(test(inquiry_, Direction::entry(ordinal), first));
  }

  // The smallest groups that still disagree, and then the whole.
  void test_groups() {
    const std::vector<Suspect>& path = halving_.path();
    int tries = 0;
    for (auto group = path.rbegin(); group != path.rend() && !evidence_; ++group) {
      if (group + 1 != path.rend()) {
        if (tries == most_tries - 2 || group->direction.is_random()) continue;
        const Probe probe = inquiry_.prober.probe(group->direction, group->size);
        const double allowed = inquiry_.allowed(group->direction, probe);
        if (!probe.f.valid ||
            decide(probe.residual(), clear * probe.spread(), allowed) != Decision::outside)
          continue;
        ++tries;
      }
      evidence_.add(test(inquiry_, group->direction, std::min(2 * group->size, longest_step)));
    }
    if (!evidence_.group) return;

    // Each of several tied entries may claim a valid slope, while together they claim too much.
    if (inquiry_.smoothness != Smoothness::kinked) return;
    for (Index ordinal : largest_claims(evidence_.group->direction.region)) {
      Measurement entry =
          measurement_of(inquiry_, Slope::measure(inquiry_, Direction::entry(ordinal)));
      if (entry.smoothness == Smoothness::kinked && entry.claimed != 0)
        evidence_.entries.push_back(std::move(entry));
    }
  }

  Inquiry& inquiry_;
  const Suspect root_;
  Evidence& evidence_;
  Halving halving_;
  std::set<Index> examined_;
};

}  // namespace

Suspect Suspect::from(const Inquiry& inquiry, const Direction& direction, const Probe& probe) {
  Residuals one;
  one.add(inquiry, probe);
  return {direction, probe.f.size, probe.residual(), std::max(one.spread(), DBL_MIN),
          one.threshold()};
}

void Evidence::add(Measurement measurement) {
  if (!measurement.is_wrong()) {
    if (!doubted && !measurement.doubt.empty()) doubted = std::move(measurement);
  } else if (measurement.direction.is_entry()) {
    entries.push_back(std::move(measurement));
  } else {
    group = std::move(measurement);
  }
}

void search(Inquiry& inquiry, const Suspect& suspect, Evidence& evidence) {
  evidence.suspect = suspect;
  Search(inquiry, suspect, evidence).run();
}

std::vector<Index> likely_entries(Inquiry& inquiry, const Suspect& suspect, std::size_t count) {
  Halving halving(inquiry, suspect);
  std::vector<Index> ordinals;
  for (std::size_t k = 0; k < count && !halving.is_done(); ++k) {
    if (const auto ordinal = halving.descend()) ordinals.push_back(*ordinal);
  }
  return ordinals;
}

}  // namespace gradcheck
