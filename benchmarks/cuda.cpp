// The speed targets on a GPU. The one argument is the number of rows, by default 10,000,000.
#include <gradcheck/gradcheck.hpp>

#include <chrono>
#include <cstdio>
#include <string>

#include "engine/memory/backend.hpp"

using namespace gradcheck;

namespace {

constexpr Index width = 128, batch = 1024;

// The shortest of several runs, after one that loads the kernels.
template <class Run>
double seconds(int runs, Run run) {
  run();
  double best = HUGE_VAL;
  for (int i = 0; i < runs; ++i) {
    const auto start = std::chrono::steady_clock::now();
    run();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took.count());
  }
  return best;
}

// Each call of the backend has finished when it returns, so launches and sums are counted too.
void perturb(const Array& x, const Array& claim) {
  const Interval entries{0, std::min(x.size(), Index{1} << 28)};
  const OwnedArray out = OwnedArray::empty(x.dtype, {entries.size()}, x.device);
  Backend& backend = backend_for(x);
  const auto gigabytes_a_second = [&](int arrays, auto pass) {
    return 1e-9 * static_cast<double>(arrays * entries.size() * item_size(x.dtype)) /
           seconds(10, pass);
  };
  const double copy = gigabytes_a_second(2, [&] { backend.copy({&out.array}, {&x}, entries); });
  std::printf("%-28s %8.0f GB/s\n", "cudaMemcpyAsync", copy);
  for (bool measure : {false, true}) {
    const MoveTask task{{{.key = 1, .size = 1e-2}, 1, -1}, {&x}, {&claim}, {&out.array}, measure};
    Motion sums;
    const double speed = gigabytes_a_second(
        measure ? 3 : 2, [&] { backend.move(task, entries, entries.size(), {&sums, 1}); });
    std::printf("%-28s %8.0f GB/s, %.0f%% of the copy (target: 80%%)\n",
                measure ? "perturb and dot" : "perturb", speed, 100 * speed / copy);
  }
}

// The rows that the loss looks up, evenly spread.
Array looked_up(Array table) {
  table.strides[0] *= table.shape[0] / batch;
  table.shape[0] = batch;
  return table;
}

// False if a verdict is wrong.
bool check_table(const Array& table, const Array& claim) {
  const Array rows = looked_up(table), claimed = looked_up(claim);
  ops::assign(claim, 0.0);
  cuda::convert(claimed, rows, 2);
  Report report;
  const auto run = [&] {
    report = check_in_place([&] { return ops::squarenorm(rows); }, table, claim);
  };
  const auto show = [&](const char* label, int target) {
    const double took = seconds(1, run);
    std::printf("%-28s %8.3f s, %s in %lld evaluations (target: %d s)\n", label, took,
                name(report.status), static_cast<long long>(report.evaluations), target);
  };
  show("right table", 1);
  const bool passed = report.status == Status::pass;

  constexpr Index wrong = 700;
  ops::assign(Array::packed(claimed.at(wrong * width), claim.dtype, {width}, claim.device), 0.0);
  show("one row forgotten", 5);
  const Index row = wrong * (table.shape[0] / batch);
  return passed && !report.findings.empty() && report.findings[0].index[0] == row;
}

}  // namespace

int main(int argc, char** argv) try {
  const Shape shape{std::max<Index>(batch, argc > 1 ? std::stoll(argv[1]) : 10'000'000), width};
  const OwnedArray table = OwnedArray::empty(DType::float32, shape, &cuda::device());
  const OwnedArray claim = OwnedArray::empty(DType::float32, shape, &cuda::device());
  ops::random(table.array, -1, 1, 1);
  ops::random(claim.array, -1, 1, 2);
  std::printf("float32, %s, with a dense claim\n", to_string(shape).c_str());
  perturb(table.array, claim.array);
  if (check_table(table.array, claim.array)) return 0;
  std::puts("a verdict was wrong");
  return 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
