#include <gradcheck/ops.hpp>

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <optional>

#include "bindings/bindings.hpp"
#include "toolkit/elementwise.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck::python {
namespace {

using namespace toolkit;

// Lets other Python threads run during a long pass. Winning the GIL back can take milliseconds,
// so a short pass keeps it.
template <class Pass>
auto run(const Array& array, const Pass& pass) {
  std::optional<py::gil_scoped_release> released;
  if (array.size() >= 1 << 14) released.emplace();
  return pass();
}

// The description of an array that the kernels can use as it is: a plain ndarray, aligned, and
// float32 or float64 in the machine's byte order. This is on the path of every call, so it reads
// NumPy's structures directly.
std::optional<Array> plain_array(py::handle object, bool written = false) {
  using Api = py::detail::npy_api;
  if (Py_TYPE(object.ptr()) != Api::get().PyArray_Type_) return std::nullopt;
  const auto& array = *py::detail::array_proxy(object.ptr());
  const auto& dtype = *py::detail::array_descriptor_proxy(array.descr);
  const int flags = Api::NPY_ARRAY_ALIGNED_ | (written ? Api::NPY_ARRAY_WRITEABLE_ : 0);
  const bool single = dtype.type_num == Api::NPY_FLOAT_;
  if ((array.flags & flags) != flags || dtype.byteorder != '=' ||
      (!single && dtype.type_num != Api::NPY_DOUBLE_)) {
    return std::nullopt;
  }
  return Array{array.data, single ? DType::float32 : DType::float64,
               Shape(array.dimensions, array.dimensions + array.nd),
               Shape(array.strides, array.strides + array.nd)};
}

// An input of a kernel: a plain array, a Python float, or neither.
struct Input {
  explicit Input(py::handle object) : array(plain_array(object)) {
    if (PyFloat_CheckExact(object.ptr())) number = PyFloat_AS_DOUBLE(object.ptr());
  }

  bool fits(DType dtype) const { return array ? array->dtype == dtype : number.has_value(); }
  ops::Operand operand() const { return array ? ops::Operand(*array) : ops::Operand(*number); }

  std::optional<Array> array;
  std::optional<double> number;
};

// Makes a NumPy array for `result` and points that at it. `result` arrives with the strides of an
// input, whose order of axes is kept, as in NumPy, so that both are walked from end to end.
py::object allocate_result(Array& result) {
  if (!result.is_packed()) {
    const bool is_broadcast = std::ranges::count(result.strides, 0) > 0;
    if (is_broadcast) result = Array::packed(nullptr, result.dtype, result.shape);
    const auto order = memory_order(result);
    const Array packed = Array::packed(nullptr, result.dtype, transposed(result, order).shape);
    for (std::size_t i = 0; i < order.size(); ++i) result.strides[order[i]] = packed.strides[i];
  }
  using Api = py::detail::npy_api;
  const Api& api = Api::get();
  const int type = result.dtype == DType::float32 ? Api::NPY_FLOAT_ : Api::NPY_DOUBLE_;
  PyObject* array = api.PyArray_NewFromDescr_(
      api.PyArray_Type_, api.PyArray_DescrFromType_(type), static_cast<int>(result.ndim()),
      reinterpret_cast<Py_intptr_t*>(result.shape.data()),
      reinterpret_cast<Py_intptr_t*>(result.strides.data()), nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  result.data = py::detail::array_proxy(array)->data;
  return py::reinterpret_steal<py::object>(array);
}

// Returns None, with nothing done, if an argument has to be converted first.
py::object elementwise(Op op, const Input& a, const Input& b, py::handle out) {
  if (!a.array && !b.array) return py::none();
  const Array& model = a.array ? *a.array : *b.array;
  if (!a.fits(model.dtype) || !b.fits(model.dtype)) return py::none();

  std::optional<Array> target = out.is_none() ? model : plain_array(out, true);
  if (!target || target->dtype != model.dtype) return py::none();
  if (out.is_none() && b.array && b.array->shape != model.shape) {
    target = broadcast(model, result_shape(op, model.shape, b.array->shape));
  }
  auto result = out.is_none() ? allocate_result(*target) : py::reinterpret_borrow<py::object>(out);
  run(*target, [&] { apply(op, *target, a.operand(), b.operand()); });
  if (out.is_none() && target->ndim() == 0) return result[py::tuple()];
  return result;
}

void register_elementwise(py::module_& module) {
  for (int i = 0; i < op_count; ++i) {
    const Op op{i};
    if (signatures[i].second) {
      module.def(signatures[i].name, [op](py::handle a, py::handle b, py::handle out) {
        return elementwise(op, Input(a), Input(b), out);
      });
    } else {
      module.def(signatures[i].name, [op](py::handle a, py::handle out) {
        const Input input(a);
        return elementwise(op, input, input, out);
      });
    }
  }
}

}  // namespace

void register_ops(py::module_& parent) {
  py::module_ module = parent.def_submodule("ops");
  register_elementwise(module);

  module.def("squarenorm", [](py::handle object) {
    const Array w = to_array(object);
    return run(w, [&] { return ops::squarenorm(w); });
  });
  module.def("norm2one", [](py::handle object, std::optional<Indices> rows) {
    const Array w = to_array(object);
    if (!rows) return run(w, [&] { ops::norm2one(w); });
    const std::span<const Index> listed(rows->data(), rows->size());
    run(w, [&] { ops::norm2one(w, listed); });
  });
  module.def("random", [](py::handle object, double low, double high, std::uint64_t seed) {
    const Array w = to_array(object);
    run(w, [&] { ops::random(w, low, high, seed); });
  });
  module.def("copy", [](py::handle to, py::handle from) {
    const Array w = to_array(to), value = to_array(from);
    run(w, [&] { ops::assign(w, value); });
  });
  module.def("fill", [](const std::vector<py::handle>& objects, double value) {
    std::vector<Array> ws;
    for (py::handle object : objects) ws.push_back(to_array(object));
    if (!ws.empty()) run(ws[0], [&] { ops::assign(ws, value); });
  });
  module.def("select_elements", [](py::handle sums, py::handle entries, py::handle columns) {
    const Array out = to_array(sums), table = to_array(entries), ids = to_array(columns);
    run(out, [&] { ops::select_elements(out, table, ids); });
  });
}

}  // namespace gradcheck::python
