#include "engine/deciding/widening.hpp"

#include "engine/deciding/comparison.hpp"
#include "engine/deciding/counterpart.hpp"
#include "engine/deciding/examination.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

class Widening {
 public:
  Widening(Prober& real, Prober& wide, const Options& options)
      : real_(real),
        wide_(wide),
        options_(options),
        type_(real_type(real)),
        has_formula_(real.problem().claim == Claim::grad || real.problem().claim == Claim::vjp) {}

  // Nothing if the wide f turns out to be another function.
  std::optional<Report> run() {
    if (!stands_in()) return std::nullopt;
    const bool is_same_function = differs_by_rounding(real_, wide_);
    std::optional<Comparison> comparison;
    if (has_formula_) comparison.emplace(compare());
    examine_formula(Tolerance(options_.rtol, type_));
    try {
      if (formula_rounds_inside()) {
        wide_.limit_claim_to(type_);
        wide_.draw_claim();
        examine_formula(Tolerance(options_.rtol));
      }
      ReportBuilder& report = formula_->report();
      report.report.method = std::string("Slopes were measured in ") + name(real_type(wide_));
      if (report.has_failed() && is_refuted()) return std::nullopt;
      if (comparison && !report.has_failed() && !report.has_doubt() && !judge(*comparison, report))
        return std::nullopt;
      if (!has_formula_)
        report.report.method +=
            std::string(", and the claim was held to the tolerance of ") + name(type_);
      report.report.method += ".";

      // In half precision, kinks flip so often that a large difference of the gradients says
      // nothing.
      const bool is_far_off = !is_half(type_) && worst_ > 2 * tolerances_of(type_).relative;
      if (!report.has_failed() && (is_far_off || !is_same_function)) {
        if (std::optional<Report> failure = real_failure()) return failure;
      }
    } catch (const OutOfEvaluations&) {
      formula_.emplace(wide_, options_, Tolerance(options_.rtol));
      formula_->report().note_out_of_evaluations(wide_);
    }
    return formula_->conclude();
  }

 private:
  bool stands_in() {
    if (!wide_.outputs().fits(real_.outputs().base()) || real_type(wide_) <= type_) return false;
    if (!has_formula_) wide_.limit_claim_to(type_);
    wide_.draw_claim_like(real_);
    difference_ = output_difference(real_, wide_);
    return difference_ <= most_difference(type_) && reads_only_copies(real_, wide_) &&
           wide_.claim().survey().non_finite <= real_.claim().survey().non_finite;
  }

  void examine_formula(const Tolerance& tolerance) {
    formula_.emplace(wide_, options_, tolerance).run();
  }

  // To the real type, whatever it is given.
  bool formula_rounds_inside() {
    const Inquiry& inquiry = formula_->inquiry();
    if (!has_formula_) return false;
    if (!formula_->report().has_failed()) return is_half(type_) && inquiry.jumps.value_or(false);
    return !inquiry.is_sharp_beside_ties && !persists(formula_->first_failure());
  }

  std::optional<Report> real_failure() {
    real_.workspace().hold(real_.workspace().parts().front());
    real_.draw_claim();
    Examination real(real_, options_, Tolerance(options_.rtol));
    real.run();
    if (real_.budget().is_spent() && !real.report().has_failed()) throw OutOfEvaluations{};
    return real.report().has_failed() ? std::optional(real.conclude_in_real_type()) : std::nullopt;
  }

  Comparison compare() {
    const Tolerance tolerance(options_.rtol);
    return {real_, wide_, [&](std::size_t i) {
              const ClaimedGradient& truth = wide_.claim();
              const DType dtype = coarser(type_, real_.claim().dtype(i));
              Allowance allowance = tolerance.entry(truth, i, dtype, wide_.claim().dtype(i));
              // The formula has been held to its small entries, which a long chain of roundings
              // blurs.
              if (!is_half(dtype)) allowance.absolute += allowance.relative * truth.rms(i) / 2;
              // What the real pass leaves of terms that cancel is drawn anew at each point, unless
              // there is nothing else.
              const double cancelled = Tolerance::cancelled(truth, dtype);
              if (truth.signal(i) < cancelled / 1000 && real_.claim().signal(i) < cancelled)
                allowance.absolute = real_.claim().survey(i).largest;
              return allowance;
            }};
  }

  // False if the real f turns out to be another function.
  bool judge(Comparison& first, ReportBuilder& report) {
    double lost = 0;
    for (const Bound& bound : first.bounds()) {
      if (report.is_level(bound.leaf) || !report.is_earned(bound.leaf)) continue;
      report.loosen(bound);
      double& worst = first.is_lost_to_rounding(bound.leaf) ? lost : worst_;
      worst = std::max(worst, bound.error);
    }
    if (lost > tolerances_of(type_).relative) {
      report.report.notes.push_back(std::string("The ") + name(type_) + " step loses up to " +
                                    percent(lost) + " of an array's update to rounding.");
    }
    std::optional<Comparison::Fault> fault;
    if (!first.agrees()) {
      wide_.draw_claim_like(real_);
      fault = compare().persisting(epsilon_of(type_));
    }
    if (!fault && real_.varies_upstream()) {  // in another layout, and with a mean
      real_.draw_claim(Upstream::biased);
      real_.workspace().settle();
      wide_.draw_claim_like(real_);
      fault = compare().persisting(epsilon_of(type_));
    }
    if (!fault) {
      report.report.method += std::string(", and the ") + name(type_) + " gradient is within " +
                              percent(std::max(worst_, lost)) + " of the one there";
      return true;
    }
    const Measurement& entry = fault->evidence.entries.front();
    const std::size_t leaf = real_.workspace().leaf_at(entry.ordinal());
    const Direction along_claim{real_.workspace().leaves()[leaf].ordinals, 0, Aim::claim};
    const double huge = precision_of(real_.claim().dtype(leaf)).huge;
    if (std::abs(entry.measured) > huge / 4) return false;
    if (is_finite(entry.claimed) &&
        (difference_ > rounding_difference(type_) ||
         real_slope_sides_with_claim(entry.direction, [&](double) { return entry.measured; }) ||
         real_slope_sides_with_claim(along_claim,
                                     [&](double claimed) { return fault->projection * claimed; })))
      return false;
    report.note_wrong(real_, fault->evidence);
    report.report.reason = fault->reason;
    report.report.cause =
        Cause{"imprecise",
              fault->complete && fault->evidence.entries.size() == 1
                  ? describe(real_.workspace(), entry.ordinal())
                  : "in " + real_.problem().variables[leaf].name,
              std::string("Either ") + name(type_) +
                  " is too narrow for this, or its own path is wrong. Look for sums that are "
                  "kept in it, for overflow and underflow, and for branches on the type."};
    return true;
  }

  // A fault in the formula is much the same a few last places from x, and a rounding error is not.
  bool persists(std::vector<Measurement> wrong) {
    constexpr std::size_t looks = 12;
    if (wrong.empty()) return true;
    wrong.resize(std::min(wrong.size(), looks / 3));
    wide_.draw_claim();
    const auto probe = [&](const Measurement& one) {
      return wide_.difference(one.direction, one.size);
    };
    std::vector<Probe> at_x;
    std::ranges::transform(wrong, std::back_inserter(at_x), probe);
    const auto is_near = [](double a, double b) {
      return (a == b && is_finite(a)) || std::abs(a / b - 1) < 1. / 3;
    };
    std::size_t seen = 0, kept = 0;
    for (std::size_t point = 0; point * wrong.size() < looks; ++point) {
      wide_.scale_upstream(static_cast<int>(point));
      const Prober::Excursion there(wide_,
                                    wide_.centre_at(last_places(wide_), 2 * epsilon_of(type_)));
      for (std::size_t k = 0; there && k < wrong.size(); ++k) {
        const Probe now = probe(wrong[k]), &before = at_x[k];
        const bool is_kept =
            is_near(now.residual() / now.f.distance, before.residual() / before.f.distance) ||
            is_near(now.residual() / now.f.change, before.residual() / before.f.change);
        // Across a kink, the fault may be another or none.
        seen += is_kept || is_near(now.f.slope(), before.f.slope());
        kept += is_kept;
      }
    }
    wide_.draw_claim();
    return 4 * kept >= 3 * seen && kept > 1;
  }

  // Whether the real f has the claimed slope where the wide one has not.
  bool is_refuted() {
    if (formula_->first_failure().empty()) return false;
    const Measurement& wrong = formula_->first_failure().front();
    if (has_formula_ && wrong.direction.follows_claim()) return false;
    wide_.draw_claim_like(real_);
    const Probe wide = wide_.difference(wrong.direction, wrong.size);
    return wide.f.valid && real_slope_sides_with_claim(wrong.direction, [&](double claimed) {
             return claimed + wide.residual() / wide.f.distance;
           });
  }

  template <class WideSlope>
  bool real_slope_sides_with_claim(const Direction& direction, WideSlope wide_slope) {
    if (real_.claim().survey().non_finite > 0) return false;
    real_.workspace().hold(real_.all());
    Inquiry inquiry{real_, Tolerance(options_.rtol), {}};
    const Measurement real = measurement_of(inquiry, Slope::measure(inquiry, direction));
    real_.workspace().settle();
    const double off = std::abs(real.measured - real.claimed);
    return real.smoothness == Smoothness::smooth &&
           std::abs(real.measured - wide_slope(real.claimed)) > std::max(real.error, 3 * off);
  }

  Prober &real_, &wide_;
  const Options& options_;
  const DType type_;
  const bool has_formula_;
  std::optional<Examination> formula_;
  double difference_ = 0;  // of the outputs
  double worst_ = 0;       // of the gradients, in norm
};

}  // namespace

std::optional<Report> check_widened(Prober& real, Model& model, const Options& options) {
  for (DType dtype : wider_types(real)) {
    real.workspace().settle();
    try {
      std::optional<Counterpart> counterpart = model.widened(dtype);
      if (!counterpart) continue;
      Twin wide(std::move(*counterpart), options, real.budget());
      const std::optional<Report> report = Widening(real, wide.prober, options).run();
      if (report && !wide.lazy.is_any_spoilt()) return report;
    } catch (const std::exception&) {
      // f or the claim refuses that type.
    }
  }
  return std::nullopt;
}

}  // namespace gradcheck
