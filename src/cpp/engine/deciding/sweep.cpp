#include "engine/deciding/sweep.hpp"

#include "engine/deciding/bins.hpp"
#include "engine/deciding/earning.hpp"
#include "engine/deciding/fast_path.hpp"
#include "engine/deciding/residuals.hpp"
#include "engine/deciding/ties.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// Random directions for a whole array, and for a part of one; and the most for either.
constexpr int array_rounds = 4, part_rounds = 2, most_rounds = 8;

// Evaluations that are spent on smaller groups: to shed noise, and to set kinks and edges apart.
constexpr Index noise_budget = 160;
constexpr Index kink_budget = 600;

// Parts that are not sharper than their whole by this factor are split no further.
constexpr double worthwhile = 0.85;

// The resolution that is worth those evaluations.
double goal_of(DType evaluated_in) { return is_half(evaluated_in) ? 0.5 : 0.1; }

struct Group {
  Direction direction;
  double size = 0;        // of its steps
  bool is_rough = false;  // it has kinks, jumps or edges, which smaller groups may leave out
  bool was_aimed_at = false, is_hopeless = false;
  std::vector<Bound> bounds{};
  std::string doubt{};

  double blur() const {
    double worst = doubt.empty() ? 0 : HUGE_VAL;
    for (const Bound& bound : bounds) worst = std::max(worst, bound.resolution);
    return worst;
  }
};

class GroupTesting {
 public:
  GroupTesting(Inquiry& inquiry, ReportBuilder& report, Evidence& evidence)
      : inquiry_(inquiry),
        prober_(inquiry.prober),
        workspace_(inquiry.workspace()),
        report_(report),
        evidence_(evidence) {}

  void run(const Region& region) {
    const FastPath fast = fast_path(inquiry_, {region});
    Region rest = accept(fast.passed, region);
    if (fast.steady) {
      report_.note_suspect(prober_, rest);
      if (lies_on_ties(inquiry_, *fast.steady))
        rest = accept(check_beside_ties(inquiry_, fast.steady->direction.region, evidence_), rest);
    }
    if (evidence_ || rest.empty()) return;
    const auto has_claim = [&](std::size_t i) {
      const ClaimedGradient& claim = inquiry_.claim();
      return claim.signal(i) >
             Tolerance::cancelled(
                 claim, std::max(DType::float32, inquiry_.tolerance.rounding_type(claim, i)));
    };
    const Region unclaimed = rest.without(select(workspace_, rest, has_claim));
    if (!unclaimed.empty() && is_constant(inquiry_, unclaimed)) {
      report_.note_constant(prober_, unclaimed);
      report_.note_examined(prober_, unclaimed);
      rest = rest.without(unclaimed);
    }
    if (!rest.empty()) test_groups(rest);
  }

 private:
  // Returns what is left of the region.
  Region accept(std::vector<Bound> bounds, const Region& region) {
    std::ranges::sort(bounds, {}, &Bound::leaf);
    for (const Bound& bound : bounds) report_.note_bound(bound);
    const Region passed = select(workspace_, region, [&](std::size_t i) {
      return std::ranges::binary_search(bounds, i, {}, &Bound::leaf);
    });
    report_.note_examined(prober_, passed);
    return region.without(passed);
  }

  void test_groups(const Region& region) {
    Group whole{prober_.random(region)};
    tune(whole, true);
    prober_.secure_claim();
    if (is_too_random(whole)) return;
    measure(whole, array_rounds);
    std::vector<Group> queue{std::move(whole)};
    while (!queue.empty() && !evidence_) {
      const auto blurriest = std::ranges::max_element(queue, {}, &Group::blur);
      Group group = std::move(*blurriest);
      queue.erase(blurriest);
      if (must_part_arrays(group)) {
        for (const Bound& bound : group.bounds) {
          Group part{prober_.random(
              group.direction.region.within(workspace_.leaves()[bound.leaf].ordinals))};
          if (evidence_) break;
          tune(part, false);
          measure(part, array_rounds);
          queue.push_back(no_worse_than(group, std::move(part)));
        }
      } else if (!group.was_aimed_at) {
        aim_at(group);
        queue.push_back(std::move(group));
      } else if (is_worth_splitting(group)) {
        const Index start = prober_.budget().spent;
        for (Group& part : parts_of(group)) {
          if (!evidence_ && measure_part(part, group))
            queue.push_back(no_worse_than(group, std::move(part)));
        }
        spent_on_parts_ += prober_.budget().spent - start;
      } else {
        close(group);
      }
    }
    if (!evidence_) conclude(region);
  }

  // Finds the kind and size of step that show the group's entries best.
  void tune(Group& group, bool is_whole) {
    if (is_whole) inquiry_.noise = 0;
    Slope slope = Slope::measure(inquiry_, group.direction);
    const Estimate& estimate = slope.estimate();
    if (is_whole) slope.share_noise();
    if (prober_.evaluation_type(group.direction.region) != DType::float64 ||
        !estimate.best.is_flat()) {
      if (slope.lengthen() && is_whole && inquiry_.noise == 0) slope.share_noise();
    }
    if (is_whole && estimate) report_.note_residuals(slope.residuals());
    group.direction = slope.direction();
    group.size = estimate ? estimate.best.size : 0;
    group.is_rough = !estimate || estimate.smoothness == Smoothness::kinked ||
                     (estimate.smoothness == Smoothness::unresolved &&
                      !is_half(prober_.evaluation_type(group.direction.region)));
    if (is_whole) best_ = estimate.best;
  }

  bool is_too_random(const Group& whole) {
    if (inquiry_.smoothness != Smoothness::unresolved || whole.size == 0) return false;
    const Differences again = prober_.repeat();
    if (again.valid && again.swing <= best_.noise() / 10) return false;
    report_.note_doubt(prober_, whole.direction.region, too_random);
    report_.note_examined(prober_, whole.direction.region);
    return true;
  }

  // What the probes of one group have shown.
  struct Rounds {
    Residuals residuals;
    double flagged_by_bins = 0;  // the residual that their bins would have flagged, if any
    bool has_searched = false;
  };

  // Probes along fresh directions at the group's step, and searches what stands out.
  void measure(Group& group, int least_rounds) {
    if (group.size > 0 && group.direction.is_entry()) return measure_entry(group);
    const bool is_array = least_rounds == array_rounds;
    bool may_shorten = is_array;
    Rounds rounds;
    Residuals& residuals = rounds.residuals;
    for (int round = 0; round < most_rounds && group.size > 0; ++round) {
      // One set of upstream weights may all but hide an entry.
      if (is_array && round > 0 && prober_.varies_upstream()) prober_.draw_claim();
      const Direction direction = group.direction.keyed(prober_.fresh_key());
      const Probe probe = prober_.probe(direction, group.size);
      if (!probe.f.valid) {
        group.size /= 2;
        continue;
      }
      residuals.add(inquiry_, probe);
      if (is_too_long(group, residuals) && std::exchange(may_shorten, false)) {
        group.size /= 2;
        residuals = {};
        round = -1;
        continue;
      }
      const std::optional<Suspect> suspect = suspect_in(direction, probe, rounds);
      if (suspect && !std::exchange(rounds.has_searched, true) && pursue(*suspect, group)) return;
      if (residuals.count() >= least_rounds &&
          (residuals.is_quiet() || rounds.has_searched || residuals.rms() <= residuals.threshold()))
        break;
    }
    residuals.count() > 0 ? bound(group, rounds) : give_up(group);
  }

  std::optional<Suspect> suspect_in(const Direction& direction, const Probe& probe,
                                    Rounds& rounds) {
    const Residuals& residuals = rounds.residuals;
    if (residuals.is_significant()) return Suspect::from(inquiry_, direction, probe);
    if (sigmas() * residuals.spread() <= residuals.threshold()) return std::nullopt;
    const auto bins = test_bins(inquiry_, direction);
    if (bins) rounds.flagged_by_bins = std::max(rounds.flagged_by_bins, bins->flagged);
    if (!bins || !bins->suspect) return std::nullopt;
    const Direction bin = direction.over(*bins->suspect);
    const Probe alone = prober_.probe(bin, probe.f.size);
    if (!alone.f.valid || std::abs(alone.residual()) <= sigmas() * alone.spread())
      return std::nullopt;
    return Suspect::from(inquiry_, bin, alone);
  }

  void bound(Group& group, const Rounds& rounds) {
    const Residuals& residuals = rounds.residuals;
    // An error this large raises the alarm, and is still seen as the group is halved.
    double flagged = 1.5 * sigmas() * std::max(residuals.spread(), residuals.rms());
    if (rounds.flagged_by_bins > 0 && !rounds.has_searched)
      flagged = std::min(flagged, 1.25 * rounds.flagged_by_bins);
    flagged = std::max(flagged, 2 * residuals.threshold());
    for (const auto& [leaf, scales] : residuals.scales()) {
      const Bound& own =
          group.bounds.emplace_back(residuals.bound(inquiry_, leaf, scales, flagged));
      Totals& total = totals(leaf);
      const Region entries = group.direction.region.within(workspace_.leaves()[leaf].ordinals);
      if (group.direction.subset == Subset::all && entries.size() == total.size)
        total.whole_error = std::min(total.whole_error, own.error);
      total.bound.earned |= own.earned;
    }
  }

  void give_up(Group& group) const {
    group.is_rough = true;
    group.doubt = std::string("f ") + (prober_.f_raised() ? "raises or " : "") +
                  "is not finite on either side of " +
                  describe(workspace_, group.direction.region) +
                  ", or its changes leave the range of float64. Check at a point inside its "
                  "domain, or leave these out with rows= or wrt=.";
  }

  // The line that set the step may have been straighter than the others, by chance.
  bool is_too_long(const Group& group, const Residuals& residuals) const {
    const Region& region = group.direction.region;
    return !group.is_rough && !residuals.is_significant() &&
           residuals.spread() >
               std::max(8 * residuals.rounding(), residuals.threshold() / sigmas()) &&
           group.size > 2 * prober_.least_size(region);
  }

  void measure_entry(Group& group) {
    const Index ordinal = group.direction.region.front();
    const Measurement entry = test(inquiry_, Direction::entry(ordinal));
    group.doubt = entry.doubt;
    group.was_aimed_at = true;
    group.bounds = {bound_of(inquiry_, entry)};
    totals(group.bounds.front().leaf).bound.earned |= group.bounds.front().earned;
    if (entry.is_wrong()) evidence_.add(entry);
  }

  bool pursue(const Suspect& suspect, Group& group) {
    report_.note_suspect(prober_, suspect.direction.region);
    search(inquiry_, suspect, evidence_);
    if (const auto doubted = std::exchange(evidence_.doubted, {})) group.doubt = doubted->doubt;
    return static_cast<bool>(evidence_);
  }

  // Each array earns its own pass, and the few inputs of a kernel suffer from each other's noise.
  bool must_part_arrays(const Group& group) {
    constexpr std::size_t few_arrays = 8;
    const auto is_earned = [&](const Bound& bound) { return totals(bound.leaf).bound.earned; };
    return group.bounds.size() > 1 && !group.was_aimed_at &&
           (!std::ranges::all_of(group.bounds, is_earned) || !group.doubt.empty() ||
            (group.bounds.size() <= few_arrays && group.blur() > goal(group)));
  }

  // Faults that are small in each entry but alike in all add up along the right direction.
  void aim_at(Group& group) {
    group.was_aimed_at = true;
    const Region& region = group.direction.region;
    const ClaimedGradient& claim = inquiry_.claim();
    if (group.bounds.empty()) return;
    const auto is_exact = [&](const Bound& bound) {
      return bound.earned && bound.error < 2 * inquiry_.allowance(bound.leaf).relative;
    };
    if (std::ranges::all_of(group.bounds, is_exact)) return;
    const std::size_t first = group.bounds.front().leaf;

    if (claim.has_entries() && claim.rms(first) > 0) {  // a wrong factor (after PaddlePaddle)
      const Measurement along =
          aim({region, 0, Aim::claim, Subset::all, group.direction.relative}, group);
      if (group.bounds.size() == 1) totals(first).bound.earned |= along.earns_pass();
    }
    const Direction along_x{region, 0, Aim::scale, Subset::nonzeros, true};
    aim(along_x, group);  // a norm's dropped term, and the sum at a tie
    if (group.is_rough) aim({region, 0, Aim::up}, group);
    if (!evidence_ && prober_.varies_upstream()) {
      // Under random weights, a term that a wide norm has dropped is a root of the width smaller
      // than the others. Under weights with a mean, it is as large as they are.
      prober_.draw_claim(Upstream::biased);
      aim(along_x, group);
      aim({region, 0, Aim::up}, group);
      if (!evidence_) prober_.draw_claim();
    }
  }

  Measurement aim(Direction direction, Group& group) {
    Measurement result;
    if (evidence_) return result;
    if (direction.aim != Aim::claim) {
      // One probe is enough to let most of these go.
      const double size =
          std::max(std::min(group.size, longest_step) / 2, prober_.least_size(direction.region));
      const Probe probe = prober_.probe(direction, size);
      if (!probe.f.valid || decide(probe.residual(), sigmas() / 2 * probe.spread(),
                                   inquiry_.allowed(direction, probe)) != Decision::outside)
        return result;
    }
    // Where every entry's least step is together too long a one, only some of them move.
    for (int tries = 0; tries < 3; ++tries, direction.density /= 8) {
      direction.key = prober_.fresh_key();
      result = test(inquiry_, direction,
                    direction.aim == Aim::claim ? group.size : std::min(group.size, longest_step));
      if (result.is_wrong() || result.earns_pass() ||
          result.size > 2 * prober_.least_size(direction.region))
        break;
    }
    if (result.is_wrong()) {
      const Probe probe = prober_.probe(result.direction, result.size);
      if (probe.f.valid)
        search(inquiry_, Suspect::from(inquiry_, result.direction, probe), evidence_);
      if (!evidence_) evidence_.add(result);
    } else if (!result.doubt.empty() && result.smoothness != Smoothness::unresolved) {
      group.doubt = result.doubt;
    }
    return result;
  }

  double goal(const Group& group) const {
    return inquiry_.resolution.value_or(goal_of(prober_.evaluation_type(group.direction.region)));
  }

  bool is_worth_splitting(const Group& group) const {
    if (group.direction.is_entry() || group.is_hopeless || group.blur() <= goal(group))
      return false;
    if (inquiry_.resolution) return true;
    if (group.is_rough) return spent_on_parts_ < kink_budget;
    // Noise falls as the root of the number of groups, and a lone output's not at all.
    return prober_.outputs().size() > 1 && spent_on_parts_ < noise_budget &&
           group.blur() < 16 * goal(group);
  }

  std::vector<Group> parts_of(const Group& group) const {
    const Direction& direction = group.direction;
    const Region& region = direction.region;
    const auto part = [&](Direction along) {
      return Group{std::move(along), group.size, group.is_rough, true};
    };
    if (group.is_rough && direction.subset == Subset::all && !workspace_.spans_leaves(region) &&
        workspace_.any(region, &Leaf::has_zeros)) {
      return {part({region, 0, Aim::random, Subset::nonzeros}),
              part({region, 0, Aim::random, Subset::zeros})};
    }
    const auto [left, right] = workspace_.halve(region);
    return {part(direction.over(left)), part(direction.over(right))};
  }

  // False if it holds no entries.
  bool measure_part(Group& part, const Group& whole) {
    const Direction& direction = part.direction;
    if (part.is_rough) {
      if (!prober_.moves_any(direction)) return false;
      const FastPath fast =
          fast_path(inquiry_, {direction.region, 0, Aim::random, direction.subset});
      if (fast.rest.empty()) {
        part.bounds = fast.passed;
        part.is_rough = false;
        for (const Bound& bound : part.bounds) totals(bound.leaf).bound.earned = true;
        return true;
      }
    }
    if (whole.size == 0 || direction.subset != whole.direction.subset ||
        (inquiry_.resolution && !part.is_rough))
      tune(part, false);
    measure(part, part_rounds);
    part.is_hopeless = !part.is_rough && part.blur() > worthwhile * whole.blur();
    return true;
  }

  static Group no_worse_than(const Group& whole, Group part) {
    for (Bound& bound : part.bounds) {
      const auto before = std::ranges::find(whole.bounds, bound.leaf, &Bound::leaf);
      if (before == whole.bounds.end() || !whole.doubt.empty()) continue;
      bound.resolution = std::min(bound.resolution, before->resolution);
      bound.error = std::min(bound.error, before->error);
    }
    return part;
  }

  void close(const Group& group) {
    if (!group.doubt.empty()) report_.note_doubt(prober_, group.direction.region, group.doubt);
    for (const Bound& bound : group.bounds) {
      Bound& total = totals(bound.leaf).bound;
      total.resolution = std::max(total.resolution, bound.resolution);
      total.error = std::hypot(total.error, bound.error);
    }
  }

  void conclude(const Region& region) {
    for (auto& [leaf, total] : totals_) {
      total.bound.error = std::min(total.bound.error, total.whole_error);
      report_.note_bound(total.bound);
    }
    report_.note_examined(prober_, region);
  }

  struct Totals {
    Index size = 0;
    Bound bound;
    double whole_error = HUGE_VAL;  // from a group that holds all of it
  };
  Totals& totals(std::size_t leaf) {
    const Index size = workspace_.held().within(workspace_.leaves()[leaf].ordinals).size();
    return totals_.try_emplace(leaf, Totals{size, {leaf}}).first->second;
  }

  Inquiry& inquiry_;
  Prober& prober_;
  const Workspace& workspace_;
  ReportBuilder& report_;
  Evidence& evidence_;
  std::map<std::size_t, Totals> totals_;
  Differences best_;  // of the whole region
  Index spent_on_parts_ = 0;
};

}  // namespace

void sweep(Inquiry& inquiry, const Region& region, ReportBuilder& report, Evidence& evidence) {
  GroupTesting(inquiry, report, evidence).run(region);
}

}  // namespace gradcheck
