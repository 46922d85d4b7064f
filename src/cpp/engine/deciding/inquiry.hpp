// What the parts of one check share.
#pragma once

#include "engine/calling/prober.hpp"
#include "engine/deciding/slope.hpp"
#include "engine/deciding/statistics.hpp"
#include "engine/deciding/tolerance.hpp"

namespace gradcheck {

struct Inquiry {
  Prober& prober;
  Tolerance tolerance;
  std::optional<double> resolution;  // that the caller has asked for

  // What groups have shown of f. One entry's steps may be too short to meet it.
  double noise = 0;  // of one output
  Smoothness smoothness = Smoothness::unresolved;
  bool is_sharp_beside_ties = false;
  std::optional<bool> hides_ties{};
  std::optional<bool> jumps{};  // anywhere near x

  Index looks = 0;  // that could have ended in a failure

  const ClaimedGradient& claim() const { return prober.claim(); }
  const Workspace& workspace() const { return prober.workspace(); }
  Allowance allowance(std::size_t leaf) const { return tolerance.entry(claim(), leaf); }
  double allowed(const Direction& direction, const Probe& probe) const {
    return tolerance.along(claim(), direction, probe.claim);
  }
};

// What a pass is worth for one array, or for some of its entries.
struct Bound {
  std::size_t leaf = 0;
  double resolution = 0;
  double error = 0;     // in norm, relative to the whole array's claim
  bool earned = false;  // see tolerance.hpp
};

// The entries of a region whose leaves meet a condition.
template <class Condition>
Region select(const Workspace& workspace, const Region& region, Condition condition) {
  Region chosen;
  workspace.for_each_piece(region, [&](std::size_t i, Interval entries) {
    if (condition(i)) chosen.append(entries.shifted(workspace.leaves()[i].ordinals.begin));
  });
  return chosen;
}

// The step size that moves the region's entries by 1, or by their own size if that is more.
inline double unit_size(const Workspace& workspace, const Region& region) {
  double typical = 0;
  workspace.for_each_piece(region, [&](std::size_t i, Interval) {
    typical = std::max(typical, workspace.leaves()[i].typical);
  });
  return std::max(1., 1 / typical);
}

}  // namespace gradcheck
