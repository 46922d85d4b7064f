#include <gradcheck/testing.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "kernels/elementary.hpp"
#include "toolkit/checks.hpp"
#include "toolkit/entries.hpp"

namespace gradcheck::testing {

using namespace toolkit;

namespace {

constexpr unsigned most_ulps = 4;

template <class T>
bool within_ulps(T a, T b) {
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b;
  // The bits of a non-negative float count the floats below it.
  const auto x = std::bit_cast<elementary::Bits<T>>(std::abs(a));
  const auto y = std::bit_cast<elementary::Bits<T>>(std::abs(b));
  return ((a < 0) != (b < 0) ? x + y : std::max(x, y) - std::min(x, y)) <= most_ulps;
}

template <class A, class B>
bool same(A a, B b) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    return a == b;
  } else if constexpr (std::is_integral_v<B>) {
    return a == std::trunc(a) && a >= -0x1p63 && a < 0x1p63 && static_cast<Index>(a) == b;
  } else if constexpr (std::is_integral_v<A>) {
    return same(b, a);
  } else {
    using Narrower = std::conditional_t<sizeof(A) < sizeof(B), A, B>;
    return std::isinf(a) == std::isinf(b) && within_ulps(Narrower(a), Narrower(b));
  }
}

// Calls body(T{}) with the C++ type of a dtype that can be compared.
template <class Body>
void with_type(const char* argument, DType dtype, const Body& body) {
  if (is_real(dtype)) return with_real_type(dtype, body);
  if (!is_integer(dtype)) {
    refuse(argument, " has dtype ", dtype, "; it must be float32, float64, int32 or int64");
  }
  dtype == DType::int32 ? body(std::int32_t{}) : body(std::int64_t{});
}

void require_same_shape(const Shape& a, const Shape& b, std::size_t ndim) {
  if (a != b) refuse<Mismatch>("a has shape ", a, " but b has shape ", b);
  if (a.size() != ndim) {
    refuse("a and b have shape ", a, "; they must be ", ndim == 1 ? "vectors" : "matrices");
  }
}

class Tally {
 public:
  template <class A, class B>
  void compare(A a, B b, std::initializer_list<Index> index) {
    if (same(a, b) || count_++ > 0) return;
    std::string place;
    for (Index i : index) place += (place.empty() ? "[" : ", ") + text(i);
    first_ = "a" + place + "] = " + text(a) + ", b" + place + "] = " + text(b);
  }

  void require_none(const Shape& shape) const {
    if (count_ == 0) return;
    refuse<Mismatch>(count_, count_ == 1 ? " entry differs" : " entries differ", " in shape ",
                     shape, "; the first is ", first_);
  }

 private:
  Index count_ = 0;
  std::string first_;
};

// The rows of a dense matrix, or a vector as one row.
class DenseRows {
 public:
  explicit DenseRows(const Array& array) : copy_(download(array)) {}

  DType dtype() const { return copy_.array.dtype; }

  template <class T>
  T at(Index row, Index column) const {
    const Array& array = copy_.array;
    const Index offset = row * array.strides.front() + column * array.strides.back();
    return *reinterpret_cast<const T*>(static_cast<const std::byte*>(array.data) + offset);
  }

  // The non-zero entries, by column.
  template <class T>
  std::map<Index, T> row(Index i) const {
    std::map<Index, T> entries;
    for (Index column = 0; column < copy_.array.shape.back(); ++column) {
      if (at<T>(i, column) != 0) entries.emplace_hint(entries.end(), column, at<T>(i, column));
    }
    return entries;
  }

 private:
  OwnedArray copy_;
};

class SparseRows {
 public:
  SparseRows(const char* argument, const SparseMatrix& matrix)
      : starts_(read_integers("row_starts", matrix.row_starts.array)),
        columns_(read_integers("columns", matrix.columns.array)) {
    const Index stored = std::ssize(columns_);
    if (starts_.empty() || std::ssize(starts_) != matrix.height + 1 || starts_.front() != 0 ||
        starts_.back() != stored || !std::ranges::is_sorted(starts_)) {
      refuse(argument, ".row_starts must be ", matrix.height + 1, " offsets from 0 to ", stored);
    }
    if (std::ranges::any_of(columns_, [&](Index c) { return c < 0 || c >= matrix.width; })) {
      refuse(argument, ".columns must lie in [0, ", matrix.width, ")");
    }
    if (!matrix.values) return;
    if (matrix.values->array.shape != Shape{stored}) {
      refuse(argument, ".values must be a vector of ", stored, " entries, like its columns");
    }
    values_.emplace(matrix.values->array);
  }

  DType dtype() const { return values_ ? values_->dtype() : DType::int64; }

  // The stored entries, by column. Those stored twice add.
  template <class T>
  std::map<Index, T> row(Index i) const {
    std::map<Index, T> entries;
    for (Index k = starts_[i]; k < starts_[i + 1]; ++k) {
      entries[columns_[k]] += values_ ? values_->at<T>(0, k) : 1;
    }
    return entries;
  }

 private:
  std::vector<Index> starts_, columns_;
  std::optional<DenseRows> values_;
};

// Calls body(tally, A{}, B{}) with the types of the two sides' entries.
template <class Body>
void compare(const Shape& shape, DType a, DType b, const Body& body) {
  Tally tally;
  with_type("a", a, [&](auto x) { with_type("b", b, [&](auto y) { body(tally, x, y); }); });
  tally.require_none(shape);
}

// Visits only the entries that either side holds, so a huge sparse matrix is never made dense.
void compare_stored(const Shape& shape, const auto& a, const auto& b) {
  compare(shape, a.dtype(), b.dtype(), [&]<class A, class B>(Tally& tally, A, B) {
    for (Index row = 0; row < shape[0]; ++row) {
      auto a_row = a.template row<A>(row);
      auto b_row = b.template row<B>(row);
      for (const auto& entry : b_row) a_row.try_emplace(entry.first);
      for (const auto& [column, value] : a_row) tally.compare(value, b_row[column], {row, column});
    }
  });
}

Shape shape_of(const SparseMatrix& matrix) { return {matrix.height, matrix.width}; }

}  // namespace

bool approximately_equal(double a, double b, double epsilon) {
  if (!(epsilon >= 0)) refuse("epsilon is ", epsilon, "; it must be zero or more");
  if (std::isinf(a) || std::isinf(b)) return a == b;
  return std::abs(a - b) <= std::max(std::abs(a), std::abs(b)) * epsilon;
}

void assert_vector_equal(const Array& a, const Array& b) {
  require_same_shape(a.shape, b.shape, 1);
  const DenseRows x(a), y(b);
  compare(a.shape, a.dtype, b.dtype, [&]<class A, class B>(Tally& tally, A, B) {
    for (Index i = 0; i < a.shape[0]; ++i) tally.compare(x.at<A>(0, i), y.at<B>(0, i), {i});
  });
}

void assert_matrix_equal(const Array& a, const Array& b) {
  require_same_shape(a.shape, b.shape, 2);
  const DenseRows x(a), y(b);
  compare(a.shape, a.dtype, b.dtype, [&]<class A, class B>(Tally& tally, A, B) {
    for (Index i = 0; i < a.shape[0]; ++i) {
      for (Index j = 0; j < a.shape[1]; ++j) tally.compare(x.at<A>(i, j), y.at<B>(i, j), {i, j});
    }
  });
}

void assert_matrix_equal(const SparseMatrix& a, const SparseMatrix& b) {
  require_same_shape(shape_of(a), shape_of(b), 2);
  compare_stored(shape_of(a), SparseRows("a", a), SparseRows("b", b));
}

void assert_matrix_equal(const SparseMatrix& a, const Array& b) {
  require_same_shape(shape_of(a), b.shape, 2);
  compare_stored(b.shape, SparseRows("a", a), DenseRows(b));
}

void assert_matrix_equal(const Array& a, const SparseMatrix& b) {
  require_same_shape(a.shape, shape_of(b), 2);
  compare_stored(a.shape, DenseRows(a), SparseRows("b", b));
}

}  // namespace gradcheck::testing
