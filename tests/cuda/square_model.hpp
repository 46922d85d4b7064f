// f(x) = x^2, entry by entry or summed, computed with gradcheck::ops wherever x lies.
#pragma once

#include <gradcheck/ops.hpp>
#include <gradcheck/problem.hpp>

#include <functional>

#include "twins.hpp"

namespace gradcheck {

class SquareModel final : public Model {
 public:
  SquareModel(const Array& x, Claim claim, Access access)
      : x_(values_of(x)),
        copy_(like(x)),
        tangent_(like(x)),
        squares_(like(x)),
        claim_device(x.device) {
    problem.variables = {{"x", x, access == Access::copy ? copy_.array : x, access}};
    problem.variables[0].tangent = tangent_.array;
    problem.claim = claim;
    ops::assign(tangent_.array, 0.);
  }

  std::span<const Array> evaluate() override {
    on_call();
    const Array& work = problem.variables[0].work;
    if (problem.claim == Claim::given) {
      loss_ = ops::squarenorm(work);
      return {&loss_view_, 1};
    }
    ops::square(squares_.array, work);
    return {&squares_.array, 1};
  }

  std::vector<Gradient> pull_back(std::span<const Array> upstream, bool) override {
    const OwnedArray claim = slope_times(problem.claim == Claim::given ? nullptr : &upstream[0]);
    return {{claim.array, {}, 0, {}, claim.memory}};
  }

  std::span<const Array> push_forward() override {
    pushed_ = slope_times(&tangent_.array);
    return {&pushed_.array, 1};
  }

 private:
  static OwnedArray like(const Array& x) { return OwnedArray::empty(x.dtype, x.shape, x.device); }

  OwnedArray slope_times(const Array* factors) const {
    const auto by = factors ? values_of(*factors) : std::vector<double>(x_.size(), 1);
    const OwnedArray product = OwnedArray::empty(copy_.array.dtype, copy_.array.shape);
    for (Index i = 0; i < std::ssize(x_); ++i) put(product.array, i, slope(i, x_[i]) * by[i]);
    return copy_to(claim_device, product.array);
  }

  std::vector<double> x_;
  OwnedArray copy_, tangent_, squares_, pushed_;
  double loss_ = 0;
  const Array loss_view_{&loss_};

 public:
  Problem problem;
  Device* claim_device;
  std::function<double(Index, double)> slope = [](Index, double x) { return 2 * x; };
  std::function<void()> on_call = [] {};
};

}  // namespace gradcheck
