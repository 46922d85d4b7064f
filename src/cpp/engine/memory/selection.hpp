#pragma once

#include <gradcheck/problem.hpp>

#include "kernels/isa.hpp"

namespace gradcheck {

// Maps the ordinals of an array's selected entries to row-major positions. The array is seen as
// rows x middle x cols x parts, where a complex entry has two parts.
struct Lattice {
  const Index* rows = nullptr;  // ascending; null for all
  const Index* cols = nullptr;
  Index middle = 1;
  Index all_cols = 1;
  Index chosen_cols = 1;
  Index parts = 1;

  GRADCHECK_INLINE Index row_size() const { return middle * chosen_cols * parts; }

  GRADCHECK_INLINE Index position(Index ordinal) const {
    if (!rows && !cols) return ordinal;
    const Index row = ordinal / row_size(), in_row = ordinal % row_size();
    const Index line = in_row / (chosen_cols * parts), col = in_row / parts % chosen_cols;
    const Index line_start = ((rows ? rows[row] : row) * middle + line) * all_cols;
    return (line_start + (cols ? cols[col] : col)) * parts + in_row % parts;
  }

  // How many entries from this one on, at most `limit`, have consecutive positions.
  Index run(Index ordinal, Index limit) const;
};

// Counts negative indices from the end. If one is out of range, it throws std::out_of_range, which
// names the `argument` that holds them and the `subject` that they index.
void wrap_indices(std::span<Index> indices, Index extent, const std::string& argument,
                  const std::string& subject);

// The rows and columns of one variable that are to be checked, validated and sorted.
class Selection {
 public:
  explicit Selection(const Variable& variable);

  Lattice lattice() const;
  Index size() const { return size_; }
  bool is_whole() const { return size_ == total_; }
  const Shape& shape() const { return shape_; }  // without the axis of a complex entry's parts
  const std::vector<Index>& rows() const { return rows_; }  // empty for all
  const std::vector<Index>& repeated_rows() const { return repeated_rows_; }

  Shape index(Index ordinal) const;
  std::optional<Index> rank_of_row(Index row) const;  // its place among the selected rows

 private:
  Shape shape_;
  std::vector<Index> rows_, cols_, repeated_rows_;
  Lattice lattice_;
  Index size_ = 0, total_ = 0;
};

}  // namespace gradcheck
