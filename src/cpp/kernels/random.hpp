// A counter-based generator: value i of a stream depends on the stream's key and on i alone, so it
// is the same on any thread or device and never has to be stored.
#pragma once

#include <cstdint>

#include "kernels/isa.hpp"

namespace gradcheck {

// The key of sub-stream `label` of stream `key` (the SplitMix64 finaliser).
GRADCHECK_INLINE std::uint64_t derive_key(std::uint64_t key, std::uint64_t label) {
  std::uint64_t z = key + (label + 1) * 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

// 32 random bits. It keeps to 32-bit multiplications, which every vector unit has; callers derive
// a new key for each 2^32 counters.
GRADCHECK_INLINE std::uint32_t random_bits(std::uint64_t key, std::uint32_t counter) {
  std::uint32_t z = counter + static_cast<std::uint32_t>(key);
  z = (z ^ (z >> 16)) * 0x21f0aaadu;
  z ^= static_cast<std::uint32_t>(key >> 32);
  z = (z ^ (z >> 15)) * 0x735a2d97u;
  return z ^ (z >> 15);
}

}  // namespace gradcheck
