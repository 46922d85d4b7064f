// Checking the derivative of any callable.
//
// x is a float or double, a contiguous range of them, a MatrixView, an Eigen matrix or an Array;
// or parameter(x), to name it or choose rows; or a tuple or range of these. f takes one argument
// for each item of a tuple: a const reference to the same kind of array, or a std::span of its
// entries in storage order. It may return any of these too.
//
// Misuse throws std::invalid_argument, or std::out_of_range for an index. What f throws at x
// reaches the caller; elsewhere, a std::exception marks the edge of its domain.
#pragma once

#include <gradcheck/detail/calls.hpp>

#include <stdexcept>

namespace gradcheck {

// A claim other than the plain gradient of a scalar f.
template <class Given, Claim kind, Reduce reduce = Reduce::none>
struct Claimed {
  Given given;
};

// backward(x..., u) returns the gradient of sum(u * f(x...)).
template <class Backward>
Claimed<Backward, Claim::vjp> vjp(Backward&& backward) {
  return {std::forward<Backward>(backward)};
}

// forward(x..., v...) returns the derivative of f along v.
template <class Forward>
Claimed<Forward, Claim::jvp> jvp(Forward&& forward) {
  return {std::forward<Forward>(forward)};
}

// f returns one loss for each example, and `grad` is the gradient of their mean, or of their sum.
template <class Grad>
Claimed<Grad, Claim::grad, Reduce::mean> of_mean(Grad&& grad) {
  return {std::forward<Grad>(grad)};
}

template <class Grad>
Claimed<Grad, Claim::grad, Reduce::sum> of_sum(Grad&& grad) {
  return {std::forward<Grad>(grad)};
}

namespace detail {

template <Access access, Claim kind, Reduce reduce, class F, class X, class Given>
Report check_claim(F& f, X&& x, Given& given, const Options& options) {
  Setup<access, F, X> setup(f, std::forward<X>(x));
  auto& function = *setup.function;
  setup.problem.reduce = reduce;
  setup.problem.claim = kind;
  const auto ask = [&](auto more) {
    Found found;
    if constexpr (!Arrays<Given&>) found.keep(call(given, std::tuple_cat(function.point(), more)));
    return found;
  };
  if constexpr (Arrays<Given&>) {
    static_assert(kind == Claim::grad, "vjp() and jvp() take a function");
    setup.problem.claim = Claim::given;
    setup.calls.claim = [&](std::span<const Array>) { return find_arrays(given); };
  } else if constexpr (kind == Claim::grad) {
    setup.calls.claim = [&](std::span<const Array>) { return ask(std::tuple<>{}); };
  } else if constexpr (kind == Claim::vjp) {
    setup.calls.claim = [&](std::span<const Array> upstream) {
      const auto u =
          std::make_shared<decltype(blank_like(function.result()))>(blank_like(function.result()));
      round_into(find_arrays(*u).arrays, upstream);
      Found found = ask(std::tie(*u));
      found.owners.push_back(u);  // the gradient may be a view of it
      return found;
    };
  } else {
    const auto v = std::make_shared<decltype(blank_like(x))>(blank_like(x));
    const Found tangents = find_arrays(*v);
    for (std::size_t i = 0; i < tangents.arrays.size(); ++i) {
      setup.problem.variables[i].tangent = tangents.arrays[i];
    }
    setup.calls.claim = [&, v](std::span<const Array>) { return ask(arguments(*v)); };
  }
  return detail::check(setup.problem, setup.calls, options);
}

template <Access access, class F, class X, class Grad>
Report check_any(F& f, X&& x, Grad& grad, const Options& options) {
  return check_claim<access, Claim::grad, Reduce::none>(f, std::forward<X>(x), grad, options);
}

template <Access access, class F, class X, class Given, Claim kind, Reduce reduce>
Report check_any(F& f, X&& x, Claimed<Given, kind, reduce>& claim, const Options& options) {
  return check_claim<access, kind, reduce>(f, std::forward<X>(x), claim.given, options);
}

template <Access access, class F, class X, class Given, Claim kind, Reduce reduce>
Report check_any(F& f, X&& x, const Claimed<Given, kind, reduce>& claim, const Options& options) {
  return check_claim<access, kind, reduce>(f, std::forward<X>(x), claim.given, options);
}

// Leaves the overloads in problem.hpp their calls.
template <class F>
concept Function = !std::same_as<Bare<F>, Problem>;

}  // namespace detail

// `grad` has the structure of x, or is a function of x that returns that, or comes from vjp(),
// jvp(), of_mean() or of_sum(). x is never written: f is given a copy.
template <detail::Function F, class X, class Grad>
[[nodiscard]] Report check(F&& f, const X& x, Grad&& grad, const Options& options = {}) {
  return detail::check_any<Access::copy>(f, x, grad, options);
}

// For an f that takes no x, and reads it through a model. x itself is perturbed, and is put back
// bit for bit on every way out.
template <class F, class X, class Grad>
[[nodiscard]] Report check_in_place(F&& f, X&& x, Grad&& grad, const Options& options = {}) {
  return detail::check_any<Access::in_place>(f, std::forward<X>(x), grad, options);
}

// what() is the printed report.
struct GradientError : std::runtime_error {
  explicit GradientError(Report failed)
      : std::runtime_error(to_string(failed)), report(std::move(failed)) {}
  Report report;
};

// Like check, but throws GradientError unless the gradient passes.
template <class F, class X, class Grad>
Report assert_gradient(F&& f, const X& x, Grad&& grad, const Options& options = {}) {
  Report report = gradcheck::check(f, x, grad, options);
  if (!report) throw GradientError(std::move(report));
  return report;
}

// The gradient of a scalar f by finite differences, in the structure of x. Entries outside the
// chosen rows and columns get zero, and those whose slope cannot be measured get NaN.
template <detail::Function F, class X>
[[nodiscard]] auto numerical_gradient(F&& f, const X& x, const Options& options = {}) {
  detail::Setup<Access::copy, std::remove_reference_t<F>, const X&> setup(f, x);
  auto slopes = detail::blank_like(x);
  detail::numerical_gradient(setup.problem, setup.calls, detail::find_arrays(slopes).arrays,
                             options);
  return slopes;
}

}  // namespace gradcheck
