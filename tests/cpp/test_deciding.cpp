// The engine's concepts, each alone: the slope estimate, its statistics, the tolerance, the
// three-way test and the residuals.
#include <doctest/doctest.h>

#include <random>

#include "engine/deciding/jumps.hpp"
#include "engine/deciding/residuals.hpp"
#include "engine/deciding/search.hpp"

namespace {

using namespace gradcheck;
using Scalar = std::function<double(double)>;

// The sum of `f` over the entries of x, with a claim that is given.
class Bench : Model {
 public:
  Bench(Scalar f, std::vector<double> x, std::vector<double> claim, std::uint64_t seed = 0)
      : f_(std::move(f)),
        x_(std::move(x)),
        work_(x_),
        claim_(std::move(claim)),
        problem_{.variables = {Variable{.x = view(x_), .work = view(work_)}}},
        options_{.seed = seed},
        prober(problem_, *this, options_, budget_),
        inquiry{prober, Tolerance({}), {}} {
    prober.draw_claim();
  }

  Estimate estimate() { return Slope::measure(inquiry, Direction::entry(0)).estimate(); }

 private:
  static Array view(std::vector<double>& values) {
    return Array::packed(values.data(), DType::float64, {static_cast<Index>(values.size())});
  }
  std::span<const Array> evaluate() override {
    sum_ = 0;
    for (double value : work_) sum_ += f_(value);
    return {&output_, 1};
  }
  std::vector<Gradient> pull_back(std::span<const Array>, bool) override {
    return {Gradient{.values = view(claim_)}};
  }

  Scalar f_;
  std::vector<double> x_, work_, claim_;
  double sum_ = 0;
  const Array output_{&sum_};
  Problem problem_;
  Options options_;
  Budget budget_;

 public:
  Prober prober;
  Inquiry inquiry;
};

struct Draw {
  Scalar f;
  double x;
  std::vector<double> slopes;  // all that are right
};

struct Record {
  int misses = 0, sharp = 0;
  std::map<Smoothness, int> kinds;
};

constexpr int draws = 1000;

// How often the interval of a verdict misses a true slope, and is narrower than `width`.
Record record_of(const std::function<Draw(double scale, double x)>& make, double width) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  Record record;
  for (int k = 0; k < draws; ++k) {
    const double scale = std::pow(10, uniform(random));
    const Draw draw = make(scale, 2 * uniform(random));
    const Estimate estimate = Bench(draw.f, {draw.x}, {0}, k).estimate();
    const double error = estimate.error(sigmas());
    record.misses += std::ranges::any_of(
        draw.slopes, [&](double slope) { return std::abs(estimate.slope() - slope) > error; });
    record.sharp += error < width * scale;
    ++record.kinds[estimate.smoothness];
  }
  return record;
}

// Three times the risk, as there are so few draws.
constexpr int allowed_misses = static_cast<int>(3 * risk * draws);

}  // namespace

TEST_CASE("the interval holds the slope of a smooth function") {
  Record record = record_of(
      [](double k, double x) {
        return Draw{[k](double t) { return std::sin(k * t); }, x, {k * std::cos(k * x)}};
      },
      1e-6);
  CHECK(record.misses <= allowed_misses);
  CHECK(record.sharp > 0.95 * draws);
  CHECK(record.kinds[Smoothness::smooth] == draws);
}

TEST_CASE("the interval holds the slope of a noisy function") {
  for (double level : {1e-10, 1e-6, 1e-4}) {
    std::mt19937_64 random(2);
    std::normal_distribution<double> noise(0, level);
    Record record = record_of(
        [&](double k, double x) {
          const auto f = [&, k](double t) { return k * std::sin(t) + noise(random); };
          return Draw{f, x, {k * std::cos(x)}};
        },
        0.3);
    CAPTURE(level);
    CHECK(record.misses <= allowed_misses);
    CHECK(record.sharp > 0.9 * draws);
  }
}

TEST_CASE("the interval holds the slope of a function that rounds inside") {
  Record record = record_of(
      [](double k, double x) {
        const auto f = [k](double t) { return k * std::sin(static_cast<float>(t)); };
        return Draw{f, x, {k * std::cos(x)}};
      },
      0.01);
  CHECK(record.misses <= allowed_misses);
  CHECK(record.sharp > 0.9 * draws);
}

TEST_CASE("the interval holds both sides of a kink, and little more") {
  Record record = record_of(
      [](double k, double x) {
        const auto f = [k, x](double t) { return k * std::abs(t - x) + std::sin(t); };
        return Draw{f, x, {std::cos(x) - k, std::cos(x) + k}};
      },
      1.01);
  CHECK(record.misses <= allowed_misses);
  CHECK(record.sharp > 0.95 * draws);
  CHECK(record.kinds[Smoothness::kinked] == draws);
}

TEST_CASE("the interval holds the slope beside a kink or a jump") {
  for (double distance : {1e-1, 1e-3, 1e-6}) {
    for (double jump : {0, 1}) {
      Record record = record_of(
          [=](double k, double x) {
            const auto f = [=](double t) {
              return k * std::sin(t) + (t > x + distance ? jump + t - x - distance : 0);
            };
            return Draw{f, x, {k * std::cos(x)}};
          },
          1e-3);
      CAPTURE(distance);
      CAPTURE(jump);
      CHECK(record.misses <= allowed_misses);
      CHECK(record.sharp > 0.9 * draws);
    }
  }
}

TEST_CASE("a jump at x is not taken for a slope") {
  Record record = record_of(
      [](double k, double x) { return Draw{[=](double t) { return t + k * (t > x); }, x, {1}}; },
      0);
  CHECK(record.misses <= allowed_misses);
  CHECK(record.kinds[Smoothness::unresolved] > 0.9 * draws);
}

TEST_CASE("the estimate does not depend on the claim") {
  const auto estimate = [](double claim) {
    const Estimate result = Bench([](double t) { return std::exp(t); }, {0.3}, {claim}).estimate();
    return std::pair(result.slope(), result.error(sigmas()));
  };
  CHECK(estimate(std::exp(0.3)) == estimate(-1e6));
}

TEST_CASE("jumps are told from kinks, bends and poles") {
  const auto kind = [](const Scalar& f) {
    return find_break(f, {.least = 1e-12, .slight_kink = 1e-3, .order = 8, .stretches = 12}).kind;
  };
  CHECK(kind([](double t) { return std::sin(3 * t); }) == Break::none);
  CHECK(kind([](double t) { return std::log(std::abs(t - 0.37)); }) == Break::none);
  CHECK(kind([](double t) { return std::sin(t) + 1e-3 * (t > 0.37); }) == Break::jump);
  CHECK(kind([](double t) { return std::sin(t) + std::abs(t - 0.37); }) == Break::plain_kink);
  CHECK(kind([](double t) { return std::sin(t) + 1e-4 * std::abs(t - 0.37); }) ==
        Break::slight_kink);
}

TEST_CASE("the quantiles are those of the tables") {
  CHECK(std::erfc(sigmas() / std::sqrt(2.)) < risk);
  CHECK(100 * std::erfc(sigmas(100) / std::sqrt(2.)) < risk);
  CHECK(student(3.291, 4) == doctest::Approx(8.61).epsilon(0.1));
  CHECK(student(3.291, 30) == doctest::Approx(3.646).epsilon(0.01));
  CHECK(largest_mean_square(10, 2.326) == doctest::Approx(2.321).epsilon(0.01));
  CHECK(least_mean_square(1, 0.05) == doctest::Approx(0.00393).epsilon(0.001));
  CHECK(least_mean_square(4, 0.05) <= 0.1777);
}

TEST_CASE("the tolerance is the documented formula") {
  Bench bench([](double t) { return t; }, {1, 1, 1}, {3, 0, -4});
  const ClaimedGradient& claim = bench.prober.claim();
  const double mean = 3.5, rms = std::sqrt(12.5);
  const auto at_four = [&](Tolerance tolerance) { return tolerance.entry(claim, 0).at(4) * 1e4; };
  CHECK(at_four(Tolerance({})) == doctest::Approx(4 + 0.5 * mean).epsilon(1e-4));
  CHECK(at_four(Tolerance(0.1)) == doctest::Approx(4000 + 500 * rms));
  CHECK(at_four(Tolerance({}, DType::float16)) ==
        doctest::Approx(80 + 20 * mean + rms).epsilon(1e-3));
}

TEST_CASE("the three-way test") {
  static_assert(decide(1, 1, 2) == Decision::inside);
  static_assert(decide(-2, 1, 2) == Decision::undecided);
  static_assert(decide(-4, 1, 2) == Decision::outside);

  const auto decision = [](const Scalar& f, double claim) {
    Bench bench(f, {0}, {claim});
    return test(bench.inquiry, Direction::entry(0)).decision;
  };
  const auto exp = [](double t) { return std::exp(t); };
  CHECK(decision(exp, 1.00001) == Decision::inside);
  CHECK(decision(exp, 1.001) == Decision::outside);

  const auto relu = [](double t) { return std::max(t, 0.); };
  for (double valid : {0., 0.3, 1.}) CHECK(decision(relu, valid) != Decision::outside);
  for (double invalid : {-0.1, 1.1}) CHECK(decision(relu, invalid) == Decision::outside);
  CHECK(decision([](double t) { return t > 0; }, 1e6) == Decision::undecided);
}

TEST_CASE("residuals bound the error as often as they claim, and the search finds it") {
  const auto sin = [](double t) { return std::sin(t); };
  std::mt19937_64 random(3);
  std::normal_distribution<double> normal;
  constexpr int rounds = 200, entries = 50;
  int held = 0;
  for (int round = 0; round < rounds; ++round) {
    std::vector<double> x, claim;
    double squares = 0;
    for (int k = 0; k < entries; ++k) {
      x.push_back(normal(random));
      const double error = 0.01 * normal(random) + (k == 7);
      claim.push_back(std::cos(x.back()) + (round == 0 || k != 7 ? error : 0));
      squares += std::pow(claim.back() - std::cos(x.back()), 2);
    }
    Bench bench(sin, x, claim, round);
    Prober& prober = bench.prober;
    const Direction direction = prober.random(prober.all());
    const Probe probe = prober.probe(direction, 1e-4);
    Residuals residuals;
    residuals.add(bench.inquiry, probe);
    const Bound bound = residuals.bound(bench.inquiry, 0, residuals.scales().front().second, 0);
    held += std::sqrt(squares) <= bound.error * prober.claim().norm(0);
    if (round > 0) continue;
    const Suspect suspect = Suspect::from(bench.inquiry, direction, probe);
    CHECK(likely_entries(bench.inquiry, suspect, 1) == std::vector<Index>{7});
  }
  CHECK(held >= 0.92 * rounds);
}
