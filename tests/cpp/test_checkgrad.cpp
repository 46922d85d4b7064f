#include <gradcheck/checkgrad.hpp>

#include <doctest/doctest.h>

#include <cmath>
#include <cstdio>
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <unordered_set>

namespace gradcheck {
namespace {

// Like LibN3L's tensors, and with rows that are not evenly spaced.
template <class T>
struct Tensor {
  std::vector<std::vector<T>> rows;

  std::vector<T>& operator[](unsigned row) { return rows[row]; }
  const std::vector<T>& operator[](unsigned row) const { return rows[row]; }
  unsigned size(int axis) const { return axis == 0 ? rows.size() : rows[0].size(); }
};

template <class T>
struct Classifier {
  Classifier() {
    for (int i = 0; i < 5; ++i) {
      const T row = static_cast<T>(i);
      W.rows.push_back({row / 4 + T(0.1), T(0.3), -row - 1});
      // The mean of the examples 1, 2 and 6 is 3.
      gradW.rows.push_back({6 * W[i][0], 6 * W[i][1], 6 * W[i][2]});
    }
  }

  T computeScore(int example) {
    if (calls++ == throws_at) throw 42;
    T sum = 0;
    for (const auto& row : W.rows) {
      for (T weight : row) sum += static_cast<T>(example) * weight * weight;
    }
    return sum;
  }

  Tensor<T> W, gradW;
  Index calls = 0, throws_at = -1;
};

const std::vector examples{1, 2, 6};

struct Printed {
  std::ostringstream text;
  std::streambuf* before = std::cout.rdbuf(text.rdbuf());
  ~Printed() { std::cout.rdbuf(before); }
};

template <class Call>
std::pair<Report, std::string> quietly(Call call) {
  Printed printed;
  Report report = call();
  return {std::move(report), printed.text.str()};
}

TEST_CASE_TEMPLATE("checkgrad keeps the old call and the old line", T, float, double) {
  Classifier<T> model;
  const auto call = [&] {
    return checkgrad(&model, examples, model.W, std::as_const(model.gradW), "W%s", 7);
  };
  const auto [report, line] = quietly(call);
  REQUIRE(report);
  CHECK(report.evaluations == model.calls);
  const Finding entry = report.entries.at(0);
  char expected[200];
  std::snprintf(
      expected, sizeof expected,
      "Iteration %d, Checking gradient for %s[%d][%d]:\tmock grad = %.18f, computed grad = %.18f\n",
      7, "W%s", int(entry.index[0]), int(entry.index[1]), entry.measured, entry.claimed);
  CHECK(line == expected);

  model.gradW[entry.index[0]][entry.index[1]] *= 2;
  CHECK(quietly(call).first.findings.at(0).index == entry.index);
  CHECK(model.W.rows == Classifier<T>().W.rows);
}

TEST_CASE("checkgrad keeps to its rows or columns, and reaches all of them") {
  const auto model = std::make_unique<Classifier<double>>();
  const std::unordered_set indexes{0, 2};
  for (bool by_row : {true, false}) {
    std::set<Index> seen;
    for (int iteration = 0; iteration < 20; ++iteration) {
      const auto call = [&] {
        return checkgrad(model, examples, model->W, model->gradW, "W", iteration, indexes, by_row);
      };
      seen.insert(quietly(call).first.entries.at(0).index[by_row ? 0 : 1]);
    }
    CHECK(seen == std::set<Index>{0, 2});
  }
}

TEST_CASE("checkgrad does nothing with an empty set") {
  Classifier<double> model;
  const auto [report, line] = quietly(
      [&] { return checkgrad(&model, examples, model.W, model.gradW, "W", 0, std::set<int>()); });
  CHECK(report == Status::inconclusive);
  CHECK(line.empty());
  CHECK(model.calls == 0);
}

TEST_CASE("checkgrad touches one entry of a matrix of any size") {
  struct Endless {
    struct Row {
      double& operator[](Index col) { return (*entries)[{row, col}]; }
      std::map<std::pair<Index, Index>, double>* entries;
      Index row;
    };
    Row operator[](Index row) { return {&entries, row}; }
    Index size(int) const { return 3'000'000'000; }
    double computeScore(int) const { return std::cos(entries.begin()->second); }
    std::map<std::pair<Index, Index>, double> entries;
  } weights, zeros;
  CHECK(quietly([&] { return checkgrad(&weights, examples, weights, zeros, "W", 1); }).first !=
        Status::fail);
  CHECK(weights.entries.size() == 1);
}

TEST_CASE("checkgrad takes views") {
  struct {
    double computeScore(int) const { return w[0] + 2 * w[1] + 3 * w[2] + 4 * w[3]; }
    double w[4] = {1, 2, 3, 4};
  } model;
  const double grad[] = {1, 3, 2, 4};
  for (int iteration = 0; iteration < 8; ++iteration) {
    const auto call = [&] {
      return checkgrad(&model, examples, MatrixView(model.w, 2, 2).transposed(),
                       MatrixView(grad, 2, 2), "W", iteration);
    };
    CHECK(quietly(call).first);
  }
}

TEST_CASE("checkgrad puts the weight back, and refuses misuse") {
  Classifier<double> model;
  model.throws_at = 4;
  CHECK_THROWS_AS(checkgrad(&model, examples, model.W, model.gradW, "W", 0), int);
  CHECK_THROWS_AS(checkgrad(&model, examples, model.W, model.gradW, "W", 0, {1, 5}),
                  std::out_of_range);
  CHECK_THROWS_AS(checkgrad(&model, examples, model.W, model.gradW, "W", 0, {-1}),
                  std::out_of_range);
  CHECK_THROWS_AS(checkgrad(&model, std::vector<int>(), model.W, model.gradW, "W", 0),
                  std::invalid_argument);
  model.gradW.rows.pop_back();
  CHECK_THROWS_AS(checkgrad(&model, examples, model.W, model.gradW, "W", 0), std::invalid_argument);
  CHECK(model.W.rows == Classifier<double>().W.rows);
}

}  // namespace
}  // namespace gradcheck
