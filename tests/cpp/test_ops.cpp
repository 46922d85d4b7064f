#include <gradcheck/ops.hpp>
#include <gradcheck/runtime.hpp>

#include <doctest/doctest.h>

#include <cmath>
#include <limits>

#include "helpers.hpp"

using namespace gradcheck;
using doctest::Approx;
using doctest::Contains;
using Doubles = std::vector<double>;

TEST_CASE("each kernel computes its formula") {
  const auto of = [](auto kernel, auto... inputs) {
    Doubles out(1);
    kernel(view(out), inputs...);
    return out[0];
  };
  CHECK(of(ops::tanh, 0.5) == Approx(std::tanh(0.5)));
  CHECK(of(ops::dtanh, 0.5) == 0.75);
  CHECK(of(ops::sigmoid, std::log(3)) == Approx(0.75));
  CHECK(of(ops::dsigmoid, 0.5) == 0.25);
  CHECK(of(ops::relu, 3.0) == 3);
  CHECK(of(ops::drelu, 3.0) == 1);
  CHECK(of(ops::exp, 2.0) == Approx(std::exp(2)));
  CHECK(of(ops::log, 2.0) == Approx(std::log(2)));
  CHECK(of(ops::square, 3.0) == 9);
  CHECK(of(ops::sqrt, 9.0) == 3);
  CHECK(of(ops::clip, -9.0, 2.0) == -2);
  CHECK(of(ops::inv_sqrt, 1.0, 4.0) == 1 / (2 + 1e-4));
  CHECK(of(ops::dropout, 0.5, 0.75) == 2);
  CHECK(of(ops::xe_ll, 0.25, 0.0) == Approx(std::log(0.75)));
  CHECK(of(ops::xe_dx, 0.5, 1.0) == 0.5 / (0.25 + 1e-6));
}

// The Python tests go further; this one also runs where there is only a cross compiler.
TEST_CASE_TEMPLATE("exp, log, tanh and sigmoid are within 2.5 ULP", T, float, double) {
  using Limits = std::numeric_limits<T>;
  using Wide = long double;
  std::vector<T> x(3001), y(x.size());
  const auto worst = [&](auto kernel, Wide (*exact)(Wide)) {
    kernel(view(y), view(x));
    Wide ulps = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const Wide truth = exact(x[i]);
      const int exponent = std::ilogb(std::max<Wide>(std::abs(truth), Limits::min()));
      const Wide error = std::ldexp(std::abs(y[i] - truth), Limits::digits - 1 - exponent);
      if (std::isnan(error) || error > ulps) ulps = error;
    }
    return ulps;
  };
  for (const std::string& name : instruction_sets()) {
    set_instruction_set(name);
    for (const T low : {T(-3), std::log(Limits::denorm_min())}) {
      ops::random(view(x), low, std::min(-low, std::log(Limits::max())));
      CHECK(worst(ops::exp, [](Wide a) { return std::exp(a); }) <= 2.5);
      CHECK(worst(ops::tanh, [](Wide a) { return std::tanh(a); }) <= 2.5);
      CHECK(worst(ops::sigmoid, [](Wide a) { return 1 / (1 + std::exp(-a)); }) <= 2.5);
      ops::exp(view(x), view(x));
      CHECK(worst(ops::log, [](Wide a) { return std::log(a); }) <= 2.5);
    }
  }
}

TEST_CASE("inputs broadcast, and may overlap the output") {
  Doubles w{1, 2, 3, 40, 50, -60};
  ops::clip(view(w, {2, 3}), view(w, {2, 3}));
  CHECK(w == Doubles{1, 2, 3, 10, 10, -10});
  ops::square(view(w, {2, 3}), view(w, {3}));
  CHECK(w == Doubles{1, 4, 9, 1, 4, 9});
}

TEST_CASE("norm2one takes one row, several or all") {
  Doubles w{3, 4, 6, 8, 0, 2};
  const Array matrix = view(w, {3, 2});
  ops::norm2one(matrix, 0);
  CHECK(ops::squarenorm(matrix) == Approx(105));
  ops::norm2one(matrix, std::vector<Index>{2, 2});
  CHECK(ops::squarenorm(matrix) == Approx(102));
  ops::norm2one(matrix);
  CHECK(ops::squarenorm(matrix) == Approx(3));
}

TEST_CASE("assign copies and fills") {
  Doubles a(2), b{1, 2};
  ops::assign(view(a), view(b));
  CHECK(a == b);
  ops::assign(std::vector{view(a, {1}), view(b)}, 7);
  CHECK(a == Doubles{7, 2});
  CHECK(b == Doubles{7, 7});
}

TEST_CASE("bad arguments throw before anything is written") {
  Doubles w{1, 2};
  std::vector<float> floats(2);
  std::vector<int> ids{0, 1};
  CHECK_THROWS_WITH_AS(ops::exp(view(w), view(floats)), Contains("a has dtype float32"),
                       std::invalid_argument);
  CHECK_THROWS_WITH_AS(ops::assign(std::vector{view(w), view(ids)}, 0),
                       Contains("w[1] has dtype int32"), std::invalid_argument);
  CHECK_THROWS_WITH_AS(ops::select_elements(view(w), view(w, {2, 1}), view(ids)),
                       Contains("ids[1] is 1"), std::out_of_range);
  CHECK_THROWS_WITH_AS(ops::select_elements(view(w), view(w, {2, 1}), view(w)),
                       Contains("ids has dtype float64"), std::invalid_argument);

  FakeDevice device;
  const OwnedArray far = copy_to(&device, view(w));
  CHECK_THROWS_WITH(ops::exp(view(w), far.array), Contains("different devices"));
  CHECK_THROWS_WITH(ops::squarenorm(far.array), Contains("exec_via_cpu"));
  CHECK(w == Doubles{1, 2});
}
