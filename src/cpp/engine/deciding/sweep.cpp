#include "engine/deciding/sweep.hpp"

#include "engine/deciding/aimed.hpp"
#include "engine/deciding/bins.hpp"
#include "engine/deciding/excuses.hpp"
#include "engine/deciding/glance.hpp"
#include "engine/reporting/text.hpp"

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
constexpr double within_reach_of_kinks = 100;  // which most parts miss altogether

// Up to this many leaves are swept apart if together they are too blurred.
constexpr std::size_t few_leaves = 8;

// Fewer outputs than this show a dropped term under random weights too.
constexpr Index wide_outputs = 1024;

// Parts that are not sharper than their whole by this factor are split no further.
constexpr double worthwhile = 0.8;

// The worst of many bins must stand out by a little more than its tolerance to be caught.
constexpr double bin_margin = 1.25;

// A false lead within this many times the bound on kinks is put down to them.
constexpr double kink_margin = 1.5;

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

    Cell whole = tune(prober_, prober_.random(region_));
    if (whole.reading.valid) take_note(whole.ladder);
    if (whole.ladder.unresolved && !prober_.is_repeatable()) {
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
    const bool parts_first = whole.kinked && region_.size() > 1 && !prober_.varies_upstream() &&
                             split(prober_.workspace(), whole).front().subset != Subset::all;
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
    ledger_.looks_level &= looks_level(ladder, type_);
  }

  // If f rounds inside to half precision, so does its backward pass, whatever type it returns.
  static bool is_rounding(const Cell& cell, const Lead& lead, double claimed) {
    return cell.ladder.staircase &&
           std::abs(lead.residual) < sigmas * precision_of(DType::bfloat16).relative * claimed;
  }

  bool has_repeats() const { return prober_.workspace().any(region_, &Leaf::has_repeats); }

  void doubt(const Region& region, std::string reason) {
    ledger_.note_doubt(prober_, region, std::move(reason));
  }

  // Probes along fresh directions at the cell's step. True if that led to a wrong entry.
  bool screen(Cell& cell, bool brief = false) {
    // A probe takes a kink's whole gap for noise, where a proof can hold the claim between its
    // sides.
    if (cell.kinked && cell.direction.region.size() == 1 &&
        pursue(Lead::from(cell.direction, cell.reading), true))
      return true;
    for (int false_leads = 0;; ++false_leads) {
      const std::optional<Lead> lead = rounds(cell, brief);
      if (!lead) return guilty_.has_value();
      if (pursue(*lead, false)) return true;
      // Many small errors, each within the allowance, add up to a residual that is no fault.
      // Neither is one that comes from kinks, whose gaps may have cancelled, or from a solver.
      const double off = std::abs(lead->residual);
      const bool repeats = has_repeats();
      const bool kinks =
          (repeats && cell.reading.kink > 0) || off < kink_margin * cell.reading.kink ||
          (evidence_.met_kink && (repeats || cell.kinked || off < sharp * cell.reading.claim_norm));
      cell.kinked |= kinks;
      if (kinks || is_rounding(cell, *lead, cell.reading.claim_norm) ||
          off < (type_.is_half() ? 1 : sigmas) * cell.reading.allowance) {
        cell.settle(prober_, cell.reading,
                    caught_sigmas * std::max(std::abs(lead->residual), cell.reading.spread()));
        return false;
      }
      if (false_leads + 1 == most_false_leads) {
        // A part of a group that has passed is held against it only on strong grounds.
        cell.disputed = !brief || lead->significance() > 2 * sigmas;
        return false;
      }
      // Kinks and bends that the noise estimate missed fade with the step, and a fault does not.
      cell.reading.size = std::max(cell.reading.size / 2, prober_.least_size(region_));
    }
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
    cell.settle(prober_, last, std::min(tolerance, bin_margin * bin_blur * last.unit));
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

  // Under random weights, a term that a wide norm has dropped is a root of the width smaller than
  // the others. Under weights that follow the output, it is as large as they are.
  bool aim_along_outputs(const Cell& cell) {
    if (!prober_.varies_upstream() || prober_.outputs().size() < wide_outputs || !type_.is_half())
      return false;
    prober_.draw_claim({.aligned = true});
    const auto lead = probe_aimed(prober_, along_x(prober_, region_), cell, ledger_);
    if (lead && pursue(*lead, false)) return true;
    prober_.draw_claim({});
    return false;
  }

  bool aim_at(Cell& cell) {
    if (aim_along_outputs(cell)) return true;
    for (const Direction& direction : aimed_directions(prober_, cell)) {
      const auto lead = probe_aimed(prober_, direction, cell, ledger_);
      if (!lead) continue;
      if (pursue(*lead, false)) return true;
      cell.disputed |= lead->significance() > sigmas * sigmas &&
                       direction.subset != Subset::unclaimed && !evidence_.met_kink &&
                       !is_rounding(cell, *lead, std::abs(lead->claimed)) && !cell.kinked &&
                       !has_repeats();
    }
    return false;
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

  // Zero if smaller groups would gain nothing worth their cost.
  Index refinement_budget(const Cell& cell) const {
    if (cell.direction.region.size() == 1) return 0;
    if (!cell.reading.valid) return kink_budget;
    if ((cell.disputed || cell.kinked) && prober_.workspace().spans_leaves(cell.direction.region))
      return kink_budget;
    if (cell.blur <= type_.target) return 0;
    // Kinked outputs are dealt with by balance(), and entries at zero are all kinks alike.
    if (cell.kinked)
      return prober_.varies_upstream() || cell.direction.subset == Subset::zeros ? 0 : kink_budget;
    const bool few_kinks = cell.reading.kink_spread > cell.reading.noise && !type_.is_half();
    if (cell.blur > (few_kinks ? within_reach_of_kinks : within_reach) * type_.target) return 0;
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
      for (const Direction& direction : split(prober_.workspace(), cell)) {
        Cell part = tune(prober_, direction.keyed(prober_.fresh_key()));
        if (!part.reading.valid && !part.reading.outside) continue;  // it has no such entries
        if (part.reading.valid && screen(part, true)) return true;
        const bool hopeless = !cell.kinked && !part.disputed &&
                              part.blur > worthwhile * cell.blur && cell.reading.valid;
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
