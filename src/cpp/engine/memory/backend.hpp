// Every pass that the engine makes over memory. Only sums and a few values come back, so a backend
// may keep the arrays on a device.
#pragma once

#include <gradcheck/problem.hpp>

#include "engine/memory/region.hpp"
#include "engine/memory/selection.hpp"
#include "kernels/probe_math.hpp"

namespace gradcheck {

// Where the entry with a given ordinal lies: at position lattice.position(ordinal) - shift.
struct Operand {
  const Array* array = nullptr;  // null reads as zeros and discards writes
  Lattice lattice{};
  Index shift = 0;
  const Gradient* sparse = nullptr;  // if set, `array` holds this gradient's runs

  static Operand of(const Gradient& gradient, Lattice lattice = {}) {
    if (!gradient.values.data) return {};
    return {&gradient.values, lattice, 0, gradient.run_length > 0 ? &gradient : nullptr};
  }
};

struct MoveTask {
  MoveRule rule;
  Operand x, claim, out;
  bool measure = true;                                          // whether the Motion is wanted
  DType dtype = out.array ? out.array->dtype : x.array->dtype;  // in which steps are taken
};

// Packed copies of one output: at x, and at each point of the stencil (at x, beyond its last).
struct OutputTask {
  CompareRule rule;
  const Array* base = nullptr;  // null reads as zeros
  const Array* points[max_points] = {};
  const Array* upstream = nullptr;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Both work on the bits. Here and in move(), what is read may be of a narrower type than `to`,
  // `a` or `out`, and is then widened to that.
  virtual void copy(const Operand& to, const Operand& from, Interval entries) = 0;
  virtual bool equal(const Operand& a, const Operand& b, Interval entries) = 0;

  // Brings values to the host.
  virtual void read(const Operand& from, Interval entries, double* out) = 0;
  virtual void pick(const Operand& from, std::span<const Index> ordinals, double* out) {
    for (Index ordinal : ordinals) read(from, {ordinal, ordinal + 1}, out++);
  }

  virtual Survey survey(const Operand& values, Interval entries) = 0;
  virtual Discrepancy differ(const Operand& a, const Operand& b, Allowance allowance,
                             Interval entries) = 0;
  virtual void draw(const UpstreamRule& rule, const OutputTask& task) = 0;

  // Both add to `bins`, each of which takes the next `bin_size` entries.
  virtual void move(const MoveTask& task, Interval entries, Index bin_size,
                    std::span<Motion> bins) = 0;
  virtual void compare(const OutputTask& task, Index bin_size, std::span<Change> bins) = 0;
};

Backend& backend_for(const Array& array);

}  // namespace gradcheck
