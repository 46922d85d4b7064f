#include <gradcheck/ops.hpp>
#include <gradcheck/testing.hpp>
#include <gradcheck/via_cpu.hpp>

#include <doctest/doctest.h>

#include <numeric>

#include "helpers.hpp"

using namespace gradcheck;
using Doubles = std::vector<double>;

namespace {

struct OnDevice {
  // An array of first, first + 1, ...
  template <class T = double>
  Array counting(const Shape& shape, T first = 0) {
    std::vector<T> values(Array::packed(nullptr, dtype_of<T>(), shape).size());
    std::iota(values.begin(), values.end(), first);
    kept.push_back(copy_to(&device, view(values, shape)));
    device.reset_counts();
    return kept.back().array;
  }

  FakeDevice device;
  std::vector<OwnedArray> kept;
};

// Offsets and strides count doubles.
Array window(Array array, Index offset, Shape shape, Shape strides) {
  for (Index& stride : strides) stride *= sizeof(double);
  return {static_cast<double*>(array.data) + offset, array.dtype, shape, strides, array.device};
}

double copy_both(Array& mat1, const Array& mat2, Array& vec1, const Array& vec2, double scalar) {
  ops::assign(mat1, mat2);
  std::memcpy(vec1.data, vec2.data, vec2.size() * sizeof(int));
  return scalar;
}

struct Counter {
  void operator()(Array& w) { ops::assign(w, ++calls); }
  double norm(const Array& w) const noexcept { return calls * ops::squarenorm(w); }
  int calls = 0;
};

}  // namespace

TEST_CASE_FIXTURE(OnDevice, "parameters that are not const are copied back, and no others") {
  const Array mat1 = counting({10, 16}), mat2 = counting({10, 16}, 500.0);
  const Array vec1 = counting({10}, 0), vec2 = counting({10}, 70);
  CHECK(exec_via_cpu(copy_both, mat1, mat2, vec1, vec2, 2.5) == 2.5);
  CHECK(device.uploaded == 160 * sizeof(double) + 10 * sizeof(int));
  CHECK(device.uploads == 2);
  CHECK_NOTHROW(testing::assert_matrix_equal(mat1, mat2));
  CHECK_NOTHROW(testing::assert_vector_equal(vec1, vec2));
}

TEST_CASE_FIXTURE(OnDevice, "select_elements through the fallback equals the direct call") {
  const Array out = counting({10}), table = counting({10, 16}), ids = counting({10}, 3);
  const OwnedArray direct = copy_to(nullptr, out);
  ops::select_elements(direct.array, download(table).array, download(ids).array);
  exec_via_cpu(&ops::select_elements, out, table, ids);
  CHECK(values_of<double>(out) == values_of<double>(direct.array));
  CHECK(values_of<double>(out)[1] == 1 + 16 + 4);
}

TEST_CASE_FIXTURE(OnDevice, "a kernel's inputs are not copied back") {
  const Array out = counting({3}), a = counting({3}, 1.0);
  exec_via_cpu(ops::clip, out, a, 2.0);
  CHECK(device.uploads == 1);
  CHECK(values_of<double>(out) == Doubles{1, 2, 2});
}

TEST_CASE_FIXTURE(OnDevice, "functors keep their state, and member functions take their object") {
  const Array w = counting({2});
  Counter counter;
  exec_via_cpu(counter, w);
  exec_via_cpu(std::ref(counter), w);
  exec_via_cpu(&Counter::operator(), &counter, w);
  CHECK(counter.calls == 3);
  CHECK(exec_via_cpu(&Counter::norm, counter, w) == 3 * 18);
}

TEST_CASE("host arrays and all else pass straight through") {
  Doubles values(2);
  int count = 0;
  const auto f = [&](Array w, int& counted, std::unique_ptr<int> moved) -> int& {
    CHECK(w.data == values.data());
    return counted += *moved;
  };
  CHECK(&exec_via_cpu(f, view(values), count, std::make_unique<int>(4)) == &count);
  CHECK(count == 4);
  CHECK(*exec_via_cpu([] { return std::make_unique<int>(5); }) == 5);
}

TEST_CASE_FIXTURE(OnDevice, "a view is written and its gaps are not") {
  const Array whole = counting({2, 3});
  const auto square_through = [&](const Array& w) {
    exec_via_cpu(ops::square, w, w);
    CHECK(device.uploaded == w.size() * sizeof(double));
    return values_of<double>(whole);
  };
  SUBCASE("transposed") {
    CHECK(square_through(window(whole, 0, {3, 2}, {1, 3})) == Doubles{0, 1, 4, 9, 16, 25});
    CHECK(device.uploads == 1);
  }
  SUBCASE("some columns") {
    CHECK(square_through(window(whole, 1, {2, 2}, {3, 1})) == Doubles{0, 1, 4, 3, 16, 25});
  }
  SUBCASE("backwards in steps") {
    CHECK(square_through(window(whole, 5, {3}, {-2})) == Doubles{0, 1, 2, 9, 4, 25});
  }
  SUBCASE("empty") {
    CHECK(square_through(window(whole, 0, {0, 3}, {3, 1})) == Doubles{0, 1, 2, 3, 4, 5});
  }
}

TEST_CASE_FIXTURE(OnDevice, "an array passed twice stays one array") {
  const Array w = counting({4});
  CHECK(exec_via_cpu([](const Array& a, Array& b) { return a.data == b.data; }, w, w));
  CHECK(device.downloaded == 4 * sizeof(double));
}

TEST_CASE_FIXTURE(OnDevice, "views that overlap through a third share memory") {
  const Array whole = counting({5});
  const auto f = [](Array left, Array right, const Array& middle) {
    ops::assign(left, 10);
    ops::assign(right, 20);
    return values_of<double>(middle);
  };
  CHECK(exec_via_cpu(f, window(whole, 0, {2}, {1}), window(whole, 3, {2}, {1}),
                     window(whole, 1, {3}, {1})) == Doubles{10, 2, 20});
  CHECK(values_of<double>(whole) == Doubles{10, 10, 2, 20, 20});
}

TEST_CASE_FIXTURE(OnDevice, "arguments may be on different devices") {
  OnDevice other;
  const Array out = counting({2});
  exec_via_cpu(ops::square, out, other.counting({2}, 3.0));
  CHECK(values_of<double>(out) == Doubles{9, 16});
}

TEST_CASE_FIXTURE(OnDevice, "nothing is copied back after an exception") {
  const auto f = [](Array& w) {
    ops::assign(w, 9);
    throw std::runtime_error("stop");
  };
  CHECK_THROWS_WITH(exec_via_cpu(f, counting({2})), "stop");
  CHECK(device.uploads == 0);
}
