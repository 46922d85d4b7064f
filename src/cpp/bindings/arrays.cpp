#include <gradcheck/cuda.hpp>

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"

namespace gradcheck::python {
namespace {

DType to_dtype(const py::dtype& dtype) {
  const auto size = dtype.itemsize();
  const char kind = dtype.kind();
  if (kind == 'f' && size == 8) return DType::float64;
  if (kind == 'f' && size == 4) return DType::float32;
  if (kind == 'f' && size == 2) return DType::float16;
  if (kind == 'u' && size == 2) return DType::bfloat16;
  if (kind == 'i' && size == 8) return DType::int64;
  if (kind == 'i' && size == 4) return DType::int32;
  throw py::type_error("arrays of dtype " + py::str(dtype).cast<std::string>() +
                       " are not supported");
}

Array to_gpu_array(py::handle object) {
  if (py::isinstance<Array>(object)) return object.cast<Array>();
  if (!py::hasattr(object, "for_core")) throw py::type_error("expected a NumPy array");
  const py::tuple fields = object.attr("for_core")();
  return cuda::view(reinterpret_cast<void*>(fields[0].cast<std::uintptr_t>()),
                    to_dtype(fields[1].cast<py::dtype>()), fields[2].cast<Shape>(),
                    fields[3].cast<Shape>(),
                    reinterpret_cast<cuda::Stream>(fields[4].cast<std::uintptr_t>()));
}

}  // namespace

Array to_array(py::handle object) {
  if (!py::isinstance<py::array>(object)) return to_gpu_array(object);
  const auto array = py::reinterpret_borrow<py::array>(object);
  return {const_cast<void*>(array.data()), to_dtype(array.dtype()),
          Shape(array.shape(), array.shape() + array.ndim()),
          Shape(array.strides(), array.strides() + array.ndim())};
}

py::object view_of(const Array& array) {
  if (array.device) return py::cast(array);
  // With any base object at all, NumPy does not copy.
  return py::array_t<double>(array.shape, static_cast<const double*>(array.data), py::none());
}

}  // namespace gradcheck::python
