// Numbers and places, as reports write them.
#pragma once

#include "engine/memory/workspace.hpp"

namespace gradcheck {

std::string number(double value, int digits = 6);
std::string percent(double share);                   // "0.012%", "35%"
std::string count(Index value);                      // "1,000,000"
std::string count(Index value, const char* noun);    // "1 entry", "2 entries"
std::string subscript(const Shape& index);           // "[3, 17]", or nothing for a scalar
std::string list(const std::vector<Index>& values);  // "3, 17 and 40"

std::string describe(const Workspace& workspace, Index ordinal);  // "x[3, 17]"
std::string describe(const Workspace& workspace, const Region& region);

constexpr const char* too_random =
    "f is too random to check: it gives other values at the same x, and they drown its slope. Fix "
    "its seed, or turn off dropout and sampling.";

std::string closure_advice(const std::string& name);

}  // namespace gradcheck
