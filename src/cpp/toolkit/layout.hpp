// Where the entries of an array lie in memory.
#pragma once

#include <gradcheck/array.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace gradcheck::toolkit {

struct ByteRange {
  std::uintptr_t begin, end;
};

// Memory of any element type.
struct Layout {
  std::uintptr_t origin = 0;  // the entry whose indices are all zero
  Index item = 0;
  Shape shape, strides;
};

Layout layout_of(const Array& array);

// From an array's lowest byte to just past its highest.
ByteRange byte_range(const Array& array);
ByteRange byte_range(const Layout& array);

// For each range, the union of all those that overlap it, directly or through others.
std::vector<ByteRange> enclosing_blocks(std::span<const ByteRange> ranges);

// These look at strides and bounds only, so they can say yes of arrays that merely interleave.
bool may_overlap(const Array& a, const Array& b);
bool may_overlap_itself(const Array& array);
bool may_overlap_itself(const Layout& array);

// The axes, from the largest stride to the smallest.
std::vector<std::size_t> memory_order(const Array& array);
Array transposed(const Array& array, std::span<const std::size_t> axes);
Array in_memory_order(const Array& array);

bool broadcasts_to(const Shape& from, const Shape& to);
Array broadcast(const Array& array, const Shape& shape);

}  // namespace gradcheck::toolkit
