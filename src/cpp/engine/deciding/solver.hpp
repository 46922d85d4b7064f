// A solver that stops at a tolerance is smooth around x, with a slope that is a little off.
// Wherever its count of iterations changes, it jumps, or bends by about that error.
#pragma once

#include "engine/deciding/measurement.hpp"

namespace gradcheck {

// Whether that could explain what this slope and the claim differ by. Never if the caller gave
// rtol.
bool may_be_solver(Inquiry& inquiry, const Slope& slope);

}  // namespace gradcheck
