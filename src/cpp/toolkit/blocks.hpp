// A pass over an array is cut into chunks, which threads share, and those into blocks, which fit in
// the first-level cache.
#pragma once

#include <gradcheck/array.hpp>

#include <algorithm>

#include "support/parallel.hpp"

namespace gradcheck::toolkit {

constexpr Index block_size = 512;

template <class T>
using Block = T[block_size];

// How many entries take as long as one of those that threads_for() counts.
enum class Cost : Index { heavy = 1, light = 8 };

// It does not depend on the thread count, so neither does a sum over chunks.
constexpr Index chunk_size(Index entries) {
  return std::clamp<Index>(entries / (64 * block_size), 32, 2048) * block_size;
}

constexpr Index chunk_count(Index entries) {
  return (entries + chunk_size(entries) - 1) / chunk_size(entries);
}

// Calls pass(first, count) for each chunk, on as many threads as are worth starting.
template <class Pass>
void for_each_chunk(Index entries, Cost cost, const Pass& pass) {
  const Index size = chunk_size(entries);
  if (entries == 0) return;
  if (entries <= size) return pass(0, entries);
  parallel_for(chunk_count(entries), threads_for(entries / static_cast<Index>(cost)),
               [&](Index chunk) { pass(chunk * size, std::min(size, entries - chunk * size)); });
}

template <class Pass>
void for_each_block(Index first, Index count, const Pass& pass) {
  for (const Index end = first + count; first < end; first += block_size) {
    pass(first, std::min(block_size, end - first));
  }
}

}  // namespace gradcheck::toolkit
