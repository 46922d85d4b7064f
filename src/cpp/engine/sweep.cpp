#include "engine/sweep.hpp"

#include "engine/bins.hpp"
#include "engine/excuses.hpp"
#include "engine/glance.hpp"
#include "engine/text.hpp"

namespace gradcheck {
namespace {

// Rounds go on while the mean square of residual over noise is neither clearly right nor wrong.
constexpr int most_rounds = 16;
constexpr double calm_power = 1.3;
double alarming_power(std::size_t rounds) { return 2.2 + 10. / static_cast<double>(rounds); }

// An error of this many standard deviations raises the alarm and survives the search.
constexpr double caught_sigmas = 5;

// Alarms that may lead nowhere before the disagreement is reported as unexplained.
constexpr int most_false_leads = 3;

// Evaluations spent on smaller groups: to shed noise, and to set kinks and edges apart.
constexpr Index noise_budget = 400;
constexpr Index half_noise_budget = 1500;
constexpr Index kink_budget = 1200;

// Splitting helps as the root of the number of groups, so a target further off is not pursued.
constexpr double within_reach = 8;

// Up to this many leaves are swept apart if together they are too blurred.
constexpr std::size_t few_leaves = 8;

// An aimed probe is as good as it need be at this error, relative to the claim.
constexpr double aimed_precision = 2e-3;

// A group with the step that suits it, and how sharply it has been seen.
struct Cell {
  Direction direction;
  Reading reading;  // the ladder's best; not valid if f was defined at no step
  bool kinked = false;
  bool unresolved = false;
  bool disputed = false;  // it disagrees with the claim, and no search could say where

  double blur = HUGE_VAL;  // the error that would be noticed, in units of the leaves' scale
  Sensitivity noticed{};
};

class Sweeper {
 public:
  Sweeper(Prober& prober, const Region& region, Ledger& ledger, Evidence& evidence)
      : prober_(prober),
        region_(region),
        ledger_(ledger),
        evidence_(evidence),
        type_(prober.claim().precision(region)) {}

  std::optional<Lead> run() {
    const Glance glance = glance_over(prober_, region_, ledger_);
    if (glance.agrees) return std::nullopt;
    if (glance.lead && pursue(*glance.lead, true)) return guilty_;
    if (!prober_.has_probed()) prober_.glance(prober_.random(region_), prober_.usual_size(region_));
    prober_.secure_claim();
    return look_closely();
  }

 private:
  std::optional<Lead> look_closely() {
    if (prober_.claim_is_balanced()) prober_.draw_claim({});

    Cell whole = tune(prober_.random(region_));
    if (whole.unresolved && !prober_.is_repeatable()) {
      doubt(region_, too_random);
      return std::nullopt;
    }
    if (const auto leaves = leaves_worth_parting(whole); !leaves.empty()) {
      for (const Region& leaf : leaves) {
        if (auto lead = Sweeper(prober_, leaf, ledger_, evidence_).look_closely()) return lead;
      }
      return std::nullopt;
    }
    // Kinks at zero would only start searches that lead nowhere, so they are set apart first.
    const bool parts_first =
        whole.kinked && !prober_.varies_upstream() && split(whole).front().subset != Subset::all;
    if (whole.reading.valid && ((!parts_first && screen(whole)) || aim_at(whole))) return guilty_;
    if (refine(whole) || balance(whole)) return guilty_;
    return std::nullopt;
  }

  // The few inputs of a fused kernel each suffer from the noise of all the others, and only one
  // alone can be cut into bins.
  std::vector<Region> leaves_worth_parting(const Cell& whole) const {
    if (!whole.reading.valid ||
        caught_sigmas * whole.reading.spread() < type_.target * whole.reading.unit)
      return {};
    std::vector<Region> leaves;
    for (const Leaf& leaf : prober_.workspace().leaves()) {
      if (Region part = region_.within(leaf.ordinals); !part.empty())
        leaves.push_back(std::move(part));
      if (leaves.size() > few_leaves) return {};
    }
    return leaves.size() > 1 ? leaves : std::vector<Region>{};
  }

  bool pursue(const Lead& lead, bool hasty) {
    evidence_.met_kink = false;
    search(prober_, lead, hasty, evidence_);
    if (evidence_) guilty_ = lead;
    return static_cast<bool>(evidence_);
  }

  template <class Test>
  bool any_leaf(const Region& region, Test test) const {
    bool any = false;
    prober_.workspace().for_each_piece(
        region, [&](std::size_t i, Interval) { any |= test(prober_.workspace().leaves()[i]); });
    return any;
  }

  // Finds the kind and size of step that show the group best.
  Cell tune(Direction direction) {
    const auto blur = [](const Ladder& ladder) {
      return ladder.rungs.empty() ? HUGE_VAL
             : ladder.unresolved  ? DBL_MAX
                                  : ladder.best().spread() / ladder.best().unit;
    };
    Ladder ladder = climb(prober_, direction);
    const auto consider = [&](Aim aim, bool relative) {
      Direction other = direction;
      other.aim = aim;
      other.relative = relative;
      Ladder rival = climb(prober_, other);
      if (blur(rival) >= blur(ladder)) return;
      direction = std::move(other);
      ladder = std::move(rival);
    };
    if (blur(ladder) > type_.gate &&
        (ladder.met_edge || ladder.unresolved ||
         any_leaf(direction.region, std::mem_fn(&Leaf::widely_scaled)))) {
      consider(Aim::random, true);
    }
    for (Aim aim : {Aim::inward, Aim::outward}) {
      if (ladder.rungs.empty() && ladder.met_edge) consider(aim, aim == Aim::inward);
    }
    if (ladder.rungs.empty()) return {std::move(direction), {.outside = ladder.met_edge}};

    if (direction.region == region_ && direction.subset == Subset::all) take_note(ladder);
    return {std::move(direction), ladder.best(), ladder.kinked || ladder.unresolved,
            ladder.unresolved};
  }

  // What the whole region's ladder says about f itself.
  void take_note(const Ladder& ladder) {
    if (ledger_.report.residuals.empty()) ledger_.report.residuals = residuals_of(ladder);
    double quietest = HUGE_VAL;
    for (const Reading& rung : ladder.rungs) {
      if (!rung.is_flat()) quietest = std::min(quietest, rung.noise);
    }
    if (is_finite(quietest) && !ladder.kinked && prober_.outputs().size() == 1)
      prober_.note_noise(quietest);
    if (ladder.staircase)
      prober_.forbid_below(std::min(ladder.best().size / 4, ladder.rungs.back().size));
    if (ladder.ambiguous) {
      doubt(region_,
            "f is a fine staircase. The claim is the slope of each stair, but not that of "
            "the staircase; if f only rounds inside, the claim is wrong. Check a version "
            "of f that does not round.");
    }
    // No slope is to be expected where f is flat, has a kink, turns, or only rounds.
    const Reading &top = ladder.rungs.front(), &best = ladder.best();
    constexpr double turning = 1e-3, inner_roundings = 256;
    const double steepness = top.swing / top.distance;
    const bool turns = best.noise / best.distance < turning * steepness ||
                       (best.size < top.size / 8 &&
                        best.swing / best.distance < 2 * steepness * best.size / top.size);
    const bool only_rounds =
        top.swing < inner_roundings * std::max(top.rounding / 4, type_.epsilon) &&
        top.noise / top.distance < std::sqrt(type_.epsilon) && top.swing < 30 * best.noise;
    ledger_.looks_level &=
        (best.is_flat() && top.size >= 0.25) || ladder.kinked || turns || only_rounds;
  }

  void doubt(const Region& region, std::string reason) {
    ledger_.note_doubt(prober_, region, std::move(reason));
  }

  // Probes along fresh directions at the cell's step. True if that led to a wrong entry.
  bool screen(Cell& cell, bool brief = false) {
    for (int false_leads = 0;; ++false_leads) {
      const std::optional<Lead> lead = rounds(cell, brief);
      if (!lead) return guilty_.has_value();
      if (pursue(*lead, false)) return true;
      // Many small errors, each within the allowance, add up to a residual that is no fault.
      // Neither is one that comes from kinks, whose gaps may have cancelled, or from a solver.
      const double off = std::abs(lead->residual);
      const bool repeats = any_leaf(region_, std::mem_fn(&Leaf::has_repeats));
      const bool kinks =
          (repeats && cell.reading.kink > 0) || off < 1.5 * cell.reading.kink ||
          (evidence_.met_kink && (repeats || cell.kinked || off < sharp * cell.reading.claim_norm));
      cell.kinked |= kinks;
      if (kinks || off < (type_.is_half() ? 1 : sigmas) * cell.reading.allowance) {
        settle(cell, cell.reading,
               caught_sigmas * std::max(std::abs(lead->residual), cell.reading.spread()));
        return false;
      }
      cell.disputed = false_leads + 1 == most_false_leads;
      if (cell.disputed) return false;
      // Kinks and bends that the noise estimate missed fade with the step, and a fault does not.
      cell.reading.size = std::max(cell.reading.size / 2, prober_.least_size(region_));
    }
  }

  void settle(Cell& cell, const Reading& reading, double tolerance) const {
    cell.blur = tolerance / reading.unit;
    cell.noticed = sensitivity(prober_, reading, tolerance);
  }

  std::optional<Lead> rounds(Cell& cell, bool brief) {
    const bool steady = cell.reading.outputs >= many_outputs;
    const std::size_t least =
        brief ? (steady ? 2 : 3) : (steady ? 3 : 4) + (type_.is_half() ? 1 : 0);
    std::vector<Reading> readings;
    std::vector<double> spreads{cell.reading.spread()};
    std::optional<Bins> bins;
    double bin_blur = HUGE_VAL, usual_spread = 0;
    for (int round = 0; round < most_rounds; ++round) {
      // One set of upstream weights may all but hide an entry.
      if (round > 0 && !brief && prober_.varies_upstream()) prober_.draw_claim({});
      const Direction direction = cell.direction.keyed(prober_.fresh_key());
      const Reading reading = prober_.read(direction, cell.reading.size);
      if (!reading.valid) {
        cell.reading.size = std::max(cell.reading.size / 2, prober_.least_size(direction.region));
        continue;
      }
      ledger_.note_agreement(reading);
      readings.push_back(reading);
      spreads.push_back(reading.spread());
      std::ranges::sort(spreads);
      usual_spread = spreads[spreads.size() / 2];

      const double floor = reading.gate / sigmas;
      double power = 0;
      for (const Reading& one : readings) {
        power += std::pow(one.residual() / std::max({one.spread(), usual_spread, floor}), 2);
      }
      power /= static_cast<double>(readings.size());
      if (power > alarming_power(readings.size())) return Lead::from(direction, reading);

      if (round == 0 && !brief && sigmas * reading.spread() > reading.gate) {
        bins = Bins::find(prober_, direction);
      }
      if (bins) {
        const Bins::Verdict verdict = bins->judge(prober_);
        if (verdict.suspect) {
          if (pursue_bin(direction.over(*verdict.suspect), reading.size)) return std::nullopt;
          bins->acquit(verdict);
        }
        bin_blur = verdict.tolerance_per_unit * verdict.excess;
      }
      if (readings.size() >= least && power < calm_power) break;
    }
    if (readings.empty()) {
      cell.reading = {.outside = true};
      return std::nullopt;
    }
    const Reading& last = readings.back();
    const double tolerance = caught_sigmas * std::max(usual_spread, last.gate / sigmas);
    settle(cell, last, std::min(tolerance, 1.25 * bin_blur * last.unit));
    cell.kinked |=
        std::ranges::all_of(readings, [](const Reading& one) { return one.kink > one.noise; }) &&
        !type_.is_half();
    return std::nullopt;
  }

  bool pursue_bin(const Direction& direction, double size) {
    const Reading reading = prober_.read(direction, size);
    return reading.valid && reading.significance() >= sigmas &&
           pursue(Lead::from(direction, reading), false);
  }

  // Faults that are small in each entry but alike in all add up along the right direction.
  bool aim_at(Cell& cell) {
    const Region& region = cell.direction.region;
    if (region.size() == 1) return false;
    const ClaimedGradient& claim = prober_.claim();
    std::vector<Direction> directions;
    if (claim.has_entries() && claim.overall_rms() > 0) {
      directions.push_back(
          {region, prober_.fresh_key(), Aim::claim, Subset::all, cell.direction.relative});
      if (claim.survey().nonzero < static_cast<double>(region.size())) {
        directions.push_back(cell.direction.keyed(prober_.fresh_key()));
        directions.back().subset = Subset::unclaimed;
      }
    }
    directions.push_back({region, prober_.fresh_key(), Aim::scale, Subset::nonzeros, true});
    return std::ranges::any_of(directions, [&](Direction& direction) {
      const auto lead = aimed_lead(direction, cell.reading);
      if (!lead) return false;
      if (pursue(*lead, false)) return true;
      cell.disputed |= !cell.kinked && lead->significance() > 4 * sigmas &&
                       direction.aim == Aim::claim &&
                       !any_leaf(region, std::mem_fn(&Leaf::has_repeats));
      return false;
    });
  }

  std::optional<Lead> aimed_lead(Direction& direction, const Reading& random) {
    constexpr int most_tries = 6;
    const double least = prober_.least_size(direction.region);
    // Kinks spoil the random probes' noise, and an aimed probe may well avoid them.
    const double usual_noise = random.kink > random.noise ? 0 : random.noise;
    const auto badness = [](const Reading& reading) {
      return reading.noise / std::max(std::abs(reading.claimed), reading.claim_norm + DBL_MIN);
    };
    Reading best;
    Direction best_direction = direction;
    double size = random.size;
    for (int attempt = 0; attempt < most_tries; ++attempt) {
      const Reading reading = prober_.read(direction, size);
      if (!reading.valid && !reading.outside) break;
      double ratio = 8;
      if (reading.valid) {
        if (best.valid && badness(reading) > badness(best) && badness(best) < 0.1) break;
        best = reading;
        best_direction = direction;
        if (badness(reading) < aimed_precision ||
            reading.noise < 2 * std::max(usual_noise, reading.rounding))
          break;
        ratio = std::clamp(std::sqrt(badness(reading) / aimed_precision), 3., 64.);
      }
      // Where every entry's least step is together too large a one, only some of them move.
      if (size <= least && (direction.is_random() || (best.valid && badness(best) < 0.03))) break;
      if (size <= least) direction.density /= ratio;
      size = std::max(size / ratio, least);
    }
    if (!best.valid) return std::nullopt;
    ledger_.note_agreement(best);

    const auto stands_out = [&](const Reading& reading) {
      return reading.valid &&
             std::abs(reading.residual()) > sigmas * reading.spread() + reading.gate +
                                                type_.relative * std::abs(reading.claimed);
    };
    if (!stands_out(best)) return std::nullopt;
    for (double factor : {1.3, 0.8}) {
      const Reading again = prober_.read(best_direction, std::max(least, best.size * factor));
      if (!again.valid || again.significance() < 2 || again.residual() * best.residual() < 0)
        return std::nullopt;
    }
    Lead lead = Lead::from(best_direction, best);
    lead.near_ties |= random.kink > 0 && direction.aim == Aim::claim;
    return lead;
  }

  // Faint outputs are raised and kinked ones left out, so that neither hides behind the others.
  bool balance(const Cell& whole) {
    if (!prober_.varies_upstream() || !whole.reading.valid) return false;
    if (!whole.kinked && whole.reading.kink_spread < whole.reading.noise / 2 && type_.boost == 1)
      return false;
    if (!prober_.read(whole.direction, whole.reading.size).valid) return false;
    prober_.draw_claim({.balanced = true});
    Cell cell = whole;
    cell.reading = prober_.read(whole.direction.keyed(prober_.fresh_key()), whole.reading.size);
    if (cell.reading.valid && screen(cell, true)) return true;
    cell.noticed.clear();  // resolution is in terms of the plain claim
    if (cell.disputed && !whole.disputed) close(cell);
    if (prober_.workspace().parts().size() > 1) prober_.draw_claim({});
    return false;
  }

  std::vector<Direction> split(const Cell& cell) const {
    const Direction& direction = cell.direction;
    const bool rough = cell.kinked || cell.disputed || !cell.reading.valid;
    if (rough && direction.subset == Subset::all && !spans_leaves(direction.region) &&
        any_leaf(direction.region, std::mem_fn(&Leaf::has_zeros))) {
      return {{direction.region, direction.key, Aim::random, Subset::nonzeros},
              {direction.region, direction.key, Aim::random, Subset::zeros}};
    }
    std::vector<Direction> parts{direction};
    for (int cuts = rough ? 1 : 2; cuts > 0; --cuts) {
      std::vector<Direction> halves;
      for (const Direction& part : parts) {
        const auto [left, right] = prober_.workspace().halve(part.region);
        for (const Region* half : {&left, &right}) {
          if (!half->empty()) halves.push_back({*half, part.key, Aim::random, part.subset});
        }
      }
      parts = std::move(halves);
    }
    return parts;
  }

  bool spans_leaves(const Region& region) const {
    return prober_.workspace().leaf_at(region.front()) !=
           prober_.workspace().leaf_at(region.hull().end - 1);
  }

  // Zero if smaller groups would gain nothing worth their cost.
  Index refinement_budget(const Cell& cell) const {
    if (cell.direction.region.size() == 1) return 0;
    if (!cell.reading.valid) return kink_budget;
    if ((cell.disputed || cell.kinked) && spans_leaves(cell.direction.region)) return kink_budget;
    if (cell.blur <= type_.target) return 0;
    // Kinked outputs are dealt with by balance(), and entries at zero are all kinks alike.
    if (cell.kinked)
      return prober_.varies_upstream() || cell.direction.subset == Subset::zeros ? 0 : kink_budget;
    if (cell.blur > within_reach * type_.target) return 0;
    return type_.is_half() ? half_noise_budget : noise_budget;
  }

  // Splits the blurriest group, again and again.
  bool refine(const Cell& whole) {
    const Index start = prober_.evaluations();
    std::vector<Cell> cells{whole};
    while (!cells.empty()) {
      const auto blurriest = std::ranges::max_element(cells, {}, &Cell::blur);
      const Cell cell = std::move(*blurriest);
      cells.erase(blurriest);
      if (prober_.evaluations() - start >= refinement_budget(cell)) {
        close(cell);
        continue;
      }
      for (const Direction& direction : split(cell)) {
        Cell part = tune(direction.keyed(prober_.fresh_key()));
        if (!part.reading.valid && !part.reading.outside) continue;  // it has no such entries
        if (part.reading.valid && screen(part, true)) return true;
        const bool hopeless =
            !cell.kinked && !part.disputed && part.blur > 0.8 * cell.blur && cell.reading.valid;
        if (part.blur > cell.blur && !part.disputed && part.reading.valid)
          close_as(part, cell);
        else if (hopeless)
          close(part);
        else
          cells.push_back(std::move(part));
      }
    }
    return false;
  }

  void close_as(const Cell& part, const Cell& whole) {
    Sensitivity noticed = whole.noticed;
    std::erase_if(noticed, [&](const auto& leaf) {
      return part.direction.region.within(prober_.workspace().leaves()[leaf.first].ordinals)
          .empty();
    });
    ledger_.note_sensitivity(prober_, noticed);
  }

  void close(const Cell& cell) {
    ledger_.note_sensitivity(prober_, cell.noticed);
    if (cell.disputed) {
      doubt(cell.direction.region,
            "the claim and f disagree over " +
                describe(prober_.workspace(), cell.direction.region) +
                ", but no entry could be shown to be wrong on its own. Kinks or noise may be the "
                "reason; try another x, or a wider type.");
    }
    if (cell.reading.outside) {
      doubt(cell.direction.region,
            std::string("f ") + (prober_.f_raised() ? "raises or " : "") +
                "is not finite on either side of " +
                describe(prober_.workspace(), cell.direction.region) +
                ". Check at a point inside its domain, or leave these out with rows= or wrt=.");
    }
  }

  Prober& prober_;
  const Region& region_;
  Ledger& ledger_;
  Evidence& evidence_;
  const Precision type_;
  std::optional<Lead> guilty_;
};

}  // namespace

std::optional<Lead> sweep(Prober& prober, const Region& region, Ledger& ledger,
                          Evidence& evidence) {
  return Sweeper(prober, region, ledger, evidence).run();
}

}  // namespace gradcheck
