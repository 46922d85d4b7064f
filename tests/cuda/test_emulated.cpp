// What only the emulator can see or bring about.
#include "emulator.hpp"
#include "square_model.hpp"

namespace gradcheck {
namespace {

Array on_stream(const Array& array, cuda::Stream stream) {
  return cuda::view(array.data, array.dtype, array.shape, array.strides, stream);
}

TEST_CASE("only scalars cross to the host, for a pass and for a failure") {
  const Twins x(DType::float32, {2000, 64});
  for (double factor : {2, 1}) {
    SquareModel model(x.gpu, Claim::given, Access::in_place);
    model.slope = [=](Index, double value) { return factor * value; };
    const std::size_t before = emulator_downloaded();
    CHECK(check(model.problem, model).status == (factor == 2 ? Status::pass : Status::fail));
    CHECK(emulator_downloaded() - before < x.gpu.size() * sizeof(float) / 10);
  }
}

TEST_CASE("work is queued on the caller's stream") {
  const Twins w(DType::float32, {100});
  const Array view = on_stream(w.gpu, reinterpret_cast<cuda::Stream>(0x100));
  ops::assign(view, 3.);
  CHECK(w.agree());  // read on the default stream, which does not wait for it
  cuda::synchronize(*view.device);
  CHECK(values_of(w.gpu) == std::vector<double>(100, 3));
}

TEST_CASE("f sees each step even on another stream") {
  const Twins x(DType::float64, {300});
  SquareModel model(on_stream(x.gpu, cudaStreamPerThread), Claim::given, Access::in_place);
  model.on_call = [&] { CHECK(values_of(x.gpu) == values_of(model.problem.variables[0].work)); };
  CHECK(check(model.problem, model).status == Status::pass);
}

TEST_CASE("a second GPU is used without changing the caller's current one") {
  const Twins x(DType::float32, {300});
  const OwnedArray second = copy_to(&cuda::device(nullptr, 1), x.host);
  CHECK(on_stream(second.array, nullptr).device == second.array.device);
  SquareModel model(second.array, Claim::vjp, Access::in_place);
  model.on_call = [] { CHECK(&cuda::device() == &cuda::device(nullptr, 0)); };
  CHECK(check(model.problem, model).status == Status::pass);
}

TEST_CASE("x is put back though the GPU has run out of memory") {
  const Twins x(DType::float32, {40000, 2});
  const Array fresh = on_stream(x.gpu, reinterpret_cast<cuda::Stream>(0x200));
  SquareModel model(fresh, Claim::given, Access::in_place);
  auto& rows = model.problem.variables[0].rows.emplace();
  for (Index row = 0; row < 40000; row += 2) rows.push_back(row);
  model.on_call = [&] {
    if (x.agree()) return;
    emulator_refuse_memory(true);
    throw Abort{std::make_exception_ptr(std::bad_alloc())};
  };
  CHECK_THROWS_AS(check(model.problem, model), std::bad_alloc);
  CHECK_THROWS_WITH(cuda::device().allocate(1), doctest::Contains("out of memory"));
  emulator_refuse_memory(false);
  CHECK(x.agree());
}

TEST_CASE("a fault in a kernel of f throws, and does not abort") {
  const Twins x(DType::float32, {300});
  SquareModel model(x.gpu, Claim::given, Access::in_place);
  model.on_call = [&, calls = 0]() mutable { emulator_break(++calls > 1); };
  CHECK_THROWS_WITH(check(model.problem, model), doctest::Contains("illegal memory access"));
  emulator_break(false);
}

TEST_CASE("the emulator refuses a kernel that is given a host address") {
  const Twins w(DType::float32, {100});
  Array disguised = w.host;
  disguised.device = w.gpu.device;
  CHECK_THROWS_WITH(ops::assign(disguised, 1.), doctest::Contains("illegal memory access"));
}

}  // namespace
}  // namespace gradcheck
