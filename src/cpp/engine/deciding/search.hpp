// From a group whose residual is too large to the entries that cause it, by halving.
#pragma once

#include "engine/deciding/three_way.hpp"

namespace gradcheck {

struct Suspect {
  Direction direction;
  double size = 0;
  double residual = 0;
  double noise = 0;
  double threshold = 0;     // no entry's share below this could be beyond its tolerance
  int shared_halvings = 0;  // in a row, that led to it and found the other half wrong too

  static Suspect from(const Inquiry& inquiry, const Direction& direction, const Probe& probe);
  double significance() const { return std::abs(residual) / noise; }
};

struct Evidence {
  std::vector<Measurement> entries;  // each proved wrong alone, or on a tie that `group` is
  std::optional<Measurement> group;  // set if its entries were proved wrong only together
  std::optional<Suspect> suspect;    // that led to them

  std::optional<Measurement> doubted;  // a disagreement that could not be proved

  explicit operator bool() const { return group || !entries.empty(); }
  void add(Measurement measurement);
};

// Adds to `evidence` as it goes, so that it survives running out of evaluations.
void search(Inquiry& inquiry, const Suspect& suspect, Evidence& evidence);

// Only the halving: up to `count` entries that add most to the residual.
std::vector<Index> likely_entries(Inquiry& inquiry, const Suspect& suspect, std::size_t count);

}  // namespace gradcheck
