// Prints the reports that verdicts.py prints, to the letter.
#include <gradcheck/gradcheck.hpp>

#include <iostream>
#include <numeric>

namespace gc = gradcheck;

constexpr int rows = 12, cols = 5;

template <class T>
std::vector<T> times_slope(std::span<const T> x, std::span<const T> u) {
  std::vector<T> result;
  for (std::size_t i = 0; i < x.size(); ++i) result.push_back(3 * x[i] * x[i] * u[i]);
  return result;
}

template <class T>
std::vector<T> cubes(std::span<const T> x) {
  std::vector<T> result;
  for (T value : x) result.push_back(value * value * value);
  return result;
}

template <class T>
T loss(std::span<const T> x) {
  const std::vector<T> terms = cubes(x);
  return std::accumulate(terms.begin(), terms.end(), T{0});
}

template <class T>
bool print_reports(std::uint64_t seed) {
  std::vector<T> x(rows * cols), ones(x.size(), 1);
  const gc::MatrixView matrix(x.data(), rows, cols);
  gc::ops::random(matrix, -2, 2, seed);
  const std::vector<T> right = times_slope<T>(x, ones);
  std::vector<T> wrong = right;
  wrong[7 * cols + 3] += 1;

  const gc::Options options{.seed = seed};
  const gc::Report passed = gc::check(loss<T>, matrix, right, options);
  const gc::Report failed = gc::check(loss<T>, matrix, wrong, options);
  std::cout << passed << '\n'
            << failed << '\n'
            << gc::check(loss<T>, gc::parameter(matrix).rows({2, 7}), wrong, options) << '\n'
            << gc::check(loss<T>, matrix, wrong, {.policy = gc::sample(20), .seed = seed}) << '\n'
            << gc::check(cubes<T>, x, gc::vjp(times_slope<T>), options) << '\n'
            << gc::check(cubes<T>, x, gc::of_mean(right), options) << '\n';

  struct {
    T computeScore(int) const { return loss(weights); }
    std::span<const T> weights;
  } classifier{x};
  std::cout << gc::checkgrad(&classifier, std::array{0, 1}, matrix,
                             gc::MatrixView(right.data(), rows, cols), "W", seed, {9, 1, 4})
            << '\n';
  return passed && failed == gc::Status::fail && failed.findings[0].index == gc::Shape{7, 3};
}

int main() {
  for (std::uint64_t seed : {0, 1, 2}) {
    if (!print_reports<double>(seed) || !print_reports<float>(seed)) return 1;
  }
}
