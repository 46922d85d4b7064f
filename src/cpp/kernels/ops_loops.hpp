// The inner loops of gradcheck::ops, over entries that lie next to one another.
#pragma once

#include <gradcheck/array.hpp>

#include "kernels/formulas.hpp"

namespace gradcheck::toolkit {

template <class T>
struct Loops {
  // `out` may be `a` or `b`, but may not overlap them otherwise.
  void (*elementwise[op_count])(T* out, const T* a, const T* b, Index count);
  double (*sum_of_squares)(const T* values, Index count);
  void (*normalize)(T* row, Index count);
  // The entries from row-major position `first` on.
  void (*uniform)(T* out, Index first, Index count, Interval<T> interval, std::uint64_t seed);
};

struct LoopTable : Loops<float>, Loops<double> {};

GRADCHECK_DECLARE_PER_ISA(extern const LoopTable loop_table)

}  // namespace gradcheck::toolkit
