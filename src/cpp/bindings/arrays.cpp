#include <gradcheck/cuda.hpp>

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"

namespace gradcheck::python {
namespace {

DType real_type(const py::dtype& dtype) {
  const bool is_complex = dtype.kind() == 'c';
  const auto size = dtype.itemsize() / (is_complex ? 2 : 1);
  const char kind = is_complex ? 'f' : dtype.kind();
  if (kind == 'f' && size == 8) return DType::float64;
  if (kind == 'f' && size == 4) return DType::float32;
  if (kind == 'f' && size == 2) return DType::float16;
  if (kind == 'V' && size == 2) return DType::bfloat16;  // to NumPy it is two opaque bytes
  if (kind == 'i' && size == 8) return DType::int64;
  if (kind == 'i' && size == 4) return DType::int32;
  throw py::type_error("arrays of dtype " + py::str(dtype).cast<std::string>() +
                       " are not supported");
}

Array as_reals(void* data, const py::dtype& dtype, Shape shape, Shape strides) {
  Array array{data, real_type(dtype), std::move(shape), std::move(strides)};
  if (dtype.kind() == 'c') {
    array.shape.push_back(2);
    array.strides.push_back(item_size(array.dtype));
  }
  return array;
}

Array to_device_array(py::handle object) {
  if (py::isinstance<Array>(object)) return object.cast<Array>();
  const Array array =
      as_reals(reinterpret_cast<void*>(address_of(object)), dtype_of(object),
               object.attr("shape").cast<Shape>(), object.attr("strides").cast<Shape>());
  return cuda::view(array.data, array.dtype, array.shape, array.strides,
                    reinterpret_cast<cuda::Stream>(object.attr("stream").cast<std::uintptr_t>()));
}

}  // namespace

py::dtype dtype_of(py::handle object) {
  if (!py::isinstance<py::array>(object)) return object.attr("dtype").cast<py::dtype>();
  return py::reinterpret_borrow<py::array>(object).dtype();
}

std::uintptr_t address_of(py::handle object) {
  if (!py::isinstance<py::array>(object)) return object.attr("address").cast<std::uintptr_t>();
  return reinterpret_cast<std::uintptr_t>(py::reinterpret_borrow<py::array>(object).data());
}

Array to_array(py::handle object) {
  if (!py::isinstance<py::array>(object)) return to_device_array(object);
  const auto array = py::reinterpret_borrow<py::array>(object);
  return as_reals(const_cast<void*>(array.data()), array.dtype(),
                  Shape(array.shape(), array.shape() + array.ndim()),
                  Shape(array.strides(), array.strides() + array.ndim()));
}

py::object view_of(const Array& array) {
  if (array.device) return py::cast(array);
  // With any base object at all, NumPy does not copy.
  return py::array_t<double>(array.shape, static_cast<const double*>(array.data), py::none());
}

}  // namespace gradcheck::python
