// An array to check, with a name for the report and the rows or columns to keep to.
#pragma once

#include <gradcheck/array.hpp>

#include <algorithm>
#include <concepts>
#include <initializer_list>
#include <limits>
#include <optional>
#include <ranges>
#include <utility>

namespace gradcheck {
namespace detail {

template <class Integers>
std::vector<Index> to_indices(const Integers& integers) {
  std::vector<Index> indices;
  for (const auto index : integers) {
    static_assert(std::is_integral_v<decltype(index)>, "indices must be integers");
    // What is too large stays out of range, and does not wrap around to count from the end.
    constexpr Index largest = std::numeric_limits<Index>::max();
    indices.push_back(std::cmp_greater(+index, largest) ? largest : static_cast<Index>(index));
  }
  return indices;
}

}  // namespace detail

template <class X>
struct Parameter {
  X value;  // a reference, unless it was made from a temporary
  std::string name;
  std::optional<std::vector<Index>> chosen_rows{}, chosen_cols{};

  // Any container of integers, in any order. Negative ones count from the end. Repeats say that a
  // row's gradient has to be accumulated.
  template <class Integers = std::initializer_list<Index>>
  Parameter rows(const Integers& indices) && {
    chosen_rows = detail::to_indices(indices);
    return std::move(*this);
  }

  template <class Integers = std::initializer_list<Index>>
  Parameter cols(const Integers& indices) && {
    chosen_cols = detail::to_indices(indices);
    return std::move(*this);
  }
};

// As in check(f, parameter(table, "table").rows(ids), grad).
template <class X>
Parameter<X> parameter(X&& x, std::string name = {}) {
  return {std::forward<X>(x), std::move(name)};
}

}  // namespace gradcheck
