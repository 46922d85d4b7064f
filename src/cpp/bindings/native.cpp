#include "bindings/native.hpp"

#include <gradcheck/transfer.hpp>

#include "bindings/bindings.hpp"
#include "engine/memory/backend.hpp"

namespace gradcheck::python {

NativeCall::NativeCall(const NativeLoss& loss, const Array& x)
    : loss_(loss),
      x_(x),
      packed_(x),
      size_(x.size()),
      result_(loss.is_float ? Array{&float_, DType::float32} : Array{&double_}) {
  if (x.dtype != result_.dtype || x.device) {
    throw py::type_error(std::string("the native f reads ") + name(result_.dtype) +
                         " in host memory; pass x as such a NumPy array");
  }
  if (x.is_packed()) return;
  storage_ = allocate(nullptr, size_ * item_size(x.dtype));
  packed_ = Array::packed(storage_.get(), x.dtype, x.shape);
}

template <class T>
void NativeCall::call(T& result) {
  const auto function = reinterpret_cast<T (*)(const T*, std::int64_t, void*)>(loss_.function);
  result =
      function(static_cast<const T*>(packed_.data), size_, reinterpret_cast<void*>(loss_.data));
}

std::span<const Array> NativeCall::operator()() {
  if (storage_) backend_for(x_).copy({&packed_}, {&x_}, {0, size_});
  loss_.is_float ? call(float_) : call(double_);
  return {&result_, 1};
}

std::vector<Gradient> NativeModel::pull_back(std::span<const Array> upstream, bool scatter) {
  const py::gil_scoped_acquire gil;
  std::vector<Gradient> gradients = python_.pull_back(upstream, scatter);
  // The engine lets go of the claim's Python objects while it does not hold the GIL.
  for (Gradient& gradient : gradients) {
    gradient.owner = Buffer(nullptr, [owner = std::move(gradient.owner)](void*) mutable {
      const py::gil_scoped_acquire again;
      owner.reset();
    });
  }
  return gradients;
}

std::span<const Array> NativeModel::push_forward() {
  const py::gil_scoped_acquire gil;
  return python_.push_forward();
}

void NativeModel::restrict(std::span<const Variable> variables) {
  const py::gil_scoped_acquire gil;
  python_.restrict(variables);
}

void NativeModel::poll(const Coverage& so_far) {
  using namespace std::chrono_literals;
  if (skips_-- > 0) return;
  // Even the clock costs more than a nearly free f, so in a quick loop most calls skip it.
  const Clock::time_point now = Clock::now();
  skips_ = now - std::exchange(looked_, now) < 20us ? 15 : 0;
  // A busy Python thread keeps the GIL for 5 ms after it is asked for.
  if (now - polled_ < 50ms) return;
  const py::gil_scoped_acquire gil;
  python_.poll(so_far);
  polled_ = Clock::now();
}

Evaluation NativeModel::replicate(std::span<Variable> variables) {
  Variable& variable = variables.front();
  const OwnedArray own = OwnedArray::empty(variable.x.dtype, variable.x.shape);
  variable.work = own.array;
  return [own, call = std::make_shared<NativeCall>(loss_, own.array)] { return (*call)(); };
}

void register_native(py::module_& module) {
  py::class_<NativeLoss>(module, "NativeLoss")
      .def(py::init<std::uintptr_t, std::uintptr_t, bool>())
      .def("__call__", [](const NativeLoss& loss, py::handle x) {
        NativeCall call(loss, to_array(x));
        const py::gil_scoped_release released;  // as the loss was promised
        const void* value = call().front().data;
        return loss.is_float ? *static_cast<const float*>(value)
                             : *static_cast<const double*>(value);
      });
}

}  // namespace gradcheck::python
