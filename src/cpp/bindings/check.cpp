// The engine, run on a Model that calls back into Python.
#include "bindings/check.hpp"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/executor.hpp"
#include "bindings/native.hpp"

namespace gradcheck::python {
namespace {

// From None, an array or a SparseGradient.
Gradient to_gradient(py::handle claim, const Buffer& owner) {
  if (claim.is_none()) return {};
  const bool is_sparse = !py::isinstance<py::array>(claim) && py::isinstance<Gradient>(claim);
  Gradient gradient = is_sparse ? claim.cast<Gradient>() : Gradient{.values = to_array(claim)};
  gradient.owner = owner;
  return gradient;
}

// Ctrl-C, an exit and a lack of memory say nothing about the domain of f, or the types it takes.
[[noreturn]] void rethrow(const py::error_already_set& error) {
  if (error.matches(PyExc_Exception) && !error.matches(PyExc_MemoryError)) throw error;
  throw Abort{std::make_exception_ptr(error)};
}

template <class... Args>
py::object call_back(const py::object& function, const Args&... args) {
  try {
    return function(args...);
  } catch (const py::error_already_set& error) {
    rethrow(error);
  }
}

// The GIL is held throughout: every few microseconds to milliseconds the engine is back in Python,
// where other threads get their turn.
class PythonModel final : public Model {
 public:
  explicit PythonModel(const py::object& callbacks)
      : callbacks_(callbacks),
        evaluate_(callbacks.attr("evaluate")),
        flatten_(callbacks.attr("flatten")),
        progress_(callbacks.attr("progress")) {
    if (const py::object dispatcher = callbacks.attr("dispatcher"); !dispatcher.is_none())
      executor_.emplace(dispatcher);
  }

  Evaluator* evaluator() override { return executor_ ? &*executor_ : nullptr; }

  std::span<const Array> evaluate() override { return call(evaluate_); }
  std::span<const Array> evaluate_at_x() override { return call(callbacks_.attr("evaluate_at_x")); }

  std::span<const Array> call(const py::object& f) {
    PyObject* result = PyObject_CallNoArgs(f.ptr());
    if (!result) rethrow(py::error_already_set());
    result_ = py::reinterpret_steal<py::object>(result);
    if (std::exchange(has_evaluated_, true)) {
      if (py::type::handle_of(result_).is(float32_)) {
        float_ = static_cast<float>(PyFloat_AsDouble(result));
        return {&float_view_, 1};
      }
      if (PyFloat_Check(result)) {
        double_ = PyFloat_AS_DOUBLE(result);
        return {&double_view_, 1};
      }
    }
    take_outputs(call_back(flatten_, result_));
    return outputs_;
  }

  std::vector<Gradient> pull_back(std::span<const Array> upstream, bool scatter) override {
    py::list weights;
    for (const Array& array : upstream) weights.append(view_of(array));
    const auto claims =
        std::make_shared<py::list>(call_back(callbacks_.attr("pull_back"), weights, scatter));
    std::vector<Gradient> gradients;
    gradients.reserve(claims->size());
    for (py::handle claim : *claims) gradients.push_back(to_gradient(claim, claims));
    for (auto [number, rounding] : callbacks_.attr("roundings").cast<py::dict>())
      gradients.at(number.cast<std::size_t>()).rounding = rounding.cast<double>();
    return gradients;
  }

  std::span<const Array> push_forward() override {
    take_outputs(call_back(callbacks_.attr("push_forward")));
    return outputs_;
  }

  std::optional<Counterpart> widened(DType dtype) override { return counterpart("widened", dtype); }
  std::optional<Counterpart> reference(std::optional<DType> dtype) override {
    return counterpart("reference", dtype);
  }

  void restrict(std::span<const Variable> variables) override {
    py::dict rows;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      if (const Variable& one = variables[i]; one.is_unread_elsewhere)
        rows[py::int_(i)] = py::array_t<Index>(std::ssize(*one.rows), one.rows->data());
    }
    call_back(callbacks_.attr("restrict"), rows);
  }

  void poll(const Coverage& so_far) override {
    try {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      if (!progress_.is_none()) progress_(so_far.examined, so_far.total);
    } catch (const py::error_already_set&) {
      throw Abort{std::current_exception()};
    }
  }

 private:
  std::optional<Counterpart> counterpart(const char* kind, std::optional<DType> dtype) {
    const py::object claim = call_back(callbacks_.attr("counterparts").attr(kind), dtype);
    if (claim.is_none()) return std::nullopt;
    const auto model = std::make_shared<PythonModel>(claim);
    return Counterpart{{model, &claim.attr("problem").cast<const Problem&>()}, model};
  }

  void take_outputs(py::list arrays) {
    outputs_.clear();
    for (py::handle array : arrays) outputs_.push_back(to_array(array));
    result_ = std::move(arrays);
  }

  py::object callbacks_, evaluate_, flatten_, progress_, result_;
  std::vector<Array> outputs_;
  std::optional<ExecutorEvaluator> executor_;

  // A lone number from f is read without a call back into Python.
  const py::object float32_ = py::dtype::of<float>().attr("type");
  double double_ = 0;
  float float_ = 0;
  const Array double_view_{&double_}, float_view_{&float_, DType::float32};
  bool has_evaluated_ = false;
};

// Runs job(model), without the GIL if f is native.
template <class Job>
auto with_model(const Problem& problem, const py::object& callbacks, Job job) {
  PythonModel python(callbacks);
  const py::object loss = callbacks.attr("function").attr("native_loss");
  if (loss.is_none()) return job(python);
  NativeModel native(loss.cast<NativeLoss>(), problem.variables.at(0).work, python);
  const py::gil_scoped_release released;
  return job(native);
}

}  // namespace

Report check(const Problem& problem, const py::object& claim, const Options& options) {
  return with_model(problem, claim,
                    [&](Model& model) { return gradcheck::check(problem, model, options); });
}

void register_check(py::module_& module) {
  using namespace py::literals;
  module.def("check", &python::check, "problem"_a, "claim"_a, "options"_a);
  module.def(
      "numerical_gradient",
      [](const Problem& problem, const py::object& callbacks, const py::list& out,
         const Options& options) {
        std::vector<Array> arrays;
        for (py::handle array : out) arrays.push_back(to_array(array));
        with_model(problem, callbacks,
                   [&](Model& model) { numerical_gradient(problem, model, arrays, options); });
      },
      "problem"_a, "claim"_a, "out"_a, "options"_a);
}

}  // namespace gradcheck::python
