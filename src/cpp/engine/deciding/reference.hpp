// A claim against the derivative of a trusted function.
#pragma once

#include "engine/calling/prober.hpp"

namespace gradcheck {

Report check_against_reference(Prober& real, Model& model, const Options& options);

}  // namespace gradcheck
