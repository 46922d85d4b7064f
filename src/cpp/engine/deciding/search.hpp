// From a group whose residual is too large to the entries that cause it.
#pragma once

#include "engine/deciding/proof.hpp"

namespace gradcheck {

// A probe that disagreed with the claim.
struct Lead {
  Direction direction;
  double size = 0;
  double residual = 0;
  double noise = 0;
  double negligible = 0;  // no entry's share below this could be proved wrong
  bool near_ties = false;
  double claimed = 0;  // of the probe that it began as

  static Lead from(const Direction& direction, const Reading& reading);
  double significance() const { return std::abs(residual) / noise; }
};

struct Measured {
  Index ordinal;
  Measurement measurement;
};

struct Evidence {
  std::vector<Measured> entries;     // each proved wrong on its own, or sharing a wrong tie
  std::optional<Measurement> group;  // set if only the entries of `region` together were
  Region region;
  bool met_kink = false;  // an entry that was let off sits at one

  explicit operator bool() const {
    constexpr std::size_t no_coincidence = 3;
    const auto is_firm = [](const Measured& entry) { return !entry.measurement.tentative; };
    return group || entries.size() >= no_coincidence || std::ranges::any_of(entries, is_firm);
  }
};

// Adds to `evidence` as it goes, so that it survives running out of evaluations. A `hasty` search
// gives up if the first entry that it comes to is right.
void search(Prober& prober, const Lead& lead, bool hasty, Evidence& evidence);

}  // namespace gradcheck
