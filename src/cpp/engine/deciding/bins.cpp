#include "engine/deciding/bins.hpp"

namespace gradcheck {
namespace {

// Enough outputs for a steady estimate of their noise, and few enough bins to bring to the host.
constexpr Index least_bin_size = 32;
constexpr Index most_bins = 1 << 14;

// The worst of that many bins reaches four standard deviations by chance.
constexpr double bin_sigmas = 6;

constexpr double agreeing_sigmas = 3;
constexpr double agreeing_share = 0.8;

// Bins with few outputs know their own noise poorly, so none is credited with less than most have.
std::vector<double> spreads_of(const std::vector<Reading>& bins) {
  std::vector<double> spreads, sorted;
  for (const Reading& bin : bins) sorted.push_back(bin.valid ? bin.spread() : 0);
  spreads = sorted;
  const auto middle = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, middle);
  for (double& spread : spreads) spread = std::max(spread, *middle);
  return spreads;
}

bool are_aligned(const std::vector<Reading>& bins) {
  const std::vector<double> spreads = spreads_of(bins);
  double live = 0, agreeing = 0;
  for (std::size_t k = 0; k < bins.size(); ++k) {
    const Reading& bin = bins[k];
    if (!bin.valid || std::max(bin.claim_norm, std::abs(bin.measured)) < bin_sigmas * spreads[k])
      continue;
    ++live;
    agreeing += std::abs(bin.residual()) < agreeing_sigmas * spreads[k];
  }
  return live >= 2 && agreeing >= agreeing_share * live;
}

}  // namespace

std::optional<Bins> Bins::find(Prober& prober, const Direction& direction) {
  const Leaf& leaf = prober.workspace().leaf_of(direction.region.front());
  if (direction.region != Region(leaf.ordinals) || !leaf.selection.is_whole() ||
      !prober.claim().has_entries() || prober.outputs().size() < 2) {
    return std::nullopt;
  }
  const Index size = leaf.selection.size();
  const Index least = std::max(least_bin_size, size / most_bins);
  Index tried = 0, unit_size = leaf.selection.lattice().parts;
  const Shape& shape = leaf.selection.shape();
  for (auto axis = shape.size(); axis-- > 0; unit_size *= shape[axis]) {
    const Index units = size / unit_size, group = (least + unit_size - 1) / unit_size;
    if (units <= group || group * unit_size == tried || !prober.outputs().divides_into(units))
      continue;
    tried = group * unit_size;
    if (are_aligned(prober.reread(units, group))) return Bins(leaf.ordinals, units, group);
  }
  return std::nullopt;
}

Bins::Verdict Bins::judge(Prober& prober) const {
  const std::vector<Reading> bins = prober.reread(units_, group_);
  const std::vector<double> spreads = spreads_of(bins);

  const Index bin_size = entries_.size() / units_ * group_;
  Verdict verdict{0, std::nullopt};

  for (Index k = 0; k < std::ssize(bins); ++k) {
    if (!bins[k].valid) continue;
    const double tolerance = slack_ * bin_sigmas * spreads[k] + bins[k].gate;
    verdict.tolerance_per_unit = std::max(verdict.tolerance_per_unit, tolerance / bins[k].unit);
    if (const double excess = std::abs(bins[k].residual()) / tolerance; excess > verdict.excess) {
      verdict.excess = excess;
      const Index begin = entries_.begin + k * bin_size;
      verdict.suspect = Region(overlap(entries_, {begin, begin + bin_size}));
    }
  }
  return verdict;
}

}  // namespace gradcheck
