// The confidence level of a verdict, and the quantiles that follow from it.
#pragma once

#include <gradcheck/array.hpp>

#include <cmath>

namespace gradcheck {

// The chance that one look at the evidence misleads.
constexpr double risk = 1e-3;

// Standard deviations that none of this many looks exceeds by chance (Bonferroni).
inline double sigmas(Index looks = 1) {
  return std::sqrt(2 * std::log(static_cast<double>(looks) / risk));
}

// The same for a deviation that is itself an estimate: Student's t, after Wallace.
inline double student(double z, double freedom) {
  return std::sqrt(freedom * std::expm1(z * z * (freedom - 1.5) / std::pow(freedom - 1, 2)));
}

// The mean square of this many standard normal draws stays below this (Wilson and Hilferty).
inline double largest_mean_square(double draws, double z) {
  const double variance = 2 / (9 * draws);
  return std::pow(1 - variance + z * std::sqrt(variance), 3);
}

// And it falls below this with no more than the given chance.
inline double least_mean_square(double draws, double chance) {
  return 2 * std::pow(chance * std::tgamma(draws / 2 + 1), 2 / draws) / draws;
}

}  // namespace gradcheck
