// A compiled loss, and a Model that calls it while the GIL is released.
#pragma once

#include <gradcheck/problem.hpp>

#include <chrono>

namespace gradcheck::python {

struct NativeLoss {
  std::uintptr_t function = 0;
  std::uintptr_t data = 0;
  bool is_float = false;
};

// One loss bound to one array.
class NativeCall {
 public:
  NativeCall(const NativeLoss& loss, const Array& x);
  NativeCall(const NativeCall&) = delete;

  std::span<const Array> operator()();

 private:
  template <class T>
  void call(T& result);

  NativeLoss loss_;
  Array x_, packed_;  // the same, unless x has to be gathered before each call
  Buffer storage_;
  Index size_;
  double double_ = 0;
  float float_ = 0;
  Array result_;
};

// To be used without the GIL. It is taken for the claim, which `python` gives, and now and then
// to look for Ctrl-C.
class NativeModel final : public Model {
 public:
  NativeModel(const NativeLoss& loss, const Array& x, Model& python)
      : loss_(loss), call_(loss, x), python_(python) {}

  std::span<const Array> evaluate() override { return call_(); }
  std::vector<Gradient> pull_back(std::span<const Array> upstream, bool scatter) override;
  std::span<const Array> push_forward() override;
  void restrict(std::span<const Variable> variables) override;
  void poll(const Coverage& so_far) override;
  Evaluation replicate(std::span<Variable> variables) override;
  Evaluator* evaluator() override { return python_.evaluator(); }

 private:
  using Clock = std::chrono::steady_clock;

  NativeLoss loss_;
  NativeCall call_;
  Model& python_;
  Clock::time_point looked_ = Clock::now(), polled_ = looked_;
  int skips_ = 0;
};

}  // namespace gradcheck::python
