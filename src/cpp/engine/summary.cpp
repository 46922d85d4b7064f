// The report as a few lines of text.
#include <gradcheck/report.hpp>

#include <ostream>

#include "engine/text.hpp"

namespace gradcheck {
namespace {

constexpr std::size_t most_findings = 5;
constexpr std::size_t most_arrays = 200;

std::string headline(const Report& report) {
  switch (report.status) {
    case Status::pass:
      return "PASS: the gradient agrees with f. An entry off by " + number(report.resolution, 2) +
             " of the gradient's rms would have been caught.";
    case Status::fail:
      return "FAIL: the gradient is wrong." + (report.reason.empty() ? "" : " " + report.reason);
    default:
      return "INCONCLUSIVE: " + report.reason;
  }
}

std::string line(const Report& report, const Finding& finding) {
  return report.arrays[finding.array].name + subscript(finding.index) +
         (finding.imaginary ? ".imag" : "") + ": claimed " + number(finding.claimed) +
         ", measured " + number(finding.measured) + " +- " + number(finding.error, 2);
}

std::string line(const Coverage& coverage) {
  if (coverage.examined == coverage.total) return "all " + count(coverage.total, "entry");
  std::string text = count(coverage.examined) + " of " + count(coverage.total, "entry");
  if (coverage.nonzero_outside > 0) {
    text += " (" + count(coverage.nonzero_outside, "non-zero claim") + " outside them)";
  }
  return text;
}

std::string line(const ArrayReport& array) {
  return array.name + " " + to_string(array.shape) + ": " + name(array.status) + ", " +
         line(array.coverage) +
         (array.status == Status::pass ? ", resolution " + number(array.resolution, 2) : "");
}

}  // namespace

const char* name(Status status) {
  return status == Status::pass ? "pass" : status == Status::fail ? "fail" : "inconclusive";
}

std::string to_string(const Report& report) {
  std::string text = headline(report);
  const auto add = [&](const std::string& more) { text += "\n  " + more; };
  const auto add_some = [&](const auto& items, std::size_t most, auto to_line) {
    for (std::size_t k = 0; k < std::min(items.size(), most); ++k) add(to_line(items[k]));
    if (items.size() > most) add("... and " + count(std::ssize(items) - most) + " more");
  };

  add_some(report.findings, most_findings, [&](const Finding& one) { return line(report, one); });
  if (const auto& cause = report.cause) {
    add("Likely cause: " + cause->kind + " (" + cause->extent + "). " + cause->advice);
  }
  std::vector<ArrayReport> arrays = report.arrays;
  std::erase_if(arrays, [](const ArrayReport& array) { return array.coverage.total == 0; });
  if (arrays.size() > 1) {
    std::ranges::stable_partition(arrays,
                                  [](const auto& one) { return one.status != Status::pass; });
    std::ranges::stable_partition(arrays,
                                  [](const auto& one) { return one.status == Status::fail; });
    add_some(arrays, most_arrays, [](const ArrayReport& array) { return line(array); });
  }
  for (const std::string& note : report.notes) add("Note: " + note);
  const bool partial = report.coverage.examined < report.coverage.total;
  add("Examined " + line(report.coverage) + " in " + count(report.evaluations, "evaluation") +
      (partial ? "; the verdict speaks of these alone." : "."));
  return text;
}

std::ostream& operator<<(std::ostream& stream, Status status) { return stream << name(status); }

std::ostream& operator<<(std::ostream& stream, const Report& report) {
  return stream << to_string(report);
}

}  // namespace gradcheck
