#include <gradcheck/checkgrad.hpp>

#include <pybind11/stl.h>

#include "bindings/check.hpp"

namespace gradcheck::python {

void register_checkgrad(py::module_& module) {
  using detail::Spot;
  using namespace py::literals;
  py::class_<Spot>(module, "Spot")
      .def(py::init<std::string, Index, std::optional<std::vector<Index>>, bool>(), "mark"_a,
           "iteration"_a, "indexes"_a, "by_row"_a)
      .def("entry", &Spot::entry)
      .def_static("report_on_nothing", &Spot::report_on_nothing)
      .def("check", [](const Spot& spot, const Problem& problem, const py::object& claim) {
        return spot.check(
            problem.variables.at(0),
            [&](const Problem& entry, const Options& options) {
              return python::check(entry, claim, options);
            },
            [](const std::string& line) { py::print(line, "end"_a = ""); });
      });
}

}  // namespace gradcheck::python
