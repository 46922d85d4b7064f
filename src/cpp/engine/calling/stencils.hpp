// Finite-difference formulas. Each `slope` is exact for a cubic, or for a parabola with two points.
#pragma once

#include "kernels/probe_math.hpp"

namespace gradcheck {

constexpr Stencil two_point{2, {1, -1}, {1, -1}};

// Richardson's extrapolation of two central differences; `bend` is the correction that it made.
// At a kink, `gap` is the distance from the measured slope to either one-sided slope.
constexpr Stencil central{4,
                          {1, -1, 2, -2},
                          {4. / 3, -4. / 3, -1. / 6, 1. / 6},
                          {-1. / 3, 1. / 3, 1. / 6, -1. / 6},
                          {2, 2, -0.5, -0.5}};

// `bend` and `gap` are scaled to carry as much noise, beside that of `slope`, as the central ones.
constexpr Stencil one_sided{
    4, {1, 2, 3, 4}, {6, -3, 2. / 3, 0}, {1.5, -1.5, 0.5, 0}, {-8, 12, -8, 2}};

constexpr Stencil one_point(double multiple) { return {1, {multiple}, {1}}; }

constexpr bool is_symmetric(const Stencil& stencil) { return stencil.multiples[1] < 0; }

// On a symmetric stencil one pass gives the claim for a pair of points.
constexpr bool is_measured(const Stencil& stencil, int point) {
  return !is_symmetric(stencil) || point % 2 == 0;
}

// The noise of `slope` in units of one evaluation's.
inline double noise_gain(const Stencil& stencil) {
  double squares = 0, base = 0;
  for (double weight : stencil.slope) {
    squares += weight * weight;
    base += weight;
  }
  return std::sqrt(squares + base * base);
}

// The variance of `slope`. Under pure noise, gap / 2.2 and 3.6 * bend both estimate its spread.
inline double slope_variance(double gap_squared, double bend_squared) {
  return (gap_squared / (2.2 * 2.2) + bend_squared * (3.6 * 3.6)) / 2;
}

}  // namespace gradcheck
