// The two ways in which a pass is spread over the GPU: with sums and without.
//
// A pass is called with each entry's number. One that has load(number) is also given what that
// returned, and several loads are then under way at once, which is what fills the memory bus.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cuda/launch.cuh"
#include "kernels/isa.hpp"

namespace gradcheck::cuda {

constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }

GRADCHECK_DEVICE Index lesser(Index a, Index b) { return a < b ? a : b; }

// Calls use(number), or use(number, loaded), for one thread's share of [begin, end). Neighbouring
// threads take neighbouring entries.
template <class Pass, class Use>
GRADCHECK_DEVICE void walk(const Pass& pass, Index begin, Index end, int thread, Use use) {
  Index i = begin + thread;
  if constexpr (requires { pass.load(i); }) {
    constexpr int depth = Pass::depth;
    for (; i + (depth - 1) * block_threads < end; i += depth * block_threads) {
      decltype(pass.load(i)) loaded[depth];
      GRADCHECK_UNROLL
      for (int k = 0; k < depth; ++k) loaded[k] = pass.load(i + k * block_threads);
      GRADCHECK_UNROLL
      for (int k = 0; k < depth; ++k) use(i + k * block_threads, loaded[k]);
    }
    for (; i < end; i += block_threads) use(i, pass.load(i));
  } else {
    for (; i < end; i += block_threads) use(i);
  }
}

constexpr Index tile_size = 8 * block_threads;

template <class Pass>
struct EachKernel {
  struct Shared {};

  Pass pass;
  Index count;

  GRADCHECK_DEVICE void operator()(Block block, Shared&) const {
    const Index begin = block.index * tile_size;
    block.each([&](int thread) {
      walk(pass, begin, lesser(begin + tile_size, count), thread,
           [&](auto... entry) { pass(entry...); });
    });
  }
};

// Queues the pass over the entries 0 to count - 1.
template <class Pass>
void for_each(Job& job, Index count, const Pass& pass) {
  launch(job, divide_up(count, tile_size), EachKernel<Pass>{pass, count});
}

// Leaves the total of each team of threads, whose size is a power of two, in its first place.
template <class Sums>
GRADCHECK_DEVICE void add_up(Block block, Sums* sums, int team) {
  for (int half = team / 2; half > 0; half /= 2) {
    block.each([&](int thread) {
      if ((thread & (team - 1)) < half) sums[thread].add(sums[thread + half]);
    });
  }
}

// Entries in bins, and each bin in pieces. It depends on the sizes alone, and nothing is added
// atomically, so a sum has the same bits on every run and on every GPU.
struct Partition {
  Index count, bin_size, piece_size, pieces;
};

// Each block sums one piece.
template <class Sums, class Pass>
struct SumKernel {
  using Shared = Sums[block_threads];

  Pass pass;
  Partition cut;
  Sums* totals;

  GRADCHECK_DEVICE void operator()(Block block, Shared& shared) const {
    const Index bin = block.index / cut.pieces * cut.bin_size;
    const Index begin = bin + block.index % cut.pieces * cut.piece_size;
    const Index end = lesser(lesser(begin + cut.piece_size, bin + cut.bin_size), cut.count);
    block.each([&](int thread) {
      Sums sums;
      walk(pass, begin, end, thread, [&](auto... entry) { sums.add(pass(entry...)); });
      shared[thread] = sums;
    });
    add_up(block, shared, block_threads);
    block.each([&](int thread) {
      if (thread == 0) totals[block.index] = shared[0];
    });
  }
};

template <class Sums>
struct ReadSums {
  const Sums* sums;
  GRADCHECK_DEVICE Sums operator()(Index i) const { return sums[i]; }
};

// Adds what the pass returns to `bins`, each of which takes the next `bin_size` entries. The
// stream has finished when this returns.
template <class Sums, class Pass>
void sum_into(Job& job, std::span<Sums> bins, Index count, Index bin_size, const Pass& pass) {
  if (count == 0) return;
  // Enough blocks that the last to finish leave little of a large GPU idle, and enough work in
  // each that adding up its threads does not count.
  constexpr Index most_blocks = 8192, least_tiles = 4;
  const Index tiles = std::max(least_tiles, divide_up(count, most_blocks * tile_size));
  const Index pieces = divide_up(bin_size, tiles * tile_size), bin_count = std::ssize(bins);

  Sums* totals = job.scratch<Sums>(bin_count * pieces);
  launch(job, bin_count * pieces,
         SumKernel<Sums, Pass>{pass, {count, bin_size, tiles * tile_size, pieces}, totals});
  if (pieces > 1) {
    const ReadSums<Sums> partial{totals};
    totals = job.scratch<Sums>(bin_count);
    const Partition by_bin{bin_count * pieces, pieces, pieces, 1};
    launch(job, bin_count, SumKernel<Sums, ReadSums<Sums>>{partial, by_bin, totals});
  }
  std::vector<Sums> found(bins.size());
  job.download(found.data(), totals, bins.size_bytes());
  for (std::size_t bin = 0; bin < bins.size(); ++bin) bins[bin].add(found[bin]);
}

template <class Sums, class Pass>
Sums sum(Job& job, Index count, const Pass& pass) {
  Sums sums;
  sum_into(job, std::span<Sums>(&sums, 1), count, count, pass);
  return sums;
}

struct Total {
  double value = 0;
  GRADCHECK_INLINE void add(Total other) { value += other.value; }
};

}  // namespace gradcheck::cuda
