// Python's mmap cannot ask for MAP_NORESERVE before 3.13, and keeps a descriptor for each mapping.
#include <pybind11/numpy.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bindings/bindings.hpp"

namespace gradcheck::python {
namespace {

struct Mapping {
  void* address;
  std::size_t length;
};

void unmap(void* pointer) {
  const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(pointer));
  munmap(mapping->address, mapping->length);
}

// Writes to these bytes never reach the file, and they take memory only once written.
py::array map_privately(int descriptor, Index offset, Index size) {
  const Index lead = offset % sysconf(_SC_PAGESIZE);
  const auto length = static_cast<std::size_t>(lead + size);
  void* address = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       descriptor, offset - lead);
  if (address == MAP_FAILED) {
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }
  return py::array_t<std::uint8_t>(size, static_cast<std::uint8_t*>(address) + lead,
                                   py::capsule(new Mapping{address, length}, unmap));
}

}  // namespace

void register_files(py::module_& module) { module.def("map_privately", map_privately); }

}  // namespace gradcheck::python
