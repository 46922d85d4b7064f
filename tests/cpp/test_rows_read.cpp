#include <gradcheck/gradcheck.hpp>

#include <doctest/doctest.h>

#include <cmath>

#include "engine/memory/page_set.hpp"
#include "support/pages.hpp"

namespace gradcheck {
namespace {

Region opened_by(const std::vector<Index>& faults) {
  PageSet pages(10'000);
  for (Index page : faults) {
    if (!pages.missing({page, page + 1}).empty()) pages.add(pages.neighbourhood(page));
  }
  return pages.runs();
}

TEST_CASE("what faults open does not depend on their order") {
  std::vector<Index> faults;
  for (Index k = 0; k < 300; ++k) faults.push_back(k * k * k % 9973 / (1 + k % 5));
  const Region opened = opened_by(faults);
  CHECK(opened.size() < 5'000);
  std::ranges::sort(faults);
  CHECK(opened_by(faults) == opened);
  std::ranges::reverse(faults);
  CHECK(opened_by(faults) == opened);
}

TEST_CASE("a pass over an array takes few faults") {
  PageSet pages(1'000'000);
  Index faults = 0;
  for (Index page = 0; !pages.is_whole(); ++faults) {
    page = pages.missing({page, 1'000'000}).front();
    pages.add(pages.neighbourhood(page));
  }
  CHECK(faults < 2'000);  // of a million pages
}

TEST_CASE("all of a large table is checked for the cost of the rows that f reads") {
  constexpr Index rows = 40'000, cols = 16;
  std::vector<double> table(rows * cols, 0.5), gradient(rows * cols);
  const MatrixView<double> x(table.data(), rows, cols), claim(gradient.data(), rows, cols);
  const auto loss = [](const MatrixView<double>& w) { return std::sin(w(7, 1) * w(31'000, 2)); };
  claim(7, 1) = 0.5 * std::cos(0.25);

  for (const Report& report :
       {check(loss, x, claim), check_in_place([&] { return loss(x); }, x, claim)}) {
    REQUIRE(report.status == Status::fail);
    CHECK(report.findings.front().index == Shape{31'000, 2});
    CHECK((report.arrays.front().rows_read > 0) == pages::can_close);
  }
  claim(31'000, 2) = claim(7, 1);
  const Report report = check(loss, x, claim);
  CHECK(report.status == Status::pass);
  CHECK(report.coverage.examined == rows * cols);
  CHECK(std::ranges::count(table, 0.5) == rows * cols);
}

}  // namespace
}  // namespace gradcheck
