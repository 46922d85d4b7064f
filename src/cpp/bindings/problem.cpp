// What the engine is given.
#include <gradcheck/problem.hpp>

#include <pybind11/native_enum.h>
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/variable.hpp"
#include "engine/memory/workspace.hpp"
#include "support/pages.hpp"

namespace gradcheck::python {
namespace {

using namespace py::literals;

void register_enums(py::module_& module) {
  py::native_enum<Access>(module, "Access", "enum.IntEnum")
      .value("COPY", Access::copy)
      .value("IN_PLACE", Access::in_place)
      .value("MAPPED", Access::mapped)
      .finalize();
  py::native_enum<Claim>(module, "ClaimKind", "enum.IntEnum")
      .value("GIVEN", Claim::given)
      .value("GRAD", Claim::grad)
      .value("VJP", Claim::vjp)
      .value("JVP", Claim::jvp)
      .finalize();
  py::native_enum<Reference>(module, "Reference", "enum.IntEnum")
      .value("NONE", Reference::none)
      .value("FUNCTION", Reference::function)
      .value("DERIVATIVE", Reference::derivative)
      .finalize();
  py::native_enum<Reduce>(module, "Reduce", "enum.IntEnum")
      .value("NONE", Reduce::none)
      .value("SUM", Reduce::sum)
      .value("MEAN", Reduce::mean)
      .finalize();
  py::native_enum<OneByOne::Choice>(module, "Choice", "enum.IntEnum")
      .value("SAMPLE", OneByOne::Choice::sample)
      .value("LARGEST", OneByOne::Choice::largest)
      .value("ALL", OneByOne::Choice::all)
      .finalize();
  py::native_enum<DType>(module, "DType", "enum.IntEnum")
      .value("BFLOAT16", DType::bfloat16)
      .value("FLOAT16", DType::float16)
      .value("FLOAT32", DType::float32)
      .value("FLOAT64", DType::float64)
      .finalize();
}

void register_options(py::module_& module) {
  py::class_<Sweep>(module, "Sweep").def(py::init<>());
  py::class_<OneByOne>(module, "OneByOne")
      .def(py::init<OneByOne::Choice, Index, std::optional<double>, double>(), "choice"_a,
           "count"_a, "step"_a, "atol"_a);
  py::class_<Options>(module, "Options")
      .def(py::init<>())
      .def_readwrite("policy", &Options::policy)
      .def_readwrite("rtol", &Options::rtol)
      .def_readwrite("seed", &Options::seed)
      .def_readwrite("max_evals", &Options::max_evals)
      .def_readwrite("max_memory", &Options::max_memory)
      .def_readwrite("workers", &Options::workers)
      .def_readwrite("resolution", &Options::resolution);
}

}  // namespace

void register_problem(py::module_& module) {
  register_enums(module);
  register_options(module);
  module.attr("GUARD_BYTES") = guard_bytes;
  module.attr("LAZY_BYTES") = pages::can_close ? least_lazy_bytes : INT64_MAX;

  py::class_<Gradient>(module, "SparseGradient")
      .def(py::init([](py::handle values, py::handle starts, Index run_length,
                       const Indices& repeated_rows) {
             return Gradient{to_array(values),
                             to_array(starts),
                             run_length,
                             {repeated_rows.data(), repeated_rows.data() + repeated_rows.size()},
                             nullptr};
           }),
           "values"_a, "starts"_a, "run_length"_a, "repeated_rows"_a, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>());

  py::class_<Problem>(module, "Problem")
      .def(py::init([](const py::list& inputs) {
             Problem problem;
             problem.variables.reserve(inputs.size());
             for (py::handle input : inputs)
               problem.variables.push_back(input.cast<Input&>().view());
             return problem;
           }),
           "variables"_a, py::keep_alive<1, 2>())
      .def_readwrite("claim", &Problem::claim)
      .def_readwrite("reduce", &Problem::reduce)
      .def_readwrite("reads_argument", &Problem::reads_argument)
      .def_readwrite("skip_non_finite_outputs", &Problem::skip_non_finite_outputs)
      .def_readwrite("claim_reads_record", &Problem::claim_reads_record)
      .def_readwrite("may_widen", &Problem::may_widen)
      .def_readwrite("reference", &Problem::reference)
      .def_readwrite("inner_precision", &Problem::inner_precision);
}

}  // namespace gradcheck::python
