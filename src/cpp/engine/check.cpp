// The check from end to end: in which type, and against what, the claim is examined.
#include <gradcheck/problem.hpp>

#include <stdexcept>

#include "engine/calling/rows_read.hpp"
#include "engine/deciding/counterpart.hpp"
#include "engine/deciding/examination.hpp"
#include "engine/deciding/reference.hpp"
#include "engine/deciding/widening.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

void validate(const Problem& problem, const Options& options) {
  const auto require = [](bool holds, const std::string& message) {
    if (!holds) throw std::invalid_argument(message);
  };
  const double rtol = options.rtol.value_or(0.5);
  require(rtol > 0 && rtol < 1, "rtol is " + number(rtol) + "; it must lie between 0 and 1");
  require(options.max_evals.value_or(1) > 0, "max_evals must be at least 1");
  require(options.max_memory.value_or(1) > 0, "max_memory must be a positive number of bytes");
  const double resolution = options.resolution.value_or(1);
  require(resolution > 0, "resolution is " + number(resolution) + "; it must be positive");
  require(problem.reference == Reference::none || problem.claim != Claim::jvp,
          "reference is compared with a gradient, which jvp does not give; use grad, vjp or jac");
  if (const auto* policy = std::get_if<OneByOne>(&options.policy)) {
    require(policy->choice == OneByOne::Choice::all || policy->count > 0,
            "the policy's count is " + std::to_string(policy->count) + "; it must be at least 1");
    const double step = policy->step.value_or(1);
    require(step > 0 && is_finite(step),
            "the policy's step is " + number(step) + "; it must be positive");
    require(policy->atol >= 0,
            "the policy's atol is " + number(policy->atol) + "; it must not be negative");
    require(policy->choice != OneByOne::Choice::largest || problem.claim != Claim::jvp,
            "Largest reads the claim's entries, which jvp does not give; use Sample");
  }
}

Report examine(Prober& real, Model& model, const Options& options) {
  real.draw_claim();
  if (real.problem().reference != Reference::none)
    return check_against_reference(real, model, options);

  const Tolerance tolerance(options.rtol);
  if (!wider_types(real).empty()) {
    // A pass that is already sharp needs no widening.
    if (Examination narrow(real, options, tolerance);
        !real.claim().is_of_step() && narrow.passes_at_once())
      return narrow.conclude_in_real_type();
    if (real.secure_claim(); real.claim().has_changed()) real.draw_claim();
    if (std::optional<Report> report = check_widened(real, model, options)) return *report;
    real.workspace().hold(real.workspace().parts().front());
    real.draw_claim();
  }
  Examination narrow(real, options, tolerance);
  narrow.run();
  return narrow.conclude_in_real_type();
}

Report run(const Problem& problem, Model& model, const Options& options, Budget& budget) {
  Prober real(problem, model, options, budget);
  Report report;
  try {
    report = examine(real, model, options);
  } catch (const OutOfEvaluations&) {
    ReportBuilder nothing(real);
    nothing.note_out_of_evaluations(real);
    report = std::move(nothing).conclude(real, {});
  }
  if (real.f_changed_x()) {
    report.notes.emplace_back(
        "f overwrites its input. Anything that reads x after it gets other values.");
  }
  if (real.claim_changed_x()) {
    report.notes.emplace_back(
        "The backward pass changed x. Anything that reads x after it gets other values.");
  }
  report.evaluations = budget.spent;
  return report;
}

}  // namespace

Report check(const Problem& problem, Model& model, const Options& options) {
  validate(problem, options);
  Budget budget{options.max_evals};
  try {
    return on_rows_read(problem, model, options, budget, [&](const Problem& rows, Model& reading) {
      return run(rows, reading, options, budget);
    });
  } catch (const OutOfEvaluations&) {  // before it could start again
    return {.resolution = HUGE_VAL,
            .reason = "max_evals ran out before there was a verdict. Raise it.",
            .evaluations = budget.spent,
            .error_bound = HUGE_VAL};
  } catch (const Abort& abort) {
    std::rethrow_exception(abort.cause);
  }
}

}  // namespace gradcheck
