// Python's mmap cannot ask for MAP_NORESERVE before 3.13, and keeps a descriptor for each mapping.
#include <pybind11/numpy.h>

#include "bindings/bindings.hpp"
#include "support/pages.hpp"
#include "support/vacant_pages.hpp"

namespace gradcheck::python {
namespace {

py::array bytes_of(const Buffer& memory, Index size) {
  if (!memory) {
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }
  const py::capsule owner(new Buffer(memory),
                          [](void* kept) { delete static_cast<Buffer*>(kept); });
  return py::array_t<std::uint8_t>(size, static_cast<std::uint8_t*>(memory.get()), owner);
}

}  // namespace

// Both take memory only once they are written, and writes never reach the file.
void register_files(py::module_& module) {
  module.def("map_privately", [](int descriptor, Index offset, Index size) {
    return bytes_of(pages::map_privately(descriptor, offset, size), size);
  });
  module.def("allow_userfaultfd", pages::allow_userfaultfd);
  module.def("reserve", [](Index size) {
    const Buffer memory = pages::reserve(size);
    if (memory) pages::prefer_huge(static_cast<std::byte*>(memory.get()), size);
    return bytes_of(memory, size);
  });
}

}  // namespace gradcheck::python
