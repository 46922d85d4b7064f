#include "bindings/bindings.hpp"

PYBIND11_MODULE(_core, module) {
  using namespace gradcheck::python;
  module.doc() = "The C++ core of gradcheck_ext. Private: use the gradcheck_ext package.";
  register_runtime(module);
}
