// Takes the place of src/cpp/cuda/launch.cuh, and runs a kernel's blocks and threads in loops.
#pragma once

#include <cstring>

#include "cuda/gpu.hpp"
#include "emulator.hpp"

#define GRADCHECK_DEVICE inline
#define GRADCHECK_UNROLL
#define GRADCHECK_KEEP_LOOP

namespace gradcheck::cuda {

constexpr int block_threads = 256;

struct Block {
  Index index;

  // Scrambled, so that a kernel that counts on an order among its threads goes wrong.
  template <class Step>
  void each(Step step) const {
    for (int turn = 0; turn < block_threads; ++turn) step((turn * 77 + 5) % block_threads);
  }
};

template <class Kernel>
void launch(Job& job, Index blocks, Kernel kernel) {
  using Shared = typename Kernel::Shared;
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096);
  static_assert(sizeof(Shared) <= 48 * 1024);
  if (blocks == 0) return;

  std::uintptr_t words[sizeof(Kernel) / sizeof(std::uintptr_t)] = {};
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&kernel);
  std::memcpy(words, &kernel, sizeof words);
#endif
  const auto run = [blocks, kernel] {
    Shared shared;
    for (Index index = blocks; index-- > 0;) {
      std::memset(static_cast<void*>(&shared), 0xff, sizeof shared);
      kernel(Block{index}, shared);
    }
  };
  require(emulator::queue_kernel(job.stream(), words, run), "launch a kernel");
}

}  // namespace gradcheck::cuda
