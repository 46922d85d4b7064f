#include <gradcheck/report.hpp>

#include "bindings/record.hpp"

// A status crosses as its name, which is what a member of gradcheck_ext.Status is.
template <>
struct pybind11::detail::type_caster<gradcheck::Status> {
  PYBIND11_TYPE_CASTER(gradcheck::Status, const_name("str"));

  static handle cast(gradcheck::Status status, return_value_policy, handle) {
    return str(gradcheck::name(status)).release();
  }

  bool load(handle text, bool) {
    using enum gradcheck::Status;
    for (const gradcheck::Status status : {pass, fail, inconclusive}) {
      value = status;
      if (text.equal(str(gradcheck::name(status)))) return true;
    }
    return false;
  }
};

namespace gradcheck::python {

void register_report(py::module_& module) {
  Record<Finding>(module, "Finding")
      .field("array", &Finding::array)
      .field("index", &Finding::index)
      .field("imaginary", &Finding::imaginary)
      .field("claimed", &Finding::claimed)
      .field("measured", &Finding::measured)
      .field("error", &Finding::error);
  Record<Coverage>(module, "Coverage")
      .field("examined", &Coverage::examined)
      .field("total", &Coverage::total)
      .field("nonzero_outside", &Coverage::nonzero_outside);
  Record<Cause>(module, "Cause")
      .field("kind", &Cause::kind)
      .field("extent", &Cause::extent)
      .field("advice", &Cause::advice);
  Record<ArrayReport>(module, "ArrayReport")
      .field("name", &ArrayReport::name)
      .field("shape", &ArrayReport::shape)
      .field("status", &ArrayReport::status)
      .field("resolution", &ArrayReport::resolution)
      .field("coverage", &ArrayReport::coverage)
      .field("error_bound", &ArrayReport::error_bound)
      .field("constant", &ArrayReport::constant)
      .field("rows_read", &ArrayReport::rows_read);
  Record<StepResidual>(module, "StepResidual")
      .field("step", &StepResidual::step)
      .field("residual", &StepResidual::residual)
      .field("error", &StepResidual::error);
  Record<Report>(module, "Report")
      .field("status", &Report::status)
      .field("findings", &Report::findings)
      .field("entries", &Report::entries)
      .field("resolution", &Report::resolution)
      .field("coverage", &Report::coverage)
      .field("cause", &Report::cause)
      .field("reason", &Report::reason)
      .field("notes", &Report::notes)
      .field("arrays", &Report::arrays)
      .field("residuals", &Report::residuals)
      .field("evaluations", &Report::evaluations)
      .field("error_bound", &Report::error_bound)
      .field("method", &Report::method);
  Record<Summary>(module, "Summary")
      .field("verdict", &Summary::verdict)
      .field("headline", &Summary::headline)
      .field("cause", &Summary::cause)
      .field("arrays", &Summary::arrays)
      .field("remarks", &Summary::remarks);

  module.def("summarize", &summarize);
  module.def("place_of", &place_of);
  module.def("to_string", py::overload_cast<const Report&>(&to_string));
}

}  // namespace gradcheck::python
