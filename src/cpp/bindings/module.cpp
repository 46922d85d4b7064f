#include "bindings/bindings.hpp"

PYBIND11_MODULE(_core, module) {
  using namespace gradcheck::python;
  module.doc() = "The C++ core of gradcheck_ext. Private: use the gradcheck_ext package.";
  register_problem(module);
  register_check(module);
  register_cuda(module);
  register_checkgrad(module);
  register_native(module);
  register_executor(module);
  register_files(module);
  register_report(module);
  register_runtime(module);
  register_ops(module);
  register_testing(module);
  register_layout(module);
  register_undo(module);
  register_variable(module);
}
