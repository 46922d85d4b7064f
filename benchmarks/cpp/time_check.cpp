// Times gradcheck::check on a dense loss. The arguments are the numbers of entries.
#include <gradcheck/gradcheck.hpp>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <string>

#include "loss.hpp"

namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The faults are those of problems.py.
template <class T>
std::vector<T> gradient(const std::vector<T>& x, bool wrong) {
  std::vector<T> slopes;
  for (const T value : x) {
    const T y = std::tanh(value);
    slopes.push_back(y + value * (1 - y * y));
  }
  const std::size_t middle = x.size() / 2;
  if (wrong && std::is_same_v<T, double>) {
    slopes[middle] += T(0.01);
  } else if (wrong) {
    for (std::size_t i = middle; i < middle + x.size() / 10; ++i) slopes[i] *= 2;
  }
  return slopes;
}

template <class T>
void time_check(T (*loss)(const T*, std::int64_t, void*), const char* type, std::int64_t size) {
  std::mt19937_64 generator(0);
  std::normal_distribution<T> normal;
  std::vector<T> x(size);
  for (T& value : x) value = normal(generator);

  for (const bool wrong : {false, true}) {
    const std::vector<T> claim = gradient(x, wrong);
    gradcheck::Report report;
    double best = HUGE_VAL, best_inside = 0;
    for (const double until = now() + 0.2; now() < until;) {
      double inside = 0;
      const auto clocked = [&](std::span<const T> point) {
        const double start = now();
        const T value = loss(point.data(), size, nullptr);
        inside += now() - start;
        return value;
      };
      const double start = now();
      report = gradcheck::check(clocked, x, claim);
      if (const double took = now() - start; took < best) best = took, best_inside = inside;
    }
    std::printf("%-14s%12lld %-9s%-6s%-13s%6lld%10.3f%10.3f\n", "C++", static_cast<long long>(size),
                type, wrong ? "wrong" : "right", name(report.status),
                static_cast<long long>(report.evaluations), best * 1e3, best_inside * 1e3);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::printf("%26s%16s%-13s%6s%10s%10s\n", "entries", "", "verdict", "calls", "check", "inside");
  for (int i = 1; i < argc; ++i) time_check(loss_float64, "float64", std::stoll(argv[i]));
  for (int i = 1; i < argc; ++i) time_check(loss_float32, "float32", std::stoll(argv[i]));
}
