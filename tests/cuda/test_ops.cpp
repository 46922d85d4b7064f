// gradcheck::ops and exec_via_cpu on a GPU, against the CPU.
#include <gradcheck/ops.hpp>
#include <gradcheck/via_cpu.hpp>

#include "toolkit/elementwise.hpp"
#include "twins.hpp"

namespace gradcheck {
namespace {

constexpr DType real_types[] = {DType::float32, DType::float64};
const Shape shape{37, 71};

TEST_CASE("every elementwise operation gives the CPU's bits") {
  for (DType dtype : real_types) {
    for (Layout layout : layouts) {
      Twins a(dtype, shape, layout, 1), row(dtype, {71}, Layout::gapped, 2);
      const Twins out(dtype, shape, layout == Layout::reversed ? Layout::transposed : layout);
      Index i = 0;
      for (double edge : {-0., 1e-40, 1e-310, 88.7, -103., 800., HUGE_VAL, -HUGE_VAL, 0. + NAN}) {
        a.set(i++, edge);
      }
      for (int number = 0; number < toolkit::op_count; ++number) {
        const toolkit::Op op{number};
        CAPTURE(std::string(toolkit::signatures[number].name));
        for (bool is_gpu : {false, true}) {
          const auto b = op == toolkit::Op::clip ? ops::Operand(0.5) : ops::Operand(row.on(is_gpu));
          toolkit::apply(op, out.on(is_gpu), a.on(is_gpu), b);
        }
        CHECK(out.agree());
      }
    }
  }
}

TEST_CASE("an input may be the output, or overlap it") {
  const Twins w(DType::float32, {5000});
  for (bool is_gpu : {false, true}) {
    Array head = w.on(is_gpu), tail = head;
    head.shape[0] = tail.shape[0] = 4999;
    tail.data = head.at(1);
    ops::square(tail, head);
    ops::tanh(head, head);
  }
  CHECK(w.agree());
}

TEST_CASE("random, assign and squarenorm agree with the CPU") {
  for (DType dtype : real_types) {
    for (Layout layout : layouts) {
      const Twins w(dtype, shape, layout), other(dtype, shape, Layout::packed, 1);
      CHECK(ops::squarenorm(w.gpu) == doctest::Approx(ops::squarenorm(w.host)).epsilon(1e-13));
      for (bool is_gpu : {false, true}) ops::random(w.on(is_gpu), -2, 3, 7);
      CHECK(w.agree());
      for (bool is_gpu : {false, true}) ops::assign(w.on(is_gpu), 2.5);
      CHECK(w.agree());
      for (bool is_gpu : {false, true}) ops::assign(w.on(is_gpu), other.on(is_gpu));
      CHECK(w.agree());
    }
  }
}

TEST_CASE("random agrees with the CPU beyond its first page") {
  const Twins w(DType::float64, {toolkit::random_page_size + 10});
  for (bool is_gpu : {false, true}) ops::random(w.on(is_gpu));
  CHECK(w.agree());
}

TEST_CASE("norm2one agrees with the CPU for rows of any width, and for huge ones") {
  const Index some[] = {36, 2, 2, 11};
  for (DType dtype : real_types) {
    for (Index width : {1, 5, 128, 1500}) {
      Twins w(dtype, {37, width}, width == 5 ? Layout::transposed : Layout::gapped);
      w.set(2 * width, dtype == DType::float32 ? 3e38 : 1e300);
      const double tolerance = dtype == DType::float32 ? 1e-6 : 1e-14;
      for (bool is_gpu : {false, true}) ops::norm2one(w.on(is_gpu), some);
      CHECK(w.agree(tolerance));
      for (bool is_gpu : {false, true}) ops::norm2one(w.on(is_gpu));
      CHECK(w.agree(tolerance));
    }
  }
}

TEST_CASE("select_elements agrees with the CPU when out is a column of the table") {
  const Twins table(DType::float32, shape);
  std::vector<Index> ids(37);
  for (Index i = 0; i < 37; ++i) ids[i] = i * i % 71;
  for (bool is_gpu : {false, true}) {
    Array column = table.on(is_gpu);
    column.shape[1] = 1;
    ops::select_elements(column, table.on(is_gpu), Array::packed(ids.data(), DType::int64, {37}));
  }
  CHECK(table.agree());
}

TEST_CASE("empty arrays and single numbers are fine") {
  const Array nothing = cuda::view(static_cast<float*>(nullptr), {0, 3});
  ops::exp(nothing, nothing);
  ops::norm2one(nothing);
  CHECK(ops::squarenorm(nothing) == 0);
  const Twins one(DType::float64, {});
  for (bool is_gpu : {false, true}) ops::exp(one.on(is_gpu), one.on(is_gpu));
  CHECK(one.agree());
}

TEST_CASE("convert rounds to any type and keeps NaN") {
  Twins from(DType::float64, shape, Layout::transposed);
  from.set(3, NAN);
  for (DType dtype : float_types) {
    const Twins to(dtype, shape, Layout::gapped, 1);
    cuda::convert(to.gpu, from.gpu, -3);
    const auto values = values_of(from.host);
    for (Index i = 0; i < to.host.size(); ++i) put(to.host, i, -3 * values[i]);
    CHECK(to.agree());
  }
}

TEST_CASE("sum_rows adds up groups of rows") {
  const Twins from(DType::float32, {3, 300}, Layout::transposed), to(DType::float32, {2, 300});
  const Index order[] = {2, 0, 1}, ends[] = {2, 3}, too_far[] = {2, 4};
  cuda::sum_rows(to.gpu, from.gpu, order, ends);
  const auto values = values_of(from.host);
  for (Index i = 0; i < 300; ++i) {
    put(to.host, i, values[600 + i] + values[i]);
    put(to.host, 300 + i, values[300 + i]);
  }
  CHECK(to.agree());
  CHECK_THROWS_AS(cuda::sum_rows(to.gpu, from.gpu, order, too_far), std::out_of_range);
}

TEST_CASE("exec_via_cpu reaches a GPU's memory") {
  const Twins w(DType::float32, shape, Layout::gapped);
  const auto mark = [](Array& array) { put(array, 100, 42); };
  for (bool is_gpu : {false, true}) exec_via_cpu(mark, w.on(is_gpu));
  CHECK(values_of(w.gpu)[100] == 42);
  CHECK(w.agree());
}

TEST_CASE("a view finds its GPU, and refuses what a kernel could not read") {
  const Twins w(DType::float32, {8});
  CHECK(cuda::view(static_cast<float*>(w.gpu.data), {2, 4}).device == &cuda::device());
  CHECK_THROWS_WITH(cuda::view(static_cast<float*>(w.host.data), {8}),
                    doctest::Contains("not in the memory of a GPU"));
  CHECK_THROWS_WITH(cuda::view(w.gpu.data, DType::float32, {2}, {6}),
                    doctest::Contains("multiples of 4"));
  CHECK_THROWS_AS(cuda::device(nullptr, 1000), std::out_of_range);
  CHECK_THROWS_AS(ops::exp(w.gpu, w.host), std::invalid_argument);
}

}  // namespace
}  // namespace gradcheck
