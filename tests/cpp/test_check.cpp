#include <gradcheck/gradcheck.hpp>

#include <doctest/doctest.h>

#include <atomic>
#include <cmath>
#include <list>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>
#include <unordered_set>

namespace gradcheck {
namespace {

using Doubles = std::span<const double>;
using doctest::Contains;

template <class T = double>
std::vector<T> point(Index size, std::uint64_t seed = 1) {
  std::vector<T> x(size);
  ops::random(Array::packed(x.data(), dtype_of<T>(), {size}), 0.2, 2, seed);
  return x;
}

const auto waves = [](const auto& x) {
  std::remove_cvref_t<decltype(x[0])> sum = 0;
  for (auto value : x) sum += std::sin(value);
  return sum;
};

const auto cosines = [](const auto& x) {
  std::vector result(x.begin(), x.end());
  for (auto& value : result) value = std::cos(value);
  return result;
};

double plain_waves(Doubles x) { return waves(x); }
double c_waves(const double* x, Index n) { return waves(Doubles(x, n)); }

// The sum of (row + 1) * m(row, col)^2, which tells rows from columns.
double weighted(MatrixView<const double> m) {
  double sum = 0;
  for (Index i = 0; i < m.rows(); ++i) {
    for (Index j = 0; j < m.cols(); ++j) sum += static_cast<double>(i + 1) * m(i, j) * m(i, j);
  }
  return sum;
}

std::vector<double> weighted_gradient(MatrixView<const double> m) {
  std::vector<double> grad;
  for (Index i = 0; i < m.rows(); ++i) {
    for (Index j = 0; j < m.cols(); ++j) grad.push_back(2 * static_cast<double>(i + 1) * m(i, j));
  }
  return grad;
}

TEST_CASE_TEMPLATE("a right gradient passes, and a wrong entry is named", T, float, double) {
  const auto x = point<T>(100);
  auto grad = cosines(x);
  CHECK(check(waves, x, grad));
  grad[37] += 1;
  const Report report = check(waves, x, grad);
  REQUIRE(report == Status::fail);
  CHECK(report.findings.at(0).index == Shape{37});
  CHECK(report.cause->kind == "isolated");
  CHECK(x == point<T>(100));

  std::ostringstream text;
  text << report;
  CHECK(text.str().find("x[37]: claimed") != std::string::npos);
  CHECK_THROWS_WITH_AS(assert_gradient(waves, x, grad), text.str().c_str(), GradientError);
}

TEST_CASE("f is any callable") {
  const auto x = point(10);
  const auto grad = cosines(x);
  CHECK(check(plain_waves, x, grad));
  CHECK(check(&plain_waves, x, cosines));
  CHECK(check(c_waves, x, grad));
  CHECK(check(std::function(plain_waves), x, grad));
  CHECK(check([](const std::vector<double>& v) { return waves(v); }, x, grad));
  CHECK(check([](std::span<double> v) { return waves(v); }, x, grad));
  CHECK(
      check([held = std::make_unique<double>(1)](Doubles v) { return *held * waves(v); }, x, grad));

  struct Counter {
    double operator()(Doubles v) { return ++calls, waves(v); }
    Index calls = 0;
  } counter;
  const Report report = check(counter, x, grad);
  CHECK(report.evaluations == counter.calls);
}

TEST_CASE("x is a number, any contiguous range or an Array") {
  const double built_in[] = {0.5, 1, 2};
  const std::array fixed{0.5, 1., 2.};
  auto grad = cosines(fixed);
  CHECK(check([](double x) { return x * x; }, 3.0, 6.0));
  CHECK(check([](float x) { return x * x; }, 3.f, 5) == Status::fail);
  CHECK(check(plain_waves, built_in, grad));
  CHECK(check(plain_waves, std::span(fixed), std::span(grad)));
  CHECK(check([](const std::array<double, 3>& x) { return waves(x); }, fixed, grad));

  auto x = point(24);
  const auto f = [](const Array& cube) { return ops::squarenorm(cube) / 2; };
  CHECK(check(f, Array::packed(x.data(), DType::float64, {2, 3, 4}), x));
}

TEST_CASE("strided matrices are reported by their own rows and columns") {
  const auto memory = point(60);
  const MatrixView<const double> whole(memory.data(), 6, 10), gapped(&memory[1], 4, 3, 14, 2),
      reversed(&memory[59], 6, 10, -10, -1);
  for (const auto& m : {whole, whole.transposed(), gapped, reversed}) {
    auto values = weighted_gradient(m);
    const MatrixView grad(values.data(), m.rows(), m.cols());
    CHECK(check(weighted, m, grad));
    grad(3, 1) = 0;
    CHECK(check(weighted, m, grad).findings.at(0).index == Shape{3, 1});
  }
}

TEST_CASE("a span shows a matrix in its storage order") {
  const auto memory = point(6);
  const std::array grad{0., 1., 0., 0., 0., 0.};
  const auto by_column = [](const double* data) { return MatrixView(data, 2, 3).transposed(); };
  CHECK(check([](Doubles x) { return x[1]; }, by_column(memory.data()), by_column(grad.data())));
}

TEST_CASE("only the chosen rows and columns move") {
  const auto memory = point(60);
  const MatrixView m(memory.data(), 6, 10);
  auto grad = weighted_gradient(m);
  grad[42] = 0;
  const Report report = check(weighted, parameter(m).rows(std::unordered_set{1u, 5u}), grad);
  CHECK(report);
  CHECK(report.coverage.examined == 20);
  CHECK(check(weighted, parameter(m).cols(std::list{0, -1}), grad));
  const Report wrong = check(weighted, parameter(m, "table").rows({4}).cols({2, 3}), grad);
  CHECK(to_string(wrong).find("table[4, 2]") != std::string::npos);
}

TEST_CASE("several arrays") {
  const auto a = point(5);
  const auto b = point<float>(7);
  const double c = 3;
  const auto f = [](Doubles x, std::span<const float> y, double z) {
    return waves(x) + waves(y) + z * z;
  };
  CHECK(check(f, std::tie(a, b, c), std::tuple(cosines(a), cosines(b), 6)));
  const Report report =
      check(f, std::tuple(parameter(a, "a"), parameter(b, "b"), c), std::tuple(cosines(a), b, 6));
  CHECK(report.arrays.at(0).status == Status::pass);
  CHECK(report.arrays.at(report.findings.at(0).array).name == "b");

  const std::vector layers{point(3), point(4)};
  const auto sum = [](const std::vector<std::vector<double>>& x) {
    return waves(x[0]) + waves(x[1]);
  };
  CHECK(check(sum, layers, std::vector{cosines(layers[0]), cosines(layers[1])}));
}

TEST_CASE_TEMPLATE("array outputs", T, float, double) {
  const auto x = point<T>(50);
  using Values = std::span<const T>;
  const auto times_slope = [](Values at, Values weights) {
    std::vector<T> result;
    for (std::size_t i = 0; i < at.size(); ++i) result.push_back(-std::sin(at[i]) * weights[i]);
    return result;
  };
  const std::vector<T> ones(x.size(), 1);
  const auto forgetful = [&](Values at, Values) { return times_slope(at, ones); };
  CHECK(check(cosines, x, vjp(times_slope)));
  CHECK(check(cosines, x, vjp(forgetful)).cause.value().kind == "upstream-ignored");
  CHECK(check(cosines, x, jvp(times_slope)));
  CHECK(check(cosines, x, jvp([](Values, Values v) { return v; })) == Status::fail);
  CHECK(check(cosines, x, of_sum(times_slope(x, ones))));
  CHECK(check(cosines, x, of_mean(times_slope(x, ones))).cause.value().kind == "scaled");
  CHECK(check([](Values v) { return v; }, x, vjp([](Values, Values u) { return u; })));
}

TEST_CASE("in place, f reads a model, which gets its bits back") {
  struct {
    std::vector<double> w = point(9);
    double b = 0.1;
  } model;
  const auto loss = [&] { return waves(model.w) + 3 * model.b; };
  const std::tuple grad(cosines(model.w), 3.0);
  CHECK(check_in_place(loss, std::tie(model.w, model.b), grad));
  CHECK(check_in_place(loss, parameter(model.w).rows({2}), [&] { return cosines(model.w); }));
  CHECK(check([&](Doubles) { return loss(); }, model.w, cosines) == Status::inconclusive);

  int calls = 0;
  const auto failing = [&] { return ++calls < 3 ? loss() : throw 42; };
  CHECK_THROWS_AS((void)check_in_place(failing, std::tie(model.w, model.b), grad), int);
  CHECK(model.w == point(9));
  CHECK(model.b == 0.1);
}

TEST_CASE("two halves of one matrix can be perturbed in place") {
  auto x = point(24);
  const auto grad = cosines(x);
  const auto halves = [](auto* data) {
    return std::tuple(MatrixView(data, 4, 3, 6), MatrixView(data + 3, 4, 3, 6));
  };
  CHECK(check_in_place([&] { return waves(x); }, halves(x.data()), halves(grad.data())));
}

TEST_CASE("an exception beside x is the edge of a domain") {
  const auto f = [](double x) { return x < 1 ? throw std::domain_error("below 1") : x * x; };
  CHECK(check(f, 1.0, 2.0));
  CHECK_THROWS_AS((void)check(f, 0.0, 0.0), std::domain_error);
}

TEST_CASE("numerical_gradient has the structure of x") {
  const auto x = point(6);
  const MatrixView m = MatrixView(x.data(), 2, 3).transposed();
  const auto f = [](MatrixView<const double> a, double b) { return weighted(a) + b * b; };
  const auto [by_m, by_b] = numerical_gradient(f, std::tuple(parameter(m).rows({2}), 4.0));
  CHECK(by_m(2, 1) == doctest::Approx(6 * m(2, 1)));
  CHECK(by_m(0, 1) == 0);
  CHECK(by_b == doctest::Approx(8));
}

TEST_CASE("threads: workers change nothing but who evaluates") {
  const auto x = point(200);
  auto grad = cosines(x);
  grad[150] = 0;
  std::mutex mutex;
  std::set<const double*> copies;
  const auto f = [&](Doubles v) {
    if (v[0] > x[0]) throw std::domain_error("an edge");
    std::this_thread::yield();
    const std::scoped_lock lock(mutex);
    copies.insert(v.data());
    return waves(v);
  };
  for (const Policy& policy : {Policy(Sweep{}), Policy(exhaustive())}) {
    CHECK(to_string(check(f, x, grad, {.policy = policy, .workers = 3})) ==
          to_string(check(f, x, grad, {.policy = policy})));
  }
  const auto alone = numerical_gradient(f, x);
  copies.clear();
  CHECK(numerical_gradient(f, x, {.workers = 4}) == alone);
  CHECK(copies.size() > 1);
}

TEST_CASE("threads: what a worker throws reaches the caller") {
  std::atomic calls = 0;
  const auto f = [&](Doubles v) { return ++calls < 20 ? waves(v) : throw 42; };
  CHECK_THROWS_AS((void)numerical_gradient(f, point(100), {.workers = 3}), int);
}

TEST_CASE("threads: a large array gives one report on any number of them") {
  const auto x = point(300'000);
  const auto f = [](const Array& v) { return ops::squarenorm(v) / 2; };
  const Array array = MatrixView(x.data(), 1000, 300);
  const int before = num_threads();
  set_num_threads(1);
  const Report alone = check(f, array, x);
  set_num_threads(4);
  CHECK(check(f, array, x).resolution == alone.resolution);
  CHECK(alone);
  set_num_threads(before);
}

TEST_CASE("misuse throws") {
  auto x = point(6);
  const auto grad = cosines(x);
  const MatrixView m(x.data(), 2, 3);
  const auto loss = [&] { return waves(x); };
  const auto refuses = [](const char* message, auto call) {
    CHECK_THROWS_WITH_AS((void)call(), Contains(message), std::logic_error);
  };
  refuses("has shape (5,)", [&] { return check(waves, x, point(5)); });
  refuses("has shape (3, 2)", [&] { return check(weighted, m, m.transposed()); });
  refuses("has shape (6,)", [&] { return check(weighted, m.transposed(), grad); });
  refuses("has 2 arrays", [&] { return check(waves, x, std::tie(grad, grad)); });
  refuses("of_mean", [&] { return check(cosines, x, grad); });
  refuses("not finite", [&] { return check([](Doubles) { return NAN; }, x, grad); });
  refuses("empty", [&] { return check(plain_waves, Doubles(), Doubles()); });
  refuses("no arrays", [&] { return check([] { return 0.; }, std::tuple(), std::tuple()); });
  refuses("out of range", [&] { return check(weighted, parameter(m).rows({2}), grad); });
  refuses("out of range",
          [&] { return check(weighted, parameter(m).rows(std::array{SIZE_MAX}), grad); });
  refuses("null pointer", [&] { return check(weighted, MatrixView<double>(nullptr, 2, 3), grad); });
  refuses("negative", [&] { return check(weighted, MatrixView(x.data(), -2, 3), grad); });
  refuses("rtol", [&] { return check(waves, x, grad, {.rtol = -1}); });
  refuses("workers is 0", [&] { return check(waves, x, grad, {.workers = 0}); });
  refuses("own copy", [&] { return check_in_place(loss, x, grad, {.workers = 2}); });
  refuses("share memory",
          [&] { return check_in_place(loss, std::tie(x, x), std::tie(grad, grad)); });
  refuses("share memory", [&] { return check_in_place(loss, MatrixView(x.data(), 2, 3, 1), m); });
  CHECK(x == point(6));
}

}  // namespace
}  // namespace gradcheck
