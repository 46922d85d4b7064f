// The outputs of f, at x and along the current step, and the upstream weights that sum them.
#pragma once

#include "engine/memory/backend.hpp"

namespace gradcheck {

class Outputs {
 public:
  // All that is kept is a copy: f may return a view of x, or reuse its buffer.
  void keep_base(std::span<const Array> values);
  bool keep_point(int point, std::span<const Array> values);  // false if their shapes changed
  bool equal_base(std::span<const Array> values) const;
  bool fits(std::span<const Array> values) const;

  Index size() const { return size_; }
  const std::vector<Array>& base() const { return base_; }
  const std::vector<Array>& upstream() const { return upstream_; }
  DType dtype() const;  // the coarsest
  Survey survey() const;

  // A balanced rule looks at the points of the stencil.
  void draw(UpstreamRule rule, const Stencil& stencil);

  // Takes the weights of other outputs that are shaped like these.
  void copy_upstream(const Outputs& other);

  // Stands other values in for those at x, and puts those back.
  bool replace_base(std::span<const Array> values);  // false if their shapes differ
  void restore_base() { std::swap(base_, spare_base_); }

  Change compare(const Stencil& stencil) const;

  // Cuts every output into `units` equal pieces, and sums each `group` of them in turn.
  std::vector<Change> compare(const Stencil& stencil, Index units, Index group) const;
  bool divides_into(Index units) const;

  // The weighted sum of arrays that are shaped like the outputs, and its sum of squares.
  Change weigh(std::span<const Array> values);

 private:
  Array allocate_like(const Array& array, DType dtype);
  void keep(std::vector<Array>& slot, std::span<const Array> values);
  OutputTask task(std::size_t output, const Stencil& stencil) const;

  std::vector<Array> base_, upstream_, points_[max_points];
  std::vector<Array> weighed_, spare_base_;
  std::vector<Buffer> storage_;
  Index size_ = 0;
};

}  // namespace gradcheck
