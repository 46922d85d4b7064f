// The default policy, group testing: every entry, in one queue of groups. A group that disagrees is
// searched, and the least decided one is split, until the budget ends.
#pragma once

#include "engine/deciding/search.hpp"
#include "engine/reporting/builder.hpp"

namespace gradcheck {

// Checks a region of the part that is held, and stops at the first fault that it proves.
void sweep(Inquiry& inquiry, const Region& region, ReportBuilder& report, Evidence& evidence);

}  // namespace gradcheck
