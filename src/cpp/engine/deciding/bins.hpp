// Most layers treat the rows of a batch apart. Cutting x and the outputs alike then turns one probe
// into thousands of tests, each with the noise of its own few outputs. The structure is not
// assumed: bins are used only where nearly all of them agree with the claim.
#pragma once

#include "engine/reporting/ledger.hpp"

namespace gradcheck {

class Bins {
 public:
  // Looks for a cut that fits the prober's last probe, which was along `direction`.
  static std::optional<Bins> find(Prober& prober, const Direction& direction);

  struct Verdict {
    double tolerance_per_unit;  // in the worst bin, in units of the leaf's scale
    std::optional<Region> suspect;
    double excess = 1;  // of its residual over its tolerance
  };

  // Judges the prober's last probe.
  Verdict judge(Prober& prober) const;

  // The suspect was innocent: bins are not quite independent, and must be given more room.
  void acquit(const Verdict& verdict) { slack_ *= 1.5 * verdict.excess; }

 private:
  Bins(Interval entries, Index units, Index group)
      : entries_(entries), units_(units), group_(group) {}

  Interval entries_;
  Index units_, group_;
  double slack_ = 1;
};

}  // namespace gradcheck
