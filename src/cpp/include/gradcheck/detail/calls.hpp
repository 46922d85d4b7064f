// Turns a caller's functions into the few type-erased calls that the library makes.
#pragma once

#include <gradcheck/detail/arrays.hpp>

namespace gradcheck::detail {

struct Calls {
  Evaluation evaluate;
  std::function<Found(std::span<const Array> upstream)> claim;
  std::function<Evaluation(std::span<Variable>)> replicate;
};

Report check(Problem problem, const Calls& calls, const Options& options);
void numerical_gradient(const Problem& problem, const Calls& calls, std::span<const Array> out,
                        const Options& options);

// Rounds float64 arrays into others of the same shapes.
void round_into(std::span<const Array> to, std::span<const Array> from);

// A tuple stands for several arguments.
template <class X>
auto arguments(X& x) {
  if constexpr (Tuple<X>) {
    return std::apply([](auto&... items) { return std::tie(items...); }, x);
  } else {
    return std::tie(x);
  }
}

// An array from blank_like as a span, in its storage order.
template <class X>
decltype(auto) flat(X& x) {
  if constexpr (Matrix<X> || EigenDense<X>) {
    return std::span(x.data(), static_cast<std::size_t>(x.rows() * x.cols()));
  } else if constexpr (Vector<X>) {
    return std::span(x.data(), x.size());
  } else {
    return std::as_const(x);
  }
}

template <class F, class... X>
concept TakesPointer = requires(F& f, X&... x) { f(flat(x...).data(), flat(x...).size()); };

// Hands f the arrays as they are, or else as spans, or else as a pointer and a size.
template <class F, class... X>
decltype(auto) call(F& f, std::tuple<X&...> x) {
  if constexpr (std::is_invocable_v<F&, const X&...>) {
    return std::apply(f, std::tuple<const X&...>(x));
  } else if constexpr (std::is_invocable_v<F&, decltype(flat(std::declval<X&>()))...>) {
    return std::apply([&](X&... each) -> decltype(auto) { return std::invoke(f, flat(each)...); },
                      x);
  } else {
    static_assert(TakesPointer<F, X...>,
                  "the function must take each array as a const reference to its own type, or as a "
                  "std::span of its element type; in place, it takes none of them");
    const auto values = flat(std::get<0>(x));
    return f(values.data(), values.size());
  }
}

// f, bound to the memory that it reads: a copy of x, or nothing if x is perturbed in place.
template <class F, class Work>
class Bound {
 public:
  Bound(F& f, Work work) : f_(f), work_(std::move(work)) {}
  Bound(const Bound&) = delete;

  auto point() { return arguments(work_); }

  void lend_memory_to(std::span<Variable> variables) {
    const Found found = find_arrays(work_);
    for (std::size_t i = 0; i < found.arrays.size(); ++i) variables[i].work = found.arrays[i];
  }

  std::span<const Array> operator()() {
    outputs_.arrays.clear();
    outputs_.owners.clear();
    outputs_.add(result_.emplace(call(f_, point())));
    return outputs_.arrays;
  }

  const auto& result() const { return *result_; }

 private:
  using Result = Bare<decltype(call(std::declval<F&>(), arguments(std::declval<Work&>())))>;
  static_assert(!std::is_void_v<Result>, "f must return its value");

  F& f_;
  Work work_;
  std::optional<Result> result_;
  Found outputs_;
};

// What check and numerical_gradient share: the variables, and the ways to evaluate f.
template <Access access, class F, class X>
struct Setup {
  static auto work_for([[maybe_unused]] const Bare<X>& x) {
    if constexpr (access == Access::in_place) {
      return std::tuple<>{};
    } else {
      return blank_like(x);
    }
  }
  using Function = Bound<F, decltype(work_for(std::declval<X>()))>;

  Setup(F& f, X&& x) {
    add_variables<access>(problem.variables, std::forward<X>(x), "x");
    const auto bind = [&f, &x](std::span<Variable> variables) {
      const auto bound = std::make_shared<Function>(f, work_for(x));
      bound->lend_memory_to(variables);
      return bound;
    };
    function = bind(problem.variables);
    calls.evaluate = std::ref(*function);
    calls.replicate = [bind](std::span<Variable> variables) -> Evaluation {
      return [bound = bind(variables)] { return (*bound)(); };
    };
  }

  Problem problem;
  Calls calls;
  std::shared_ptr<Function> function;
};

}  // namespace gradcheck::detail
