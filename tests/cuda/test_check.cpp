// Whole checks on a GPU, against the same checks on the CPU.
#include <gradcheck/check.hpp>

#include "square_model.hpp"

namespace gradcheck {
namespace {

const Shape shape{150, 64};
constexpr Index wrong_entry = 17 * 64 + 5;

double one_wrong(Index i, double x) { return 2 * x + (i == wrong_entry ? 3 : 0); }

// The GPU's report, once it has been seen to match the CPU's.
template <class Prepare>
Report check_both(const Twins& x, Claim claim, Access access, Prepare prepare,
                  const Options& options = {}) {
  Report reports[2];
  for (bool is_gpu : {false, true}) {
    SquareModel model(x.on(is_gpu), claim, access);
    prepare(model);
    reports[is_gpu] = check(model.problem, model, options);
  }
  const auto& [cpu, gpu] = reports;
  REQUIRE(gpu.status == cpu.status);
  CHECK(gpu.coverage.examined == cpu.coverage.examined);
  CHECK(gpu.cause.value_or(Cause{}).kind == cpu.cause.value_or(Cause{}).kind);
  if (!cpu.findings.empty()) CHECK(gpu.findings.at(0).index == cpu.findings[0].index);
  CHECK(x.agree());
  return gpu;
}

TEST_CASE("a right claim passes and a wrong entry is named, for every kind of claim") {
  for (DType dtype : {DType::float32, DType::float64}) {
    for (Claim claim : {Claim::given, Claim::vjp, Claim::jvp}) {
      for (Access access : {Access::copy, Access::in_place}) {
        const Twins x(dtype, shape, access == Access::copy ? Layout::packed : Layout::transposed);
        CHECK(check_both(x, claim, access, [](SquareModel&) {}).status == Status::pass);
        const Report report =
            check_both(x, claim, access, [](SquareModel& model) { model.slope = one_wrong; });
        REQUIRE(report.status == Status::fail);
        CHECK(report.findings.at(0).index == Shape{17, 5});
      }
    }
  }
}

TEST_CASE("rows, columns and max_memory restrict a check as on the CPU") {
  const Twins x(DType::float32, {1100, 64});
  for (Index row : {17, 18}) {
    const auto prepare = [&](SquareModel& model) {
      model.slope = one_wrong;
      model.problem.variables[0].rows = {900, 3, row, -1};
      model.problem.variables[0].cols = {0, 5, 6, 63};
    };
    const Report report =
        check_both(x, Claim::given, Access::in_place, prepare, {.max_memory = 32});
    CHECK(report.status == (row == 17 ? Status::fail : Status::pass));
  }
}

TEST_CASE("the cause and the largest entries are the CPU's") {
  const Twins x(DType::float64, shape);
  const auto halve = [](SquareModel& model) { model.slope = [](Index, double v) { return v; }; };
  CHECK(check_both(x, Claim::given, Access::copy, halve).cause.value().kind == "scaled");

  const auto values = values_of(x.host);
  const Index top =
      std::ranges::max_element(values, {}, [](double v) { return std::abs(v); }) - values.begin();
  const Report report = check_both(x, Claim::given, Access::copy, halve, {largest(1)});
  CHECK(report.findings.at(0).index == Shape{top / 64, top % 64});
}

TEST_CASE("a claim may lie elsewhere than x") {
  const Twins x(DType::float32, shape);
  const Report report = check_both(x, Claim::vjp, Access::copy, [](SquareModel& model) {
    model.slope = one_wrong;
    model.claim_device = model.claim_device ? nullptr : &cuda::device();
  });
  CHECK(report.findings.at(0).index == Shape{17, 5});
}

TEST_CASE("x is put back when a check is stopped") {
  const Twins x(DType::float32, {1100, 64});
  SquareModel model(x.gpu, Claim::given, Access::in_place);
  model.on_call = [&] {
    if (!x.agree()) throw Abort{std::make_exception_ptr(std::domain_error("stop"))};
  };
  CHECK_THROWS_AS(check(model.problem, model), std::domain_error);
  CHECK(x.agree());
}

TEST_CASE("check takes device views, and hands f and the backward pass device arrays") {
  const Twins twins(DType::float32, shape);
  const Array x = cuda::view(static_cast<float*>(twins.gpu.data), shape);
  const OwnedArray out = OwnedArray::empty(x.dtype, shape, x.device);
  const auto scaled_by = [&](double factor) {
    return [&out, factor](const Array& values) {
      cuda::convert(out.array, values, factor);
      return out.array;
    };
  };
  const OwnedArray grad = copy_to(x.device, scaled_by(2)(x));
  const auto loss = [](const Array& at) { return ops::squarenorm(at); };
  CHECK(check(loss, x, grad.array).status == Status::pass);
  CHECK(check(loss, x, x).status == Status::fail);

  const auto backward = [&](const Array&, const Array& u) {
    cuda::convert(grad.array, u, 3);
    return grad.array;
  };
  CHECK(check(scaled_by(3), x, vjp(backward)).status == Status::pass);
  CHECK(check(scaled_by(4), x, vjp(backward)).status == Status::fail);
  CHECK(twins.agree());
}

TEST_CASE("numerical_gradient measures an array on a GPU") {
  const Twins x(DType::float64, {20});
  SquareModel model(x.gpu, Claim::given, Access::in_place);
  const OwnedArray out = OwnedArray::empty(DType::float64, {20});
  numerical_gradient(model.problem, model, {&out.array, 1});
  const auto slopes = values_of(out.array), values = values_of(x.host);
  for (Index i = 0; i < 20; ++i) CHECK(slopes[i] == doctest::Approx(2 * values[i]));
}

}  // namespace
}  // namespace gradcheck
