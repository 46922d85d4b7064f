#include <gradcheck/checkgrad.hpp>

#include <cmath>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "kernels/random.hpp"

namespace gradcheck::detail {
namespace {

std::string line(const Spot& spot, const Shape& entry, const Report& report) {
  const std::vector<Finding>& measured = report.entries.empty() ? report.findings : report.entries;
  const Finding found =
      measured.empty() ? Finding{.claimed = NAN, .measured = NAN} : measured.front();
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::fixed << std::setprecision(18) << "Iteration " << spot.iteration
       << ", Checking gradient for " << spot.mark << '[' << entry[0] << "][" << entry[1]
       << "]:\tmock grad = " << found.measured << ", computed grad = " << found.claimed << '\n';
  return text.str();
}

}  // namespace

Shape Spot::entry(const Shape& shape) const {
  if (shape.size() != 2) {
    throw std::invalid_argument("weights has shape " + to_string(shape) + "; it must be a matrix");
  }
  if (indexes && indexes->empty()) return {};
  if (shape[0] <= 0 || shape[1] <= 0) {
    throw std::invalid_argument("weights has shape " + to_string(shape) + ", so no entry to check");
  }
  std::uint64_t key = derive_key(0, iteration);
  for (unsigned char letter : mark) key = derive_key(key, letter);
  const auto draw = [&](int axis, Index count) {
    return static_cast<Index>(derive_key(key, axis) % count);
  };
  Shape drawn{draw(0, shape[0]), draw(1, shape[1])};
  if (!indexes) return drawn;

  // Sorted, since the order of a hash set differs between libraries and runs.
  std::vector<Index> allowed = *indexes;
  std::ranges::sort(allowed);
  allowed.erase(std::unique(allowed.begin(), allowed.end()), allowed.end());
  const int axis = by_row ? 0 : 1;
  for (Index index : {allowed.front(), allowed.back()}) {
    if (index >= 0 && index < shape[axis]) continue;
    throw std::out_of_range("indexes holds " + std::to_string(index) + ", but weights has " +
                            std::to_string(shape[axis]) + (by_row ? " rows" : " columns") +
                            "; use indexes from 0 to " + std::to_string(shape[axis] - 1));
  }
  drawn[axis] = allowed[draw(axis, std::ssize(allowed))];
  return drawn;
}

Report Spot::report_on_nothing() {
  return {.resolution = HUGE_VAL,
          .reason = "indexes is empty, so nothing was checked.",
          .error_bound = HUGE_VAL};
}

Report Spot::check(const Array& weights, const Array& grad, Index examples,
                   Evaluation losses) const {
  refuse_bad_array(weights, "weights");
  const Calls calls{std::move(losses), [&](std::span<const Array>) { return Found{{grad}}; }};
  Report report = check(
      {.x = weights, .work = weights, .access = Access::in_place},
      [&](const Problem& problem, const Options& options) {
        if (examples == 0) throw std::invalid_argument("examples is empty; give at least one");
        return detail::check(problem, calls, options);
      },
      [](const std::string& text) { std::cout << text << std::flush; });
  report.evaluations *= examples;
  return report;
}

Report Spot::check(Variable weights,
                   const std::function<Report(const Problem&, const Options&)>& run,
                   const std::function<void(const std::string&)>& print) const {
  const Shape& shape = weights.x.shape;
  const Shape chosen = entry({shape.begin(), shape.end() - weights.complex});
  if (chosen.empty()) return report_on_nothing();
  weights.name = mark;
  weights.rows = {chosen[0]};
  weights.cols = {chosen[1]};
  const Report report =
      run({.variables = {std::move(weights)}, .reduce = Reduce::mean, .count_outside = false},
          {.policy = exhaustive()});
  print(line(*this, chosen, report));
  return report;
}

}  // namespace gradcheck::detail
