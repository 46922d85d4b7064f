#include "engine/memory/selection.hpp"

#include <algorithm>
#include <stdexcept>

namespace gradcheck {
namespace {

// Sorts the indices, with their repeats, and counts negative ones from the end.
std::vector<Index> normalised(std::vector<Index> indices, const std::string& argument,
                              const Variable& variable, const Shape& shape, bool last_axis) {
  const std::string subject = variable.name + ", which has shape " + to_string(shape);
  if (shape.size() < (last_axis ? 2u : 1u)) {
    throw std::invalid_argument(argument + " was given for " + subject + " and so has no " +
                                argument + "; leave it out for this array");
  }
  if (indices.empty()) {
    throw std::invalid_argument(argument + " is empty for " + variable.name +
                                ", so nothing would be checked; give some, or leave it out");
  }
  wrap_indices(indices, last_axis ? shape.back() : shape.front(), argument, subject);
  if (!std::ranges::is_sorted(indices)) std::ranges::sort(indices);
  return indices;
}

void drop_repeats(std::vector<Index>& sorted) {
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
}

}  // namespace

void wrap_indices(std::span<Index> indices, Index extent, const std::string& argument,
                  const std::string& subject) {
  for (Index& index : indices) {
    if (index < -extent || index >= extent) {
      throw std::out_of_range(argument + " holds " + std::to_string(index) +
                              ", which is out of range for " + subject + "; use indices below " +
                              std::to_string(extent));
    }
    if (index < 0) index += extent;
  }
}

Index Lattice::run(Index ordinal, Index limit) const {
  if (!cols && !rows) return limit;
  if (!cols) {
    // The rows ascend, so those that follow on from this one come first.
    const Index first = ordinal / row_size(), last = (ordinal + limit - 1) / row_size();
    const auto follows = [&](const Index& row) { return row - rows[first] == &row - &rows[first]; };
    const Index end = std::partition_point(rows + first, rows + last + 1, follows) - rows;
    return std::min(limit, end * row_size() - ordinal);
  }
  Index length = parts - ordinal % parts;
  for (Index col = ordinal / parts % chosen_cols + 1;
       col < chosen_cols && length < limit && cols[col] == cols[col - 1] + 1; ++col) {
    length += parts;
  }
  return std::min(limit, length);
}

Selection::Selection(const Variable& variable) : shape_(variable.x.shape) {
  total_ = variable.x.size();
  if (variable.complex) {
    shape_.pop_back();
    lattice_.parts = 2;
  }
  if (variable.rows) {
    rows_ = normalised(*variable.rows, "rows", variable, shape_, false);
    for (std::size_t i = 1; i < rows_.size(); ++i) {
      if (rows_[i] == rows_[i - 1]) repeated_rows_.push_back(rows_[i]);
    }
    drop_repeats(rows_);
    drop_repeats(repeated_rows_);
  }
  if (variable.cols) {
    cols_ = normalised(*variable.cols, "cols", variable, shape_, true);
    drop_repeats(cols_);
  }
  if (shape_.size() > 1) lattice_.all_cols = shape_.back();
  for (std::size_t axis = 1; axis + 1 < shape_.size(); ++axis) lattice_.middle *= shape_[axis];
  lattice_.chosen_cols = cols_.empty() ? lattice_.all_cols : std::ssize(cols_);
  const Index all_rows = shape_.empty() ? 1 : shape_.front();
  if (variable.checked)
    size_ = (rows_.empty() ? all_rows : std::ssize(rows_)) * lattice_.row_size();
}

Lattice Selection::lattice() const {
  Lattice lattice = lattice_;
  if (!is_whole()) {
    lattice.rows = rows_.empty() ? nullptr : rows_.data();
    lattice.cols = cols_.empty() ? nullptr : cols_.data();
  }
  return lattice;
}

Shape Selection::index(Index ordinal) const {
  Index position = lattice().position(ordinal) / lattice_.parts;
  Shape index(shape_.size());
  for (auto axis = shape_.size(); axis-- > 0;) {
    index[axis] = position % shape_[axis];
    position /= shape_[axis];
  }
  return index;
}

std::optional<Index> Selection::rank_of_row(Index row) const {
  if (rows_.empty()) return row;
  const auto found = std::ranges::lower_bound(rows_, row);
  if (found == rows_.end() || *found != row) return std::nullopt;
  return found - rows_.begin();
}

}  // namespace gradcheck
