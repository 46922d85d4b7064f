#include "engine/deciding/reference.hpp"

#include "engine/deciding/comparison.hpp"
#include "engine/deciding/counterpart.hpp"
#include "engine/deciding/examination.hpp"
#include "engine/reporting/cause.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// The claim may be off by this many times the reference's own error in the real type.
constexpr double own_errors = 3;

class ReferenceCheck {
 public:
  ReferenceCheck(Prober& real, Model& model, const Options& options)
      : real_(real),
        model_(model),
        options_(options),
        type_(real_type(real)),
        report_(real),
        has_derivative_(real.problem().reference == Reference::derivative) {}

  Report run() {
    real_.workspace().settle();
    Twin narrow(*model_.reference({}), options_, has_derivative_ ? own_budget_ : real_.budget());
    const std::unique_ptr<Twin> wide = first_that_runs(
        narrow.prober, [&](DType dtype) { return model_.reference(dtype); },
        has_derivative_ ? own_budget_ : real_.budget());
    Prober& truth = wide ? wide->prober : narrow.prober;
    if (!is_same_function(narrow.prober, truth)) return conclude();
    if (!has_derivative_) return by_differences(truth);
    if (truth.claim().survey().non_finite > 0) {
      report_.note_doubt(
          real_, real_.all(),
          "the gradient of the reference is not finite at x. Check at another point.");
      return conclude();
    }
    report_.report.method = std::string("The ") + name(type_) +
                            " gradient was compared with the reference's in " +
                            name(real_type(truth));
    if (compare_real(narrow.prober, truth) && wide) compare_wide(truth);
    report_.report.method += ".";
    report_.note_examined(real_, real_.all());
    return conclude();
  }

 private:
  Report conclude() { return std::move(report_).conclude(real_, options_.resolution); }

  // A counterpart in a wider type whose outputs are those of `like`, or of f.
  template <class Make>
  std::unique_ptr<Twin> first_that_runs(Prober& like, Make make, Budget& budget) {
    if (!like.outputs().fits(real_.outputs().base())) return nullptr;
    if (&like != &real_) like.draw_claim_like(real_);
    for (DType dtype : wider_types(real_)) {
      real_.workspace().settle();
      try {
        std::optional<Counterpart> counterpart = make(dtype);
        if (!counterpart) continue;
        auto twin = std::make_unique<Twin>(std::move(*counterpart), options_, budget);
        if (!twin->prober.outputs().fits(real_.outputs().base())) continue;
        twin->prober.draw_claim_like(real_);
        const double difference =
            std::min(output_difference(like, twin->prober), output_difference(real_, twin->prober));
        if (difference <= most_difference(type_) && reads_only_copies(real_, twin->prober))
          return twin;
      } catch (const std::exception&) {
        // It refuses that type.
      }
    }
    return nullptr;
  }

  bool is_same_function(Prober& narrow, Prober& truth) {
    std::string reason;
    if (!narrow.outputs().fits(real_.outputs().base())) {
      reason = "f and the reference are different functions: their outputs are not shaped alike.";
    } else if (const double difference = output_difference(real_, truth);
               !(difference <=
                 rounding_difference(type_) + own_errors * output_difference(narrow, truth))) {
      reason = "f and the reference are different functions: their outputs differ by " +
               percent(difference) +
               ". Make them agree first; a surrogate's reference must return the values of f.";
    } else if (!reads_only_copies(real_, narrow)) {
      reason = "the reference reads x through a closure or a model. Make it use its argument.";
    }
    if (!reason.empty()) report_.note_doubt(real_, real_.all(), reason);
    return reason.empty();
  }

  Report by_differences(Prober& truth) {
    truth.limit_claim_to(type_);
    truth.draw_claim();
    Examination examination(truth, options_, Tolerance(options_.rtol));
    examination.run();
    examination.report().report.method =
        std::string("Slopes were measured on the reference, in ") + name(real_type(truth)) + ".";
    return examination.conclude();
  }

  // The reference's worst entry, in units of `one`, but for the few in which a kink has flipped.
  double own_error(const ClaimedGradient& narrow, const ClaimedGradient& trusted, std::size_t leaf,
                   Allowance one) const {
    constexpr Index most_flips = 256;
    constexpr double longest_tail = 4;
    const Index flips = std::min(most_flips, static_cast<Index>(trusted.survey(leaf).nonzero) / 4);
    const auto error_at = [&](Index ordinal) {
      return std::abs(narrow.value(ordinal) - trusted.value(ordinal)) /
             one.at(trusted.value(ordinal));
    };
    const std::vector<Index> furthest =
        narrow.furthest_from(trusted, real_.workspace().leaves()[leaf].ordinals, flips + 1,
                             [&](std::size_t) { return one; });
    if (furthest.empty()) return 0;
    const double own =
        std::min(error_at(furthest.front()), longest_tail * error_at(furthest.back()));
    return is_finite(own) ? own : 0;
  }

  bool compare_real(Prober& narrow, Prober& truth) {
    const auto allowances = [&](std::size_t i) {
      const ClaimedGradient& trusted = truth.claim();
      if (options_.rtol || &narrow == &truth)
        return Tolerance(options_.rtol).entry(trusted, i, type_);
      const Precision type = precision_of(coarser(type_, real_.claim().dtype(i)));
      const double rounding = std::max(type.epsilon / 2, 1e-6);
      const Allowance one{rounding, rounding * (trusted.mean_magnitude(i) + type.tiny)};
      const double factor = own_errors * std::max(1., own_error(narrow.claim(), trusted, i, one));
      const double most = std::max(own_errors * one.absolute, earning_share / 2 * trusted.rms(i));
      return Allowance{std::min(factor, 2 * own_errors) * one.relative,
                       std::min(factor * one.absolute, trusted.rms(i) > 0 ? most : HUGE_VAL)};
    };
    for (Upstream upstream : {Upstream::plain, Upstream::biased}) {
      if (upstream == Upstream::biased) {
        if (!real_.varies_upstream()) break;
        real_.draw_claim(upstream);
        real_.workspace().settle();
        narrow.draw_claim_like(real_);
        if (&narrow != &truth) truth.draw_claim_like(real_);
      }
      if (!holds(real_, truth, allowances, upstream == Upstream::plain)) return false;
    }
    return true;
  }

  // A formula that is a little off may be within the rounding of the real type.
  void compare_wide(Prober& truth) {
    const auto wide =
        first_that_runs(real_, [&](DType dtype) { return model_.widened(dtype); }, real_.budget());
    if (!wide || real_.problem().claim == Claim::given ||
        output_difference(wide->prober, truth) > rounding_difference(DType::float32) ||
        !is_same_formula(wide->prober, truth))
      return;
    report_.report.method +=
        std::string(", and so was its formula in ") + name(real_type(wide->prober));
    wide->prober.draw_claim();
    truth.draw_claim_like(wide->prober);
    const Tolerance formula(options_.rtol, type_);
    holds(
        wide->prober, truth,
        [&](std::size_t i) {
          return formula.entry(truth.claim(), i, wide->prober.claim().dtype(i));
        },
        false);
  }

  // Otherwise the backward pass takes a path for the wide type that is never taken in earnest.
  bool is_same_formula(Prober& wide, Prober& truth) const {
    for (std::size_t i = 0; i < real_.workspace().leaves().size(); ++i) {
      const Allowance allowance = Tolerance({}).entry(truth.claim(), i, type_);
      const Discrepancy real = real_.claim().differ(truth.claim(), i, allowance);
      const double explained = std::sqrt(real.squares) + allowance.relative * std::sqrt(real.bb);
      if (!(std::sqrt(wide.claim().differ(truth.claim(), i, allowance).squares) <=
            own_errors * explained))
        return false;
    }
    return true;
  }

  bool holds(Prober& subject, Prober& truth, const Comparison::Allowances& allowances,
             bool sets_bounds) {
    Comparison comparison(subject, truth, allowances);
    if (sets_bounds) {
      for (const Bound& bound : comparison.bounds()) {
        report_.note_bound(bound);
        if (bound.earned) continue;
        const Leaf& leaf = real_.workspace().leaves()[bound.leaf];
        report_.note_doubt(
            real_, leaf.ordinals,
            "the gradients of " + leaf.variable->name +
                " differ by half their size at x, but not steadily beside it. Either x lies on "
                "ties, or they are mostly rounding noise. Try another x, or a wider type.");
      }
    }
    const auto fault = comparison.persisting(epsilon_of(type_));
    if (!fault) return true;
    Inquiry inquiry{subject, Tolerance(options_.rtol, type_), {}};
    report_.note_wrong(subject, fault->evidence);
    report_.report.reason = fault->reason;
    report_.report.cause = diagnose(inquiry, fault->evidence, fault->complete);
    return false;
  }

  Prober& real_;
  Model& model_;
  const Options& options_;
  const DType type_;
  ReportBuilder report_;
  const bool has_derivative_;
  Budget own_budget_;  // calls of a reference that is differentiated are not calls of f
};

}  // namespace

Report check_against_reference(Prober& real, Model& model, const Options& options) {
  return ReferenceCheck(real, model, options).run();
}

}  // namespace gradcheck
