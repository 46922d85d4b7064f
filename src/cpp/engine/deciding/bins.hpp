// Most layers treat the rows of a batch apart. Cutting x and the outputs alike then turns one probe
// into thousands of tests, each with the noise of its own few outputs. The structure is not
// assumed: bins are used only where nearly all of them agree with the claim.
#pragma once

#include "engine/deciding/inquiry.hpp"

namespace gradcheck {

struct BinTest {
  double flagged = 0;             // the residual that would stand out in any of the bins
  std::optional<Region> suspect;  // the bin that stands out most, if any does
};

// Of the prober's last probe, which was along `direction`. Nothing if no cut fits it.
std::optional<BinTest> test_bins(Inquiry& inquiry, const Direction& direction);

}  // namespace gradcheck
