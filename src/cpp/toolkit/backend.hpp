// The seam between gradcheck::ops and the place where its arrays live.
#pragma once

#include <gradcheck/array.hpp>

#include <optional>
#include <span>

#include "kernels/formulas.hpp"

namespace gradcheck::toolkit {

// Arguments arrive checked. Arrays are float32 or float64, all alike, and on the backend's device.
// An input either is the output, entry for entry, or does not overlap it.
class Backend {
 public:
  // An array with the shape of the output, or else (if that is null) a number.
  struct Input {
    const Array* array;
    double number;
  };
  using Rows = std::optional<std::span<const Index>>;  // distinct; none means all

  virtual void elementwise(Op op, const Array& out, Input a, Input b) const = 0;
  virtual void assign(const Array& w, Input value) const = 0;
  virtual double squarenorm(const Array& w) const = 0;
  virtual void norm2one(const Array& w, Rows rows) const = 0;
  virtual void random(const Array& w, Interval<double> interval, std::uint64_t seed) const = 0;
  // `out` is a vector, and may overlap `table` in any way.
  virtual void select_elements(const Array& out, const Array& table,
                               std::span<const Index> ids) const = 0;

 protected:
  ~Backend() = default;
};

const Backend& host_backend();

}  // namespace gradcheck::toolkit
