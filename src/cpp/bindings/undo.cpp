// A `with` block that puts things back. Python code can be interrupted between any two of its
// lines, a `finally` clause included; the interpreter looks for no signal on its way in here.
#include <optional>
#include <vector>

#include "bindings/bindings.hpp"

namespace gradcheck::python {
namespace {

class Undo {
 public:
  void push(py::object step, py::args arguments) {
    steps_.emplace_back(std::move(step), std::move(arguments));
  }

  // Runs every step to its end, the latest first, and only then raises what disturbed them.
  void run() {
    std::optional<py::error_already_set> first_error;
    for (; !steps_.empty(); steps_.pop_back()) {
      const auto [step, arguments] = steps_.back();
      // A signal handler may raise anything, so an ordinary error too earns a second attempt.
      for (int attempts = 2; attempts > 0;) {
        if (py::reinterpret_steal<py::object>(PyObject_CallObject(step.ptr(), arguments.ptr())))
          break;
        if (PyErr_ExceptionMatches(PyExc_Exception)) --attempts;
        py::error_already_set error;
        if (!first_error) first_error = std::move(error);
      }
    }
    if (first_error) throw *first_error;
  }

 private:
  std::vector<std::pair<py::object, py::tuple>> steps_;
};

}  // namespace

void register_undo(py::module_& module) {
  py::class_<Undo>(module, "Undo")
      .def(py::init<>())
      .def("push", &Undo::push)
      .def("__enter__", [](py::object self) { return self; })
      .def("__exit__", [](Undo& undo, const py::args&) { undo.run(); });
}

}  // namespace gradcheck::python
