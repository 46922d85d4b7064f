// Questions about where entries lie, for arrays of any dtype.
#include "toolkit/layout.hpp"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "engine/memory/selection.hpp"
#include "toolkit/overlap.hpp"

namespace gradcheck::python {
namespace {

toolkit::Layout layout_of(py::handle object) {
  if (!py::isinstance<py::array>(object)) {
    return {address_of(object), object.attr("itemsize").cast<Index>(),
            object.attr("shape").cast<Shape>(), object.attr("strides").cast<Shape>()};
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  return {address_of(array), array.itemsize(), Shape(array.shape(), array.shape() + array.ndim()),
          Shape(array.strides(), array.strides() + array.ndim())};
}

}  // namespace

void register_layout(py::module_& module) {
  module.def("address", address_of);
  module.def("enclosing_blocks", [](const py::list& arrays) {
    std::vector<toolkit::ByteRange> ranges;
    for (py::handle array : arrays) ranges.push_back(toolkit::byte_range(layout_of(array)));
    std::vector<std::pair<std::uintptr_t, std::uintptr_t>> blocks;
    for (const auto& [begin, end] : toolkit::enclosing_blocks(ranges))
      blocks.emplace_back(begin, end);
    return blocks;
  });
  module.def("find_overlap", [](const py::list& arrays) {
    std::vector<toolkit::Layout> layouts;
    for (py::handle array : arrays) layouts.push_back(layout_of(array));
    return toolkit::find_overlap(layouts);
  });
  module.def("wrap_indices", [](const Indices& given, Index extent, const std::string& argument,
                                const std::string& subject) {
    Indices indices(given.size(), given.data());
    wrap_indices(std::span(indices.mutable_data(), indices.size()), extent, argument, subject);
    return indices;
  });
}

}  // namespace gradcheck::python
