#include <gradcheck/checkgrad.hpp>

#include <pybind11/stl.h>

#include "bindings/bindings.hpp"

namespace gradcheck::python {

void register_checkgrad(py::module_& module) {
  using detail::Spot;
  py::class_<Spot>(module, "Spot")
      .def(py::init<std::string, Index, std::optional<std::vector<Index>>, bool>())
      .def("entry", &Spot::entry)
      .def("line", &Spot::line)
      .def_static("report_on_nothing", [] { return to_python(Spot::report_on_nothing()); });
}

}  // namespace gradcheck::python
