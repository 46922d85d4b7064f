#include "toolkit/layout.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace gradcheck::toolkit {
namespace {

ByteRange byte_range(std::uintptr_t origin, Index item, const Shape& shape, const Shape& strides) {
  ByteRange range{origin, origin + item};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {origin, origin};
    const Index reach = (shape[axis] - 1) * strides[axis];
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

}  // namespace

Layout layout_of(const Array& array) {
  return {reinterpret_cast<std::uintptr_t>(array.data), item_size(array.dtype), array.shape,
          array.strides};
}

ByteRange byte_range(const Layout& array) {
  return byte_range(array.origin, array.item, array.shape, array.strides);
}

ByteRange byte_range(const Array& array) {
  return byte_range(reinterpret_cast<std::uintptr_t>(array.data), item_size(array.dtype),
                    array.shape, array.strides);
}

std::vector<ByteRange> enclosing_blocks(std::span<const ByteRange> ranges) {
  std::vector<std::size_t> order(ranges.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return ranges[i].begin; });

  std::vector<ByteRange> blocks(ranges.size());
  for (std::size_t first = 0, last = 0; first < order.size();) {
    ByteRange block = ranges[order[first]];
    while (++last < order.size() && ranges[order[last]].begin < block.end) {
      block.end = std::max(block.end, ranges[order[last]].end);
    }
    while (first < last) blocks[order[first++]] = block;
  }
  return blocks;
}

bool may_overlap(const Array& a, const Array& b) {
  const ByteRange x = byte_range(a), y = byte_range(b);
  return a.device == b.device && std::max(x.begin, y.begin) < std::min(x.end, y.end);
}

bool may_overlap_itself(const Array& array) {
  return !array.is_packed() && may_overlap_itself(layout_of(array));
}

bool may_overlap_itself(const Layout& array) {
  std::vector<std::pair<Index, Index>> axes;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (array.shape[axis] == 0) return false;
    axes.emplace_back(std::abs(array.strides[axis]), array.shape[axis]);
  }
  std::ranges::sort(axes);
  Index inner_span = array.item;
  for (const auto& [stride, extent] : axes) {
    if (extent > 1 && stride < inner_span) return true;
    inner_span += (extent - 1) * stride;
  }
  return false;
}

std::vector<std::size_t> memory_order(const Array& array) {
  std::vector<std::size_t> axes(array.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(
      axes, {}, [&](std::size_t axis) { return std::pair(-std::abs(array.strides[axis]), axis); });
  return axes;
}

Array transposed(const Array& array, std::span<const std::size_t> axes) {
  Array result = array;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    result.shape[i] = array.shape[axes[i]];
    result.strides[i] = array.strides[axes[i]];
  }
  return result;
}

Array in_memory_order(const Array& array) { return transposed(array, memory_order(array)); }

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](Index have, Index want) { return have == want || have == 1; });
}

Array broadcast(const Array& array, const Shape& shape) {
  Array result{array.data, array.dtype, shape, Shape(shape.size()), array.device};
  const Index added = result.ndim() - array.ndim();
  for (Index axis = 0; axis < array.ndim(); ++axis) {
    if (array.shape[axis] != 1) result.strides[added + axis] = array.strides[axis];
  }
  return result;
}

}  // namespace gradcheck::toolkit
