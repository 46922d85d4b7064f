#include "engine/reporting/cause.hpp"

#include "engine/reporting/extent.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// A pattern is believed of this many entries, each measured to this fraction of what it shows.
constexpr std::size_t enough_entries = 3;
constexpr double sharp = 0.2;

// Longer rows and columns are not searched for a misplaced value.
constexpr Index longest_scan = 1 << 16;

struct Wrong {
  Index ordinal;
  double claimed, measured;
  double tolerance;  // for comparing `measured` with a claim that is right
};

class Diagnosis {
 public:
  Diagnosis(Inquiry& inquiry, const Evidence& evidence, bool complete)
      : prober_(inquiry.prober),
        extent_(inquiry, evidence, complete),
        leaf_number_(prober_.workspace().leaf_at(evidence.entries.front().ordinal())),
        leaf_(prober_.workspace().leaves()[leaf_number_]),
        epsilon_(epsilon_of(inquiry.tolerance.rounding_type(inquiry.claim(), leaf_number_))) {
    const ClaimedGradient& claim = prober_.claim();
    for (const Measurement& entry : evidence.entries) {
      const Index ordinal = entry.ordinal();
      if (prober_.workspace().leaf_at(ordinal) != leaf_number_) continue;
      const double rounding = 4 * epsilon_ * (std::abs(entry.measured) + claim.rms(leaf_number_));
      wrong_.push_back({ordinal, claim.has_entries() ? claim.value(ordinal) : entry.claimed,
                        entry.measured, entry.error + rounding});
    }
  }

  std::optional<Cause> run() {
    if (!is_finite(wrong_.front().claimed)) {
      const auto bad = static_cast<Index>(prober_.claim().survey().non_finite);
      return Cause{
          "non-finite",
          bad == 1 ? describe(prober_.workspace(), wrong_.front().ordinal) : count(bad, "entry"),
          "Look for 0 * inf or 0 / 0, as from the branch that a where() discards."};
    }
    std::optional<Cause> cause = match();
    const std::string extent = cause && !cause->extent.empty() ? cause->extent : extent_.describe();
    if (misreads_upstream()) {
      cause =
          Cause{"upstream-layout", "",
                "The claim is right if its upstream gradient is contiguous, which that need not "
                "be. Follow its strides, or make it contiguous first."};
    } else if (ignores_upstream()) {
      cause = Cause{"upstream-ignored", "",
                    "The backward pass must multiply by the gradient that it is given."};
    }
    if (cause) cause->extent = extent;
    return cause;
  }

 private:
  template <class Test>
  bool all(Test test) const {
    return std::ranges::all_of(wrong_, test);
  }

  bool has_enough() const {
    return wrong_.size() >= enough_entries || std::ssize(wrong_) >= leaf_.selection.size();
  }

  std::optional<Cause> match() {
    if (auto cause = not_accumulated()) return cause;
    if (all([](const Wrong& entry) { return entry.claimed == 0; }) &&
        (wrong_.size() > 1 || prober_.claim().rms(leaf_number_) == 0 || extent_.is_one_entry())) {
      return Cause{"missing", "",
                   "The claim is zero where f moves. Look for a loop that ends early, a mask, or a "
                   "gradient that is never written."};
    }
    if (all([](const Wrong& entry) {
          return std::abs(entry.measured) <= entry.tolerance &&
                 entry.tolerance < sharp * std::abs(entry.claimed);
        }) &&
        (wrong_.size() > 1 || extent_.is_one_entry())) {
      return Cause{"stray", "",
                   "The claim is not zero where f does not move. Look for a wrong index, a missing "
                   "mask, or a buffer that was not cleared."};
    }
    if (extent_.is_one_entry()) {
      return Cause{"isolated", "",
                   "One entry is wrong and the others agree. Look for a special case or an index "
                   "at a boundary."};
    }
    if (auto cause = scaled()) return cause;
    return misplaced();
  }

  std::optional<Cause> not_accumulated() {
    std::vector<Index> repeated = leaf_.selection.repeated_rows();
    if (repeated.empty() && prober_.claim().has_entries())
      repeated = prober_.claim().gradient(leaf_number_).repeated_rows;
    // A row that was never written at all is missing, and one entry is not a row.
    const Index row_size = leaf_.selection.lattice().row_size();
    if (repeated.empty() || all([](const Wrong& entry) { return entry.claimed == 0; }) ||
        (row_size > 1 && extent_.is_one_entry()) || !extent_.is_within_rows(repeated)) {
      return std::nullopt;
    }
    return Cause{"not-accumulated", "",
                 "These rows are used more than once. Add their contributions up (np.add.at, "
                 "index_add_, atomicAdd) instead of assigning them."};
  }

  // The factor by which every claim is off, if there is one, and its error.
  std::optional<std::pair<double, double>> common_factor() const {
    double low = -HUGE_VAL, high = HUGE_VAL;
    for (const Wrong& entry : wrong_) {
      if (entry.tolerance > sharp * std::abs(entry.measured)) return std::nullopt;
      const double factor = entry.claimed / entry.measured;
      const double error = std::abs(factor * entry.tolerance / entry.measured);
      low = std::max(low, factor - error);
      high = std::min(high, factor + error);
    }
    if (low > high || !has_enough()) return std::nullopt;
    return std::pair{(low + high) / 2, (high - low) / 2};
  }

  std::optional<Cause> scaled() const {
    const auto common = common_factor();
    if (!common) return std::nullopt;
    const auto [factor, error] = *common;
    const auto is = [&](double value) {
      return std::abs(factor - value) <= 2 * error + 1e-3 * std::abs(value);
    };
    if (is(-1)) return Cause{"sign-flipped", "", "The claim is the negative of the gradient."};

    std::string advice = "The claim is " + number(factor, 4) + " times the gradient.";
    if (is(2)) advice += " Look for a term that is counted twice, or a lost 1/2.";
    if (is(0.5)) advice += " Look for a lost factor of 2, as from a square or a symmetric term.";
    std::vector<Index> batches{prober_.outputs().size(), leaf_.variable->x.size()};
    if (!leaf_.selection.shape().empty()) batches.push_back(leaf_.selection.shape().front());
    for (Index batch : batches) {
      if (batch < 2 || !(is(static_cast<double>(batch)) || is(1 / static_cast<double>(batch))))
        continue;
      advice += " The batch size is " + count(batch) +
                ": look for a sum where f takes the mean, or the reverse.";
      break;
    }
    return Cause{"scaled", "", advice};
  }

  bool is_claimed_at(const Wrong& entry, Index ordinal) const {
    return ordinal >= leaf_.ordinals.begin && ordinal < leaf_.ordinals.end &&
           std::abs(prober_.claim().value(ordinal) - entry.measured) <= entry.tolerance;
  }

  // Whether each wrong entry's true value is claimed at one of the places that `places` gives.
  template <class Places>
  bool is_moved(Places places) const {
    return all([&](const Wrong& entry) {
      const auto [one, other] = places(entry.ordinal);
      return is_claimed_at(entry, one) || is_claimed_at(entry, other);
    });
  }

  std::optional<Cause> misplaced() const {
    const auto telling = [&](const Wrong& entry) {
      return entry.tolerance <
             sharp / 4 *
                 std::min(std::abs(entry.measured), std::abs(entry.measured - entry.claimed));
    };
    if (!prober_.claim().has_entries() || std::ranges::count_if(wrong_, telling) < 2)
      return std::nullopt;
    const Index row = leaf_.selection.lattice().row_size(), begin = leaf_.ordinals.begin;
    const Index rows = leaf_.selection.size() / row;
    const auto cause = [](const std::string& how) {
      return Cause{
          "misplaced", "",
          "The right values are there, but " + how + ". Look at indices, strides and axis order."};
    };

    const auto transposed = [&](Index ordinal) {
      const Index own = ordinal - begin;
      return std::pair{begin + own % row * rows + own / row, begin + own % rows * row + own / rows};
    };
    if (rows > 1 && row > 1 && is_moved(transposed)) return cause("transposed");

    const Wrong& clue = *std::ranges::find_if(wrong_, telling);
    const auto shifted_by = [&](Index distance) {
      // Either way, for a swap; and around the end, for a roll.
      const auto wrapped = [&](Index ordinal) {
        return begin + (ordinal - begin + rows * row) % (rows * row);
      };
      const auto in_row = [&](Index ordinal, Index by) {
        return ordinal - (ordinal - begin) % row + (ordinal - begin + row + by) % row;
      };
      return is_moved([&](Index ordinal) {
               return std::pair{wrapped(ordinal + distance), wrapped(ordinal - distance)};
             }) ||
             (distance < row && is_moved([&](Index ordinal) {
                return std::pair{in_row(ordinal, distance), in_row(ordinal, -distance)};
              }));
    };
    for (const auto& [stride, reach] : {std::pair{row, rows}, std::pair{Index{1}, row}}) {
      for (Index steps = 1; steps < std::min(reach, longest_scan); ++steps) {
        const Index distance = steps * stride;
        if ((is_claimed_at(clue, clue.ordinal + distance) ||
             is_claimed_at(clue, clue.ordinal - distance)) &&
            shifted_by(distance)) {
          return cause(count(steps, stride > 1 ? "row" : "place") + " away");
        }
      }
    }
    return std::nullopt;
  }

  bool misreads_upstream() {
    return prober_.claim().has_entries() && prober_.redraw_contiguously() &&
           all([&](const Wrong& entry) {
             return std::abs(prober_.claim().value(entry.ordinal) - entry.measured) <
                    sharp * std::abs(entry.claimed - entry.measured);
           });
  }

  bool ignores_upstream() {
    const ClaimedGradient& claim = prober_.claim();
    if (!prober_.takes_upstream() || !claim.has_entries() || claim.rms(leaf_number_) == 0)
      return false;
    const Survey before = claim.survey(leaf_number_);
    std::vector<std::pair<Index, double>> largest;
    for (Index ordinal : claim.largest(leaf_.ordinals, 2 * enough_entries))
      largest.emplace_back(ordinal, claim.value(ordinal));
    prober_.draw_claim();
    // Another layout of the upstream gradient may change the rounding.
    const double rounding = 8 * epsilon_;
    const auto is_same = [&](double a, double b, double scale) {
      return std::abs(a - b) <= rounding * scale;
    };
    const Survey& after = claim.survey(leaf_number_);
    return is_same(before.squares, after.squares, before.squares / 4) &&
           is_same(before.sum, after.sum, std::sqrt(before.squares) / 2) &&
           std::ranges::all_of(largest, [&](const auto& entry) {
             return is_same(claim.value(entry.first), entry.second, std::abs(entry.second));
           });
  }

  Prober& prober_;
  ExtentFinder extent_;
  std::size_t leaf_number_;
  const Leaf& leaf_;
  double epsilon_;
  std::vector<Wrong> wrong_;
};

}  // namespace

std::optional<Cause> diagnose(Inquiry& inquiry, const Evidence& evidence, bool complete) {
  if (evidence.entries.empty() || evidence.group) return std::nullopt;
  return Diagnosis(inquiry, evidence, complete).run();
}

}  // namespace gradcheck
