// Reports cross to Python and back as nested tuples, in the order of their fields.
#include <gradcheck/report.hpp>

#include <pybind11/stl.h>

#include "bindings/bindings.hpp"

namespace gradcheck::python {
namespace {

template <class Items, class Convert>
py::list each(const Items& items, Convert convert) {
  py::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

py::tuple shape_tuple(const Shape& shape) { return py::tuple(py::cast(shape)); }

py::tuple coverage_tuple(const Coverage& coverage) {
  return py::make_tuple(coverage.examined, coverage.total, coverage.nonzero_outside);
}

py::tuple finding_tuple(const Finding& finding) {
  return py::make_tuple(finding.array, shape_tuple(finding.index), finding.claimed,
                        finding.measured, finding.error, finding.imaginary);
}

}  // namespace

py::tuple to_python(const Report& report) {
  const auto array = [](const ArrayReport& one) {
    return py::make_tuple(one.name, shape_tuple(one.shape), name(one.status), one.resolution,
                          coverage_tuple(one.coverage));
  };
  const auto residual = [](const StepResidual& one) {
    return py::make_tuple(one.step, one.residual, one.error);
  };
  py::object cause = py::none();
  if (report.cause)
    cause = py::make_tuple(report.cause->kind, report.cause->extent, report.cause->advice);
  return py::make_tuple(name(report.status), each(report.findings, finding_tuple),
                        each(report.entries, finding_tuple), report.resolution,
                        coverage_tuple(report.coverage), cause, report.reason, report.notes,
                        each(report.arrays, array), each(report.residuals, residual),
                        report.evaluations);
}

// Reads the attributes of a gradcheck_ext.Report that its text is made of.
void register_report(py::module_& module) {
  module.def("summary", [](const py::object& from) {
    const auto status = [](py::handle owner) {
      const std::string text = py::str(owner.attr("status"));
      return text == "pass" ? Status::pass : text == "fail" ? Status::fail : Status::inconclusive;
    };
    const auto coverage = [](py::handle owner) {
      const py::object one = owner.attr("coverage");
      return Coverage{one.attr("examined").cast<Index>(), one.attr("total").cast<Index>(),
                      one.attr("nonzero_outside").cast<Index>()};
    };
    Report report;
    report.status = status(from);
    report.resolution = from.attr("resolution").cast<double>();
    report.coverage = coverage(from);
    report.reason = from.attr("reason").cast<std::string>();
    report.notes = from.attr("notes").cast<std::vector<std::string>>();
    report.evaluations = from.attr("evaluations").cast<Index>();
    py::dict numbers;
    for (py::handle one : from.attr("arrays")) {
      numbers[one.attr("path")] = report.arrays.size();
      report.arrays.push_back({one.attr("name").cast<std::string>(),
                               one.attr("shape").cast<Shape>(), status(one),
                               one.attr("resolution").cast<double>(), coverage(one)});
    }
    for (py::handle one : from.attr("findings")) {
      report.findings.push_back(
          {numbers[one.attr("path")].cast<Index>(), one.attr("index").cast<Shape>(),
           one.attr("imaginary").cast<bool>(), one.attr("claimed").cast<double>(),
           one.attr("measured").cast<double>(), one.attr("error").cast<double>()});
    }
    if (const py::object cause = from.attr("cause"); !cause.is_none()) {
      report.cause =
          Cause{cause.attr("kind").cast<std::string>(), cause.attr("extent").cast<std::string>(),
                cause.attr("advice").cast<std::string>()};
    }
    return to_string(report);
  });
}

}  // namespace gradcheck::python
