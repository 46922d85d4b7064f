// The engine's types, and a Model that calls back into Python.
#include <gradcheck/problem.hpp>

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "bindings/executor.hpp"
#include "bindings/native.hpp"

namespace gradcheck::python {
namespace {

using Indices = py::array_t<Index, py::array::c_style>;

std::optional<std::vector<Index>> to_indices(py::handle indices) {
  if (indices.is_none()) return std::nullopt;
  const auto array = indices.cast<Indices>();
  return std::vector<Index>(array.data(), array.data() + array.size());
}

// From the fields of gradcheck_ext._variables.Variable.
Variable to_variable(const py::tuple& fields) {
  return {fields[0].cast<std::string>(),
          to_array(fields[1]),
          to_array(fields[2]),
          static_cast<Access>(fields[3].cast<int>()),
          fields[4].cast<bool>(),
          fields[5].cast<bool>(),
          to_indices(fields[6]),
          to_indices(fields[7]),
          fields[8].is_none() ? Array{} : to_array(fields[8])};
}

// From None, an array, or the fields of gradcheck_ext._gradients.Runs.
Gradient to_gradient(py::handle claim, const Buffer& owner) {
  if (claim.is_none()) return {};
  if (!py::isinstance<py::tuple>(claim)) return {to_array(claim), {}, 0, {}, owner};
  const auto fields = py::reinterpret_borrow<py::tuple>(claim);
  return {to_array(fields[1]), to_array(fields[0]), fields[2].cast<Index>(), *to_indices(fields[3]),
          owner};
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
    if (!result) {
      // Ctrl-C, an exit and a lack of memory say nothing about the domain of f.
      const bool ordinary =
          PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_MemoryError);
      if (ordinary) throw py::error_already_set();
      throw Abort{std::make_exception_ptr(py::error_already_set())};
    }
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
    take_outputs(flatten_(result_));
    return outputs_;
  }

  std::vector<Gradient> pull_back(std::span<const Array> upstream, bool scatter) override {
    py::list weights;
    for (const Array& array : upstream) weights.append(view_of(array));
    const auto claims = std::make_shared<py::list>(callbacks_.attr("pull_back")(weights, scatter));
    std::vector<Gradient> gradients;
    for (py::handle claim : *claims) gradients.push_back(to_gradient(claim, claims));
    return gradients;
  }

  std::span<const Array> push_forward() override {
    take_outputs(callbacks_.attr("push_forward")());
    return outputs_;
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

void register_inputs(py::module_& module) {
  // Plain integers, which cost nothing to import or to pass.
  const auto constant = [&](const char* name, auto value) {
    module.attr(name) = static_cast<int>(value);
  };
  constant("COPY", Access::copy);
  constant("IN_PLACE", Access::in_place);
  constant("MAPPED", Access::mapped);
  constant("GIVEN", Claim::given);
  constant("GRAD", Claim::grad);
  constant("VJP", Claim::vjp);
  constant("JVP", Claim::jvp);
  constant("NO_REDUCTION", Reduce::none);
  constant("SUM", Reduce::sum);
  constant("MEAN", Reduce::mean);
  constant("SAMPLE", OneByOne::Choice::sample);
  constant("LARGEST", OneByOne::Choice::largest);
  constant("ALL", OneByOne::Choice::all);
  constant("BFLOAT16", DType::bfloat16);
  constant("FLOAT16", DType::float16);
  constant("FLOAT64", DType::float64);

  module.def("address", [](const py::object& array) {
    if (!py::isinstance<py::array>(array)) return array.attr("address").cast<std::uintptr_t>();
    return reinterpret_cast<std::uintptr_t>(py::reinterpret_borrow<py::array>(array).data());
  });

  py::class_<Problem>(module, "Problem")
      .def(py::init([](const py::list& variables, int claim, int reduce, bool reads_argument,
                       bool skip_non_finite_outputs, bool count_outside, int inner_precision) {
             Problem problem{{},
                             static_cast<Claim>(claim),
                             static_cast<Reduce>(reduce),
                             reads_argument,
                             skip_non_finite_outputs,
                             count_outside,
                             static_cast<DType>(inner_precision)};
             for (py::handle fields : variables)
               problem.variables.push_back(to_variable(fields.cast<py::tuple>()));
             return problem;
           }),
           py::keep_alive<1, 2>())
      .def("learn", [](Problem& problem, bool reads_argument, int inner_precision) {
        problem.reads_argument = reads_argument;
        problem.inner_precision = static_cast<DType>(inner_precision);
      });

  py::class_<Options>(module, "Options")
      .def(py::init(
          [](const std::optional<std::tuple<int, Index, std::optional<double>, double>>& one_by_one,
             std::optional<double> rtol, std::uint64_t seed, std::optional<Index> max_evals,
             std::optional<Index> max_memory, int workers) {
            Options options{Sweep{}, rtol, seed, max_evals, max_memory, workers};
            if (one_by_one) {
              const auto [choice, count, step, atol] = *one_by_one;
              options.policy = OneByOne{static_cast<OneByOne::Choice>(choice), count, step, atol};
            }
            return options;
          }));
}

}  // namespace

void register_check(py::module_& module) {
  register_inputs(module);
  module.def(
      "check", [](const Problem& problem, const py::object& callbacks, const Options& options) {
        return to_python(with_model(problem, callbacks,
                                    [&](Model& model) { return check(problem, model, options); }));
      });
  module.def("numerical_gradient", [](const Problem& problem, const py::object& callbacks,
                                      const py::list& out, const Options& options) {
    std::vector<Array> arrays;
    for (py::handle array : out) arrays.push_back(to_array(array));
    with_model(problem, callbacks,
               [&](Model& model) { numerical_gradient(problem, model, arrays, options); });
  });
}

}  // namespace gradcheck::python
