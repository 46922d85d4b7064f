#include "engine/reporting/extent.hpp"

#include <bit>
#include <set>

#include "engine/deciding/residuals.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// More rows than this are not listed, and longer columns are not tested.
constexpr std::size_t most_listed = 4;
constexpr Index most_lines = 1 << 20;

}  // namespace

ExtentFinder::ExtentFinder(Inquiry& inquiry, const Evidence& evidence, bool complete)
    : inquiry_(inquiry),
      prober_(inquiry.prober),
      evidence_(evidence),
      complete_(complete),
      leaf_(prober_.workspace().leaf_of(evidence.entries.front().ordinal())) {
  std::set<Index> ordinals;
  for (const Measurement& entry : evidence.entries) ordinals.insert(entry.ordinal());
  for (Index ordinal : ordinals) {
    found_.append({ordinal, ordinal + 1});
    if (&prober_.workspace().leaf_of(ordinal) == &leaf_) {
      indices_.push_back(leaf_.selection.index(ordinal - leaf_.ordinals.begin));
    }
  }
}

// Whether the rest of the leaf agrees, under probes that would have shown one more entry as wrong
// as the least of those that were found.
bool ExtentFinder::explains(const Region& region) {
  if (!found_.within(leaf_.ordinals).without(region).empty()) return false;
  const std::optional<Suspect>& suspect = evidence_.suspect;
  if (!suspect) return complete_;
  const Region rest = prober_.workspace().held().within(leaf_.ordinals).without(region);
  if (rest.empty()) return true;
  double least_error = HUGE_VAL;
  for (const Measurement& entry : evidence_.entries)
    least_error = std::min(least_error, std::abs(entry.measured - entry.claimed));
  const Direction& along = suspect->direction;
  Residuals residuals;
  for (int round = 0; round < 3; ++round) {
    Probe probe =
        prober_.difference({rest, prober_.fresh_key(), along.is_random() ? along.aim : Aim::random,
                            Subset::all, along.is_random() && along.relative},
                           suspect->size);
    if (!probe.f.valid) return false;
    const double one_more = least_error * probe.claim.leaves.front().shortest;
    if (Residuals alone; alone.add(inquiry_, probe), alone.is_significant())
      probe = prober_.refine();
    residuals.add(inquiry_, probe);
    if (residuals.is_significant() || 2 * residuals.rms() > one_more) return false;
    if (residuals.upper_bound(0.01) < one_more) return true;
  }
  return true;
}

Region ExtentFinder::rows_of(const std::vector<Index>& rows) const {
  const Index size = leaf_.selection.lattice().row_size();
  Region region;
  for (Index row : rows) {
    if (const auto rank = leaf_.selection.rank_of_row(row)) {
      region.append(Interval{*rank * size, (*rank + 1) * size}.shifted(leaf_.ordinals.begin));
    }
  }
  return region;
}

Region ExtentFinder::columns_of(const Region& lines, Interval columns) const {
  const Index parts = leaf_.selection.lattice().parts;
  const Index width = leaf_.selection.shape().back() * parts;
  Region region;
  for (const Interval& interval : lines.intervals()) {
    for (Index line = interval.begin; line < interval.end; line += width) {
      region.append({line + columns.begin * parts, line + columns.end * parts});
    }
  }
  return region;
}

bool ExtentFinder::is_one_entry() {
  if (!one_entry_) one_entry_ = found_.size() == 1 && explains(found_);
  return *one_entry_;
}

bool ExtentFinder::is_within_rows(const std::vector<Index>& rows) {
  return !rows.empty() && explains(rows_of(rows));
}

std::optional<std::string> ExtentFinder::describe_columns(const Region& lines) {
  const Shape& shape = leaf_.selection.shape();
  const Index width = shape.back();
  const bool is_vector = shape.size() == 1;
  if (leaf_.selection.lattice().cols || (is_vector && !leaf_.selection.is_whole()) ||
      lines.size() / width > most_lines) {
    return std::nullopt;
  }
  const auto [first, last] =
      std::ranges::minmax(indices_, {}, [](const Shape& index) { return index.back(); });
  const Index from = first.back();
  if (from == last.back() && !is_vector && explains(columns_of(lines, {from, from + 1}))) {
    return from + 1 == width ? "the last column" : "column " + std::to_string(from);
  }
  // Kernels work in blocks, and the last one is where they go wrong.
  const auto block = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(width - from)));
  if (2 * block <= width && explains(columns_of(lines, {width - block, width}))) {
    return "the last " + count(block, is_vector ? "entry" : "column");
  }
  return std::nullopt;
}

std::string ExtentFinder::describe() {
  const Workspace& workspace = prober_.workspace();
  if (is_one_entry() || indices_.front().empty())
    return gradcheck::describe(workspace, found_.front());
  const bool several = std::ranges::count_if(workspace.leaves(), [](const Leaf& leaf) {
                         return leaf.selection.size() > 0;
                       }) > 1;
  const std::string of = several ? " of " + leaf_.variable->name : "";

  std::vector<Index> rows;
  for (const Shape& index : indices_) {
    if (rows.empty() || rows.back() != index.front()) rows.push_back(index.front());
  }
  const bool is_vector = indices_.front().size() == 1;
  const bool are_all =
      !is_vector && rows.size() > 1 && std::ssize(rows) == leaf_.variable->x.shape.front();
  if (rows.size() <= most_listed && !are_all && is_within_rows(rows)) {
    const char* noun = is_vector ? (rows.size() > 1 ? "entries " : "entry ")
                                 : (rows.size() > 1 ? "rows " : "row ");
    const auto columns = is_vector ? std::nullopt : describe_columns(rows_of(rows));
    return (columns ? *columns + " of " : "") + noun + list(rows) + of;
  }
  if (const auto columns = describe_columns(leaf_.ordinals)) return *columns + of;
  return "across " + leaf_.variable->name;
}

}  // namespace gradcheck
