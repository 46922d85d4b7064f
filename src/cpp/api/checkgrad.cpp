#include <gradcheck/checkgrad.hpp>

#include <cmath>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "kernels/random.hpp"

namespace gradcheck::detail {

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

std::string Spot::line(const Shape& entry, double measured, double claimed) const {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::fixed << std::setprecision(18) << "Iteration " << iteration
       << ", Checking gradient for " << mark << '[' << entry[0] << "][" << entry[1]
       << "]:\tmock grad = " << measured << ", computed grad = " << claimed << '\n';
  return text.str();
}

Report Spot::report_on_nothing() {
  return {.resolution = HUGE_VAL, .reason = "indexes is empty, so nothing was checked."};
}

Report Spot::check(const Array& weights, const Array& grad, Index examples,
                   Evaluation losses) const {
  refuse_bad_array(weights, "weights");
  const Shape chosen = entry(weights.shape);
  if (chosen.empty()) return report_on_nothing();
  if (examples == 0) throw std::invalid_argument("examples is empty; give at least one");
  const Problem problem{.variables = {{.name = mark,
                                       .x = weights,
                                       .work = weights,
                                       .access = Access::in_place,
                                       .rows = std::vector{chosen[0]},
                                       .cols = std::vector{chosen[1]}}},
                        .reduce = Reduce::mean,
                        .count_outside = false};
  const Calls calls{std::move(losses), [&](std::span<const Array>) { return Found{{grad}}; }};
  Report report = detail::check(problem, calls, {.policy = exhaustive()});
  report.evaluations *= examples;

  const std::vector<Finding>& measured = report.entries.empty() ? report.findings : report.entries;
  const Finding found =
      measured.empty() ? Finding{.claimed = NAN, .measured = NAN} : measured.front();
  std::cout << line(chosen, found.measured, found.claimed) << std::flush;
  return report;
}

}  // namespace gradcheck::detail
