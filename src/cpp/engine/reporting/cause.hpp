// From wrong entries to the likely mistake. No cause is better than a wrong one.
#pragma once

#include "engine/deciding/search.hpp"

namespace gradcheck {

// With the suspect that led to the entries, it also tests how far the fault extends. Without one,
// `complete` says whether they are all the wrong entries that there are. This draws a new claim.
std::optional<Cause> diagnose(Inquiry& inquiry, const Evidence& evidence, bool complete);

}  // namespace gradcheck
