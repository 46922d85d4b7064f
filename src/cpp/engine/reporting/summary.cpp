// The report in words.
#include <gradcheck/report.hpp>

#include <cmath>
#include <ostream>

#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

constexpr std::size_t most_findings = 5;
constexpr std::size_t most_arrays = 8;

std::string passing_headline(const Report& report) {
  const auto is_constant = [](const ArrayReport& array) {
    return array.constant || array.coverage.examined == 0;
  };
  if (!report.arrays.empty() && std::ranges::all_of(report.arrays, is_constant)) {
    return "f does not move at all, even for large steps, and the claim says so.";
  }
  const std::string resolution = number(report.resolution, 2);
  return (report.error_bound < 1
              ? "the gradient agrees with f to within " + percent(report.error_bound) + " in norm."
              : "the gradient has the right size and sign, but its error in norm could be as large "
                "as itself.") +
         (report.resolution < 1
              ? " An entry off by " + resolution + " of its rms would have been caught."
              : " A lone wrong entry could have been missed (resolution " + resolution + ").");
}

std::string headline(const Report& report) {
  if (report.status == Status::pass) return passing_headline(report);
  if (report.status == Status::inconclusive) return report.reason;
  const bool imprecise = report.cause && report.cause->kind == "imprecise";
  return (imprecise ? "the formula is right in a wider type, but the real gradient is not."
                    : "the gradient is wrong.") +
         (report.reason.empty() ? "" : " " + report.reason);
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
  const std::string text = array.name + " " + to_string(array.shape) + ": " + name(array.status) +
                           ", " + line(array.coverage);
  if (array.status != Status::pass) return text;
  if (array.constant) return text + ", f does not move with it";
  return text + ", within " + percent(array.error_bound) + ", resolution " +
         number(array.resolution, 2);
}

std::string rows_read(const std::vector<ArrayReport>& arrays) {
  Index read = 0, rows = 0, tables = 0;
  const ArrayReport* last = nullptr;
  for (const ArrayReport& array : arrays) {
    if (array.rows_read == 0) continue;
    read += array.rows_read, rows += array.shape.front(), ++tables, last = &array;
  }
  if (!last) return "";
  return "f read at most " + count(read) + " of the " + count(rows, "row") + " of " +
         (tables == 1 ? last->name : count(tables, "table")) +
         ", and the claim is zero in the others.";
}

// Failures first, then the undecided, then the weakest passes.
std::vector<std::string> array_lines(std::vector<ArrayReport> arrays) {
  std::erase_if(arrays, [](const ArrayReport& array) { return array.coverage.total == 0; });
  if (arrays.size() < 2) return {};
  std::ranges::stable_sort(arrays, {}, [](const ArrayReport& array) {
    return std::tuple{array.status != Status::fail, array.status == Status::pass,
                      -array.error_bound};
  });
  const std::span<const ArrayReport> all(arrays);
  const auto rest = all.subspan(std::min(all.size(), most_arrays));
  std::vector<std::string> lines;
  for (const ArrayReport& array : all.first(all.size() - rest.size())) lines.push_back(line(array));
  if (rest.empty()) return lines;
  std::string counts;
  for (Status status : {Status::fail, Status::inconclusive, Status::pass}) {
    if (const Index number = std::ranges::count(rest, status, &ArrayReport::status)) {
      counts += (counts.empty() ? "" : ", ") + count(number) + " " + name(status);
    }
  }
  lines.push_back("... and " + count(std::ssize(rest), "more array") + ": " + counts);
  return lines;
}

}  // namespace

const char* name(Status status) {
  return status == Status::pass ? "pass" : status == Status::fail ? "fail" : "inconclusive";
}

std::string place_of(const Report& report, const Finding& finding) {
  return report.arrays[finding.array].name + subscript(finding.index) +
         (finding.imaginary ? ".imag" : "");
}

Summary summarize(const Report& report) {
  Summary summary{name(report.status), headline(report), "", array_lines(report.arrays), {}};
  for (char& letter : summary.verdict) letter += 'A' - 'a';
  if (const auto& cause = report.cause) {
    summary.cause = "Likely cause: " + cause->kind + " (" + cause->extent + "). " + cause->advice;
  }
  if (!report.method.empty()) summary.remarks.push_back(report.method);
  if (const std::string read = rows_read(report.arrays); !read.empty())
    summary.remarks.push_back(read);
  for (const std::string& note : report.notes) summary.remarks.push_back("Note: " + note);
  const bool partial = report.coverage.examined < report.coverage.total;
  summary.remarks.push_back("Examined " + line(report.coverage) + " in " +
                            count(report.evaluations, "evaluation") +
                            (partial ? "; the verdict speaks of these alone." : "."));
  return summary;
}

std::string to_string(const Report& report) {
  const Summary summary = summarize(report);
  std::string text = summary.verdict + ": " + summary.headline;
  const auto add = [&](const std::string& line) { text += "\n  " + line; };
  const std::size_t shown = std::min(report.findings.size(), most_findings);
  for (const Finding& finding : std::span(report.findings).first(shown)) {
    add(place_of(report, finding) + ": claimed " + number(finding.claimed) + ", measured " +
        number(finding.measured) + " +- " + number(finding.error, 2));
  }
  if (const auto more = static_cast<Index>(report.findings.size() - shown)) {
    add("... and " + count(more) + " more");
  }
  if (!summary.cause.empty()) add(summary.cause);
  std::ranges::for_each(summary.arrays, add);
  std::ranges::for_each(summary.remarks, add);
  return text;
}

std::ostream& operator<<(std::ostream& stream, Status status) { return stream << name(status); }

std::ostream& operator<<(std::ostream& stream, const Report& report) {
  return stream << to_string(report);
}

}  // namespace gradcheck
