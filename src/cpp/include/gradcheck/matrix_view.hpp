#pragma once

#include <gradcheck/array.hpp>

namespace gradcheck {

// A matrix in memory that someone else owns. Strides count entries.
template <class T>
class MatrixView {
 public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;

  MatrixView(T* data, Index rows, Index cols) : MatrixView(data, rows, cols, cols, 1) {}
  MatrixView(T* data, Index rows, Index cols, Index row_stride, Index col_stride = 1)
      : data_(data), rows_(rows), cols_(cols), row_stride_(row_stride), col_stride_(col_stride) {}

  template <class Mutable>
    requires std::is_same_v<const Mutable, T>
  MatrixView(const MatrixView<Mutable>& other)
      : MatrixView(other.data(), other.rows(), other.cols(), other.row_stride(),
                   other.col_stride()) {}

  T* data() const { return data_; }
  Index rows() const { return rows_; }
  Index cols() const { return cols_; }
  Index row_stride() const { return row_stride_; }
  Index col_stride() const { return col_stride_; }

  T& operator()(Index row, Index col) const { return data_[row * row_stride_ + col * col_stride_]; }
  MatrixView transposed() const { return {data_, cols_, rows_, col_stride_, row_stride_}; }

  operator Array() const {
    constexpr Index item = sizeof(T);
    return {const_cast<value_type*>(data_),
            dtype_of<T>(),
            {rows_, cols_},
            {row_stride_ * item, col_stride_ * item}};
  }

 private:
  T* data_;
  Index rows_, cols_, row_stride_, col_stride_;
};

}  // namespace gradcheck
