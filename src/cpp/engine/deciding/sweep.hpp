// The default policy: every entry, in groups. Agreement is cheap; disagreement starts a search.
#pragma once

#include "engine/reporting/ledger.hpp"

namespace gradcheck {

// Checks a region of the part that is held. Returns the probe that led to what it found wrong.
std::optional<Lead> sweep(Prober& prober, const Region& region, Ledger& ledger, Evidence& evidence);

}  // namespace gradcheck
