// At a kink, a group's probe cannot tell a fault from a subgradient. A claim that is a function of
// x can be checked sharply beside x, where no ties are left. At x itself, the entries whose claim
// is another there remain to be tested, and whatever fails is proved at x.
#pragma once

#include "engine/deciding/fast_path.hpp"

namespace gradcheck {

// Whether f is straight along a random line through x, and yet has other slopes just beside it. So
// is the median of equal values.
bool hides_ties(Inquiry& inquiry);

// Whether ties could explain this residual, the prober's last, and can be stepped around.
bool lies_on_ties(Inquiry& inquiry, const Suspect& steady);

// The arrays that pass in this way.
std::vector<Bound> check_beside_ties(Inquiry& inquiry, const Region& region, Evidence& evidence);

}  // namespace gradcheck
