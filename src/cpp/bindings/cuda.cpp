#include <gradcheck/cuda.hpp>

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/bindings.hpp"
#include "toolkit/elementwise.hpp"

namespace gradcheck::python {
namespace {

void elementwise(std::string_view name, py::handle out, py::handle first, py::handle second) {
  using namespace toolkit;
  const auto* signature = std::ranges::find(signatures, name, &Signature::name);
  if (signature == std::end(signatures)) throw py::value_error("there is no such operation");
  const auto operand = [](py::handle value, Array& array) {
    return PyFloat_Check(value.ptr()) ? ops::Operand(value.cast<double>())
                                      : ops::Operand(array = to_array(value));
  };
  Array a, b;
  apply(static_cast<Op>(signature - signatures), to_array(out), operand(first, a),
        operand(second, b));
}

// The last axis of a complex array holds its two parts.
Array imaginary_parts(Array array) {
  array.data = static_cast<std::byte*>(array.data) + array.strides.back();
  array.shape.back() = 1;
  return array;
}

}  // namespace

void register_cuda(py::module_& parent) {
  py::module_ module = parent.def_submodule("cuda");
  py::class_<Array>(module, "Weights");  // the engine's own, which Python only hands back
  module.def("is_built", &cuda::is_built);
  module.def("why_unavailable", &cuda::why_unavailable);
  module.def("elementwise", elementwise);
  module.def("convert", [](py::handle to, py::handle from, double factor, bool conjugate) {
    const Array target = to_array(to);
    cuda::convert(target, to_array(from), factor);
    if (conjugate) cuda::convert(imaginary_parts(target), imaginary_parts(target), -1);
  });
  module.def("sum_rows", [](py::handle to, py::handle from, Indices order, Indices ends) {
    cuda::sum_rows(to_array(to), to_array(from), std::span(order.data(), order.size()),
                   std::span(ends.data(), ends.size()));
  });
  module.def("synchronize", [](py::handle array) { cuda::synchronize(*to_array(array).device); });
}

}  // namespace gradcheck::python
