#pragma once

#include <gradcheck/array.hpp>
#include <gradcheck/report.hpp>

#include <pybind11/pybind11.h>

namespace gradcheck::python {

namespace py = pybind11;

// Describes a NumPy array's memory without copying it. The caller keeps the array alive, and has
// made sure that it is aligned and in the machine's byte order. uint16 stands for bfloat16, which
// NumPy itself lacks. It also takes a gradcheck_ext._gpu.GpuArray, and what view_of() returns.
Array to_array(py::handle array);

// A NumPy view of packed float64 memory that the caller keeps alive; on a device, just a handle.
py::object view_of(const Array& array);

py::tuple to_python(const Report& report);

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
void register_via_cpu(py::module_& module);

}  // namespace gradcheck::python
