// The probe's per-entry math as vectorised loops over one contiguous block.
#pragma once

#include "kernels/probe_math.hpp"

namespace gradcheck {

// The most entries in a block. Several fit in the first-level cache together.
constexpr int block_size = 1024;

// A block of one output: its value at x, then at each point of the stencil.
struct OutputBlock {
  const double* base;
  const double* points[max_points];
};

// `first` is the block's position in the random stream; a block does not cross a multiple of 2^32.
struct ProbeLoops {
  void (*widen)(DType dtype, const void* from, double* to, int count);
  Survey (*survey)(const double* values, int count);
  Discrepancy (*differ)(const double* a, const double* b, Allowance allowance, int count);
  // With no `claim` it only writes, and returns nothing of use.
  Motion (*move)(DType dtype, const MoveRule& rule, const void* x, const double* claim, void* out,
                 Index first, int count);
  Change (*compare)(const CompareRule& rule, const OutputBlock& block, const double* upstream,
                    int count);
  void (*draw)(DType dtype, const UpstreamRule& rule, const CompareRule& compare,
               const OutputBlock& block, double* upstream, Index first, int count);
};

GRADCHECK_DECLARE_PER_ISA(extern const ProbeLoops probe_loops)

}  // namespace gradcheck
