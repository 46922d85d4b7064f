// The policies that measure entries one at a time.
#pragma once

#include "engine/ledger.hpp"

namespace gradcheck {

// The ordinals that the policy chooses, ascending.
Region choose(Prober& prober, const OneByOne& policy);

// Measures those of them that lie in the part that is held, and adds the wrong ones to `evidence`.
void check_one_by_one(Prober& prober, const Region& entries, const OneByOne& policy, Ledger& ledger,
                      Evidence& evidence);

// Many functions have a kink or an edge at zero, so a lone entry's step stays on its own side.
inline double short_of_zero(double x, double step) {
  return x != 0 && step >= std::abs(x) ? std::abs(x) / 2 : step;
}

}  // namespace gradcheck
