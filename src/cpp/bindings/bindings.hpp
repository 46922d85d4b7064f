#pragma once

#include <gradcheck/array.hpp>

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

namespace gradcheck::python {

namespace py = pybind11;

using Indices = py::array_t<Index, py::array::c_style>;

// Describes the memory of a NumPy array or a DeviceArray, or passes on what view_of() returned. The
// caller keeps the array alive, and has made sure that it is aligned and in the machine's byte
// order. A complex array gets a last axis of length 2.
Array to_array(py::handle array);
py::dtype dtype_of(py::handle array);
std::uintptr_t address_of(py::handle array);

// A NumPy view of packed float64 memory that the caller keeps alive; on a device, just a handle.
py::object view_of(const Array& array);

void register_problem(py::module_& module);
void register_check(py::module_& module);
void register_cuda(py::module_& module);
void register_checkgrad(py::module_& module);
void register_native(py::module_& module);
void register_executor(py::module_& module);
void register_files(py::module_& module);
void register_report(py::module_& module);
void register_runtime(py::module_& module);
void register_ops(py::module_& module);
void register_testing(py::module_& module);
void register_layout(py::module_& module);
void register_undo(py::module_& module);
void register_variable(py::module_& module);

}  // namespace gradcheck::python
