#include "toolkit/overlap.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace gradcheck::toolkit {
namespace {

using Group = std::vector<std::size_t>;

// The same bytes, with strides that are positive and descend, and no axis of length 1.
Layout canonical(const Layout& array) {
  std::vector<std::pair<Index, Index>> axes;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (array.shape[axis] != 1) axes.emplace_back(std::abs(array.strides[axis]), array.shape[axis]);
  }
  std::ranges::sort(axes, std::greater{});
  Layout result{byte_range(array).begin, array.item, {}, {}};
  for (const auto& [stride, extent] : axes) {
    result.strides.push_back(stride);
    result.shape.push_back(extent);
  }
  return result;
}

// The sets of two or more arrays whose bounds overlap.
std::vector<Group> interleaved(std::span<const Layout> arrays) {
  std::vector<ByteRange> ranges;
  for (const Layout& array : arrays) ranges.push_back(byte_range(array));
  const std::vector<ByteRange> blocks = enclosing_blocks(ranges);
  std::map<std::uintptr_t, Group> by_block;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (ranges[i].begin < ranges[i].end) by_block[blocks[i].begin].push_back(i);
  }
  std::vector<Group> groups;
  for (auto& [begin, group] : by_block) {
    if (group.size() > 1) groups.push_back(std::move(group));
  }
  return groups;
}

std::vector<Layout> members(std::span<const Layout> arrays, const Group& group) {
  std::vector<Layout> chosen;
  for (std::size_t i : group) chosen.push_back(canonical(arrays[i]));
  return chosen;
}

// Arrays that are apart modulo their largest stride are apart. False means only that this fails.
bool are_provably_apart(std::vector<Layout> arrays) {
  const std::uintptr_t base = std::ranges::min(arrays, {}, &Layout::origin).origin;
  Index period = 0;
  for (const Layout& array : arrays) {
    if (!array.strides.empty()) period = std::max(period, array.strides.front());
  }
  if (period == 0) return false;
  for (Layout& array : arrays) {
    if (!array.strides.empty() && array.strides.front() == period) {
      array.strides.erase(array.strides.begin());
      array.shape.erase(array.shape.begin());
    }
    array.origin = (array.origin - base) % period;
    if (byte_range(array).end > static_cast<std::uintptr_t>(period)) return false;
  }
  return std::ranges::all_of(interleaved(arrays), [&](const Group& group) {
    return are_provably_apart(members(arrays, group));
  });
}

// Whether visit(address) holds for any entry.
template <class Visit>
bool any_entry(const Layout& array, std::size_t axis, std::uintptr_t at, const Visit& visit) {
  if (axis == array.shape.size()) return visit(at);
  for (Index i = 0; i < array.shape[axis]; ++i) {
    if (any_entry(array, axis + 1, at + i * array.strides[axis], visit)) return true;
  }
  return false;
}

// The first array that has a byte of an earlier one, by marking each entry in a bitmap.
std::optional<std::size_t> first_to_overlap(std::span<const Layout> arrays) {
  const std::uintptr_t base = std::ranges::min(arrays, {}, &Layout::origin).origin;
  std::uintptr_t end = base;
  Index grain = 0;
  for (const Layout& array : arrays) {
    end = std::max(end, byte_range(array).end);
    grain = std::gcd(grain, std::gcd(array.item, static_cast<Index>(array.origin - base)));
    for (Index stride : array.strides) grain = std::gcd(grain, stride);
  }
  std::vector<bool> taken((end - base) / grain);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const auto is_taken = [&](std::uintptr_t entry) {
      for (Index byte = 0; byte < arrays[i].item; byte += grain) {
        auto mark = taken[(entry - base + byte) / grain];
        if (mark) return true;
        mark = true;
      }
      return false;
    };
    if (any_entry(arrays[i], 0, arrays[i].origin, is_taken)) return i;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Layout> arrays) {
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (may_overlap_itself(arrays[i])) return std::pair(i, i);
  }
  for (const Group& group : interleaved(arrays)) {
    std::vector<Layout> chosen = members(arrays, group);
    if (are_provably_apart(chosen)) continue;
    const auto later = first_to_overlap(chosen);
    if (!later) continue;
    // Those before it are apart from each other, so marking backwards from it finds its partner.
    chosen.resize(*later + 1);
    std::ranges::reverse(chosen);
    return std::pair(group[*later - *first_to_overlap(chosen)], group[*later]);
  }
  return std::nullopt;
}

}  // namespace gradcheck::toolkit
