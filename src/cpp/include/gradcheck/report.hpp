#pragma once

#include <gradcheck/array.hpp>

#include <iosfwd>
#include <optional>

namespace gradcheck {

// fail: a measured derivative differs from the claim by more than its error bar and the claim's
//   own rounding. At a kink, any valid subgradient is right.
// pass: every array agrees to within the error bound, and none would have passed zeroed, negated,
//   halved or doubled, unless that is right too.
// inconclusive: anything else; the report gives the reason.
enum class Status { pass, fail, inconclusive };

// One entry, measured alone. For an array-valued function the numbers are derivatives of a random
// weighted sum of its outputs.
struct Finding {
  Index array = 0;  // position among the checked arrays
  Shape index;
  bool imaginary = false;  // which part of a complex entry
  double claimed = 0;
  double measured = 0;
  double error = 0;
};

struct Coverage {
  Index examined = 0;
  Index total = 0;
  Index nonzero_outside = 0;  // non-zero claims that were not examined
};

struct Cause {
  std::string kind;
  std::string extent;
  std::string advice;
};

struct ArrayReport {
  std::string name;
  Shape shape;
  Status status = Status::inconclusive;
  double resolution = 0;
  Coverage coverage;
  double error_bound = 0;
  bool constant = false;  // f does not move with it, and its claim predicts no move

  // At most this many of its rows are read by f or have a claim; zero if that is not known.
  Index rows_read = 0;
};

// How far the claim was from the measurement at one step, in units of the claim's root mean square.
struct StepResidual {
  double step = 0;  // relative to the size of the entries
  double residual = 0;
  double error = 0;
};

struct Report {
  Status status = Status::inconclusive;
  std::vector<Finding> findings;  // wrong entries, worst first
  std::vector<Finding> entries;   // all that a one-by-one policy measured

  // One entry wrong by this much would have been caught. The unit is the root mean square of its
  // array's non-zero claims (1 if there are none). Infinite unless the check passed.
  double resolution = 0;

  Coverage coverage;
  std::optional<Cause> cause;
  std::string reason;  // why it is inconclusive, or why it failed though no entry is named
  std::vector<std::string> notes;
  std::vector<ArrayReport> arrays;
  std::vector<StepResidual> residuals;  // along the direction that decided the verdict
  Index evaluations = 0;

  // The claim's relative error in norm is below this, 95 times in 100. Of several arrays, the worst
  // counts. Infinite unless the check passed.
  double error_bound = 0;

  std::string method;  // what was measured in which type, unless all was float64

  explicit operator bool() const { return status == Status::pass; }

  // So that EXPECT_EQ(report, Status::pass) prints the whole report when it fails.
  bool operator==(Status other) const { return status == other; }
};

// The sentences of a report, for any layout to arrange.
struct Summary {
  std::string verdict;  // "PASS"
  std::string headline;
  std::string cause;                 // empty if there is none
  std::vector<std::string> arrays;   // those that matter most, and a count of the others
  std::vector<std::string> remarks;  // the method, the notes and the cost
};

Summary summarize(const Report& report);
std::string place_of(const Report& report, const Finding& finding);  // "x['w'][3, 17]"

const char* name(Status status);
std::string to_string(const Report& report);
std::ostream& operator<<(std::ostream& stream, Status status);
std::ostream& operator<<(std::ostream& stream, const Report& report);

}  // namespace gradcheck
