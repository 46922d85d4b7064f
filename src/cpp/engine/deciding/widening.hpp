// Measuring where it is easy, and comparing the rest. The formula is checked against f in a wider
// type, and the real backward pass against that formula.
#pragma once

#include "engine/calling/prober.hpp"

namespace gradcheck {

// Nothing if f takes no wider type, or is another function in it.
std::optional<Report> check_widened(Prober& real, Model& model, const Options& options);

}  // namespace gradcheck
