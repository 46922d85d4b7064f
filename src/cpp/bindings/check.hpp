#pragma once

#include <gradcheck/problem.hpp>

#include "bindings/bindings.hpp"

namespace gradcheck::python {

// Runs the engine on a gradcheck_ext._claims.Claim, whose methods it calls back.
Report check(const Problem& problem, const py::object& claim, const Options& options);

}  // namespace gradcheck::python
