// Presents any host operand as short contiguous blocks, copying only where its layout demands it.
#pragma once

#include "engine/memory/backend.hpp"
#include "kernels/probe_loops.hpp"

namespace gradcheck {

class Block {
 public:
  // The operand's own memory if these entries are contiguous there, and otherwise a copy. Null if
  // they are all zeros that are not stored.
  const void* load(const Operand& from, Interval entries);
  const double* load_doubles(const Operand& from, Interval entries);
  const void* load_as(DType wider, const Operand& from, Interval entries);

  // Memory to write the entries to, to be followed by store().
  void* prepare(const Operand& to, Interval entries);
  static void store(const Operand& to, Interval entries, const void* values);

 private:
  const void* load_sparse(const Operand& from, Interval entries);

  alignas(64) std::byte raw_[block_size * sizeof(double)];
  alignas(64) double wide_[block_size];
};

// Of either sign. It reads at the speed of memory.
bool is_zero(const Array& array, Interval entries);

}  // namespace gradcheck
