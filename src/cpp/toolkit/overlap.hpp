// Whether arrays have a byte in common. Those that merely interleave, as columns do, have not.
#pragma once

#include <optional>
#include <utility>

#include "toolkit/layout.hpp"

namespace gradcheck::toolkit {

// The positions of two arrays that overlap, ascending; or twice that of one that overlaps itself.
// Slices of one array take a time that follows their number, and not their size.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Layout> arrays);

}  // namespace gradcheck::toolkit
