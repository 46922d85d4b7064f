// Finds the arrays in a caller's own types, and makes others like them.
#pragma once

#include <gradcheck/matrix_view.hpp>
#include <gradcheck/parameter.hpp>
#include <gradcheck/problem.hpp>

#include <array>
#include <cstdlib>
#include <tuple>

namespace gradcheck::detail {

template <class X>
using Bare = std::remove_cvref_t<X>;

template <class X>
constexpr bool is_parameter = false;
template <class X>
constexpr bool is_parameter<Parameter<X>> = true;

template <class X>
concept Real = std::same_as<Bare<X>, float> || std::same_as<Bare<X>, double>;

template <class X>
concept Number = std::is_arithmetic_v<Bare<X>>;

template <class X>
concept Untyped = std::derived_from<Bare<X>, Array>;

template <class X>
concept Matrix = std::derived_from<Bare<X>, MatrixView<typename Bare<X>::element_type>>;

// Recognised by its members, so that this library does not depend on it.
template <class X>
concept EigenDense = requires {
  typename Bare<X>::PlainObject;
  Bare<X>::IsVectorAtCompileTime;
};

template <class X>
concept EigenExpression = EigenDense<X> && !requires(X x) {
  { x.rowStride() } -> std::integral;
};

template <class X>
concept Range = !EigenDense<X> && std::ranges::range<X>;

template <class X>
concept Vector = Range<X> && Number<std::ranges::range_value_t<X>>;

template <class X>
concept Tuple = !Range<X> && requires { std::tuple_size<Bare<X>>::value; };

template <class X>
concept OneArray = Number<X> || Untyped<X> || Matrix<X> || EigenDense<X> || Vector<X>;

template <class X>
concept Arrays = OneArray<X> || Tuple<X> || Range<X> || is_parameter<Bare<X>>;

template <class T>
Array strided(const T* data, Shape shape, Shape strides) {
  static_assert(Real<T>, "gradcheck differentiates arrays of float or double");
  for (Index& stride : strides) stride *= static_cast<Index>(sizeof(T));
  return {const_cast<T*>(data), dtype_of<T>(), std::move(shape), std::move(strides)};
}

template <OneArray X>
Array array_of(const X& x) {
  if constexpr (Number<X>) {
    return strided(&x, {}, {});
  } else if constexpr (Untyped<X> || Matrix<X>) {
    return x;
  } else if constexpr (EigenDense<X>) {
    static_assert(!EigenExpression<X>, "x is an Eigen expression; pass x.eval()");
    if constexpr (X::IsVectorAtCompileTime) return strided(x.data(), {x.size()}, {x.innerStride()});
    return strided(x.data(), {x.rows(), x.cols()}, {x.rowStride(), x.colStride()});
  } else {
    static_assert(std::ranges::contiguous_range<const X>, "a range of numbers must be contiguous");
    return strided(std::ranges::data(x), {std::ranges::ssize(x)}, {1});
  }
}

// Calls visit(item, position) for each item of a tuple or range.
template <class X, class Visit>
void for_each_item(X&& x, Visit visit) {
  static_assert(Tuple<X> || Range<X>,
                "expected a number, a contiguous range, a MatrixView, an Eigen matrix, an Array, "
                "or a tuple or range of them");
  int position = 0;
  if constexpr (Tuple<X>) {
    std::apply([&]<class... Items>(
                   Items&&... items) { (visit(std::forward<Items>(items), position++), ...); },
               std::forward<X>(x));
  } else {
    for (auto& item : x) visit(item, position++);
  }
}

// Arrays, and whatever had to be made for them.
struct Found {
  std::vector<Array> arrays;
  std::vector<Buffer> owners;

  template <class X>
  void add(const X& x) {
    if constexpr (Number<X> && !Real<X>) {
      keep(static_cast<double>(x));
    } else if constexpr (EigenExpression<X>) {
      keep(typename X::PlainObject(x));
    } else if constexpr (OneArray<X>) {
      arrays.push_back(array_of(x));
    } else {
      for_each_item(x, [&](const auto& item, int) { add(item); });
    }
  }

  template <class X>
  void keep(X&& x) {
    const auto kept = std::make_shared<Bare<X>>(std::forward<X>(x));
    owners.push_back(kept);
    add(*kept);
  }
};

template <class X>
Found find_arrays(const X& x) {
  Found found;
  found.add(x);
  return found;
}

// A view that owns its memory.
template <class View>
struct Owning : View {
  Buffer memory;
};

template <class T, std::size_t size>
std::array<T, size> blank_vector(const std::array<T, size>&) {
  return {};
}

template <class X>
auto blank_vector(const X& x) {
  return std::vector<std::ranges::range_value_t<const X>>(std::ranges::size(x));
}

void refuse_bad_array(const Array& array, const std::string& name);

// New memory with the structure, types, shapes and storage order of `x`. Its values are not set.
template <class X>
auto blank_like(const X& x) {
  if constexpr (is_parameter<X>) {
    return blank_like(x.value);
  } else if constexpr (Number<X>) {
    return std::conditional_t<Real<X>, X, double>{};
  } else if constexpr (Untyped<X>) {
    const Buffer memory = allocate(x.device, x.size() * item_size(x.dtype));
    return Owning<Array>{Array::packed(memory.get(), x.dtype, x.shape, x.device), memory};
  } else if constexpr (Matrix<X>) {
    using T = typename X::value_type;
    const Buffer memory = allocate(nullptr, x.rows() * x.cols() * sizeof(T));
    const bool by_column = std::abs(x.row_stride()) < std::abs(x.col_stride());
    return Owning<MatrixView<T>>{{static_cast<T*>(memory.get()), x.rows(), x.cols(),
                                  by_column ? 1 : x.cols(), by_column ? x.rows() : 1},
                                 memory};
  } else if constexpr (EigenDense<X>) {
    return typename X::PlainObject(X::PlainObject::Zero(x.rows(), x.cols()));
  } else if constexpr (Vector<const X&>) {
    return blank_vector(x);
  } else if constexpr (Tuple<X>) {
    return std::apply([](const auto&... items) { return std::make_tuple(blank_like(items)...); },
                      x);
  } else {
    std::vector<decltype(blank_like(*std::ranges::begin(x)))> blanks;
    for (const auto& item : x) blanks.push_back(blank_like(item));
    return blanks;
  }
}

template <class X>
constexpr bool is_writable() {
  if constexpr (Number<X>) {
    return !std::is_const_v<std::remove_reference_t<X>>;
  } else if constexpr (Untyped<X>) {
    return true;
  } else if constexpr (Vector<X>) {
    return !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<X>>>;
  } else {
    return !std::is_const_v<std::remove_pointer_t<decltype(std::declval<X&>().data())>>;
  }
}

// Adds one variable for each array in `x`.
template <Access access, class X>
void add_variables(std::vector<Variable>& variables, X&& x, const std::string& name) {
  if constexpr (is_parameter<Bare<X>>) {
    static_assert(OneArray<decltype(x.value)>, "parameter() takes one array");
    add_variables<access>(variables, std::forward<X>(x).value, x.name.empty() ? name : x.name);
    variables.back().rows = x.chosen_rows;
    variables.back().cols = x.chosen_cols;
  } else if constexpr (OneArray<X>) {
    if constexpr (access == Access::in_place) {
      static_assert(is_writable<X>(), "an array that is perturbed in place cannot be const");
      static_assert(std::is_reference_v<X> || !std::is_same_v<X, decltype(blank_like(x))>,
                    "f cannot see a temporary copy; name the array, and use std::tie for several");
    }
    const Array array = array_of(x);
    refuse_bad_array(array, name);
    variables.push_back({.name = name,
                         .x = array,
                         .work = array,
                         .access = access,
                         .rows = {},
                         .cols = {},
                         .tangent = {}});
  } else {
    for_each_item(std::forward<X>(x), [&]<class Item>(Item&& item, int position) {
      add_variables<access>(variables, std::forward<Item>(item),
                            name + '[' + std::to_string(position) + ']');
    });
  }
}

}  // namespace gradcheck::detail
