#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck::python {

void register_via_cpu(py::module_& module) {
  using Layout = std::tuple<std::uintptr_t, Index, Shape, Shape>;
  module.def("enclosing_blocks", [](const std::vector<Layout>& layouts) {
    std::vector<toolkit::ByteRange> ranges;
    for (const auto& [address, item, shape, strides] : layouts) {
      ranges.push_back(toolkit::byte_range(address, item, shape, strides));
    }
    std::vector<std::pair<std::uintptr_t, std::uintptr_t>> blocks;
    for (const auto& [begin, end] : toolkit::enclosing_blocks(ranges))
      blocks.emplace_back(begin, end);
    return blocks;
  });
}

}  // namespace gradcheck::python
