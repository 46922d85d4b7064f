// The ways to earn a pass that are left when no group of an array has.
#pragma once

#include "engine/deciding/search.hpp"
#include "engine/reporting/builder.hpp"

namespace gradcheck {

// Whether f is constant in the region, up to very large steps, and the claim predicts no move.
bool is_constant(Inquiry& inquiry, const Region& region);

// The last resort for entries of one array that agree with f, but not yet so well as to earn a
// pass.
void earn_pass(Inquiry& inquiry, const Region& region, ReportBuilder& report, Evidence& evidence);

}  // namespace gradcheck
