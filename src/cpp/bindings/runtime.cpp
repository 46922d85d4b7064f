#include <gradcheck/runtime.hpp>

#include <pybind11/stl.h>

#include "bindings/bindings.hpp"

namespace gradcheck::python {

void register_runtime(py::module_& module) {
  module.def("num_threads", &num_threads);
  module.def("set_num_threads", &set_num_threads);
  module.def("instruction_sets", &instruction_sets);
  module.def("instruction_set", &instruction_set);
  module.def("set_instruction_set", &set_instruction_set);
}

}  // namespace gradcheck::python
