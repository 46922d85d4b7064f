#include "engine/deciding/bins.hpp"

namespace gradcheck {
namespace {

// Enough outputs for a steady estimate of their noise, and few enough bins to bring to the host.
constexpr Index least_bin_size = 32;
constexpr Index most_bins = 1 << 14;

constexpr double agreeing_share = 0.8;

std::optional<BinTest> test_cut(Inquiry& inquiry, const Leaf& leaf, Index units, Index group) {
  const std::vector<Probe> bins = inquiry.prober.reread(units, group);
  const Allowance allowance = inquiry.allowance(inquiry.workspace().leaf_at(leaf.ordinals.begin));

  // Bins with few outputs know their own noise poorly, so none is credited with less than most
  // have.
  std::vector<double> spreads;
  for (const Probe& bin : bins) spreads.push_back(bin.f.valid ? bin.spread() : 0);
  const auto median = spreads.begin() + std::ssize(spreads) / 2;
  std::ranges::nth_element(spreads, median);

  const double z = student(sigmas(std::ssize(bins)), 2 * least_bin_size);
  const Index bin_size = leaf.ordinals.size() / units * group;
  BinTest result;
  double live = 0, agreeing = 0, worst = 1;
  for (Index k = 0; k < std::ssize(bins); ++k) {
    const Probe& bin = bins[k];
    if (!bin.f.valid) continue;
    const LeafMotion& moved = bin.claim.leaves.front();
    const double spread = std::max(bin.spread(), *median), off = std::abs(bin.residual());
    const double flagged = z * spread + allowance.absolute * moved.shortest;
    if (std::max(moved.claim_norm, std::abs(bin.f.change)) > flagged) {
      ++live;
      agreeing += off < flagged / 2;
    }
    result.flagged = std::max({result.flagged, flagged, off});
    if (off > worst * flagged) {
      worst = off / flagged;
      const Interval entries{k * bin_size, (k + 1) * bin_size};
      result.suspect = overlap(leaf.ordinals, entries.shifted(leaf.ordinals.begin));
    }
  }
  return live >= 2 && agreeing >= agreeing_share * live ? std::optional(result) : std::nullopt;
}

}  // namespace

std::optional<BinTest> test_bins(Inquiry& inquiry, const Direction& direction) {
  const Outputs& outputs = inquiry.prober.outputs();
  const Leaf& leaf = inquiry.workspace().leaf_of(direction.region.front());
  if (direction.region != Region(leaf.ordinals) || !leaf.selection.is_whole() ||
      !inquiry.claim().has_entries() || outputs.size() < 2) {
    return std::nullopt;
  }
  const Index size = leaf.selection.size();
  const Index least = std::max(least_bin_size, size / most_bins);
  Index tried = 0, unit_size = leaf.selection.lattice().parts;
  const Shape& shape = leaf.selection.shape();
  for (auto axis = shape.size(); axis-- > 0; unit_size *= shape[axis]) {
    const Index units = size / unit_size, group = (least + unit_size - 1) / unit_size;
    if (units <= group || group * unit_size == tried || !outputs.divides_into(units)) continue;
    tried = group * unit_size;
    if (auto result = test_cut(inquiry, leaf, units, group)) return result;
  }
  return std::nullopt;
}

}  // namespace gradcheck
