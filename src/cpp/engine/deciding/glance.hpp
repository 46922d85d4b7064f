// The cheap way to a pass. A residual far below the size of one entry's share certifies itself: no
// noise estimate is needed, since noise and faults alike could only have made it larger.
#pragma once

#include "engine/reporting/ledger.hpp"

namespace gradcheck {

struct Glance {
  bool agrees = false;
  std::optional<Lead> lead;  // if it disagreed beyond any doubt
};

Glance glance_over(Prober& prober, const Region& region, Ledger& ledger);

}  // namespace gradcheck
