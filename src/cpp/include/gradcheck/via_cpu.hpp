// Runs a function that needs host memory on arrays that live on a device.
#pragma once

#include <gradcheck/transfer.hpp>

#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace gradcheck {
namespace detail {

// The host copies of one call's arrays.
class HostCall {
 public:
  void add(const Array& array, bool written);
  void copy_in();
  void copy_back() const;

  // A description that the callee may keep or change without redirecting copy_back().
  Array& host_view(std::size_t position) { return views_[position]; }

 private:
  std::vector<Array> arrays_, views_;
  std::vector<bool> written_;
  std::vector<OwnedArray> copies_;
};

// These are never called: their return types list a callee's parameters as std::invoke takes them.
template <class R, class... P>
std::tuple<P...>* parameters_of(std::function<R(P...)>);
template <class F>
auto parameters(F& f) -> decltype(parameters_of(std::function{f}));
template <class F>
auto parameters(std::reference_wrapper<F> f) -> decltype(parameters(f.get()));
template <class R, class C, class... P>
std::tuple<C&, P...>* parameters(R (C::*)(P...));
template <class R, class C, class... P>
std::tuple<C&, P...>* parameters(R (C::*)(P...) const);

template <class T>
constexpr bool is_array = std::is_same_v<std::remove_cvref_t<T>, Array>;

template <class Parameters, std::size_t... i, class F, class... Args>
decltype(auto) call_on_host(std::index_sequence<i...>, F&& f, Args&&... args) {
  HostCall call;
  [[maybe_unused]] const auto add = [&]<class Parameter>(std::type_identity<Parameter>, auto& arg) {
    if constexpr (is_array<decltype(arg)>) {
      call.add(arg, !std::is_const_v<std::remove_reference_t<Parameter>>);
    } else {
      call.add(Array{}, false);  // holds the argument's position
    }
  };
  (add(std::type_identity<std::tuple_element_t<i, Parameters>>{}, args), ...);

  [[maybe_unused]] const auto pass = [&]<class Arg>(std::size_t position, Arg&& arg) -> auto&& {
    if constexpr (is_array<Arg>) {
      return call.host_view(position);
    } else {
      return std::forward<Arg>(arg);
    }
  };
  const auto invoke = [&]() -> decltype(auto) {
    return std::invoke(std::forward<F>(f), pass(i, std::forward<Args>(args))...);
  };
  using Result = decltype(invoke());
  static_assert(!is_array<Result>, "a returned Array would point into a copy that is gone");

  call.copy_in();
  if constexpr (std::is_void_v<Result>) {
    invoke();
    call.copy_back();
  } else {
    Result result = invoke();
    call.copy_back();
    return static_cast<Result>(std::forward<Result>(result));
  }
}

}  // namespace detail

// Calls f(args...) with host copies in place of the device Arrays, and returns its result. Other
// arguments pass straight through. A member function takes its object as the first argument.
//
// An Array is copied back if its parameter is not const: `Array&` and `Array` are, `const Array&`
// is not. Nothing is copied back if `f` throws.
template <class F, class... Args>
decltype(auto) exec_via_cpu(F&& f, Args&&... args) {
  static_assert(
      requires { detail::parameters(f); },
      "exec_via_cpu reads the parameter types of f, so f cannot be a template or be overloaded");
  using Parameters = std::remove_pointer_t<decltype(detail::parameters(f))>;
  return detail::call_on_host<Parameters>(std::index_sequence_for<Args...>{}, std::forward<F>(f),
                                          std::forward<Args>(args)...);
}

}  // namespace gradcheck
