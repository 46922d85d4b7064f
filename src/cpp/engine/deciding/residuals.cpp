#include "engine/deciding/residuals.hpp"

namespace gradcheck {
namespace {

constexpr double error_bound_risk = 0.05;  // as Report::error_bound promises

}  // namespace

void Residuals::add(const Inquiry& inquiry, const Probe& probe) {
  const auto add_square = [](double& sum, double term) { sum += term * term; };
  const double rounding =
      std::max(probe.f.rounding, inquiry.noise * std::sqrt(std::max(1., probe.f.outputs)));
  ++count_;
  largest_ = std::max(largest_, std::abs(probe.residual()));
  add_square(squares_, probe.residual());
  add_square(spread_squares_, std::max(probe.spread(), rounding));
  add_square(rounding_squares_, rounding);
  for (const LeafMotion& moved : probe.claim.leaves) {
    Scales& sums = squares_by_leaf_[moved.leaf];
    add_square(sums.entry, inquiry.claim().rms(moved.leaf) * moved.shortest);
    add_square(sums.array, inquiry.claim().norm(moved.leaf) * moved.shortest);
    add_square(sums.claim, moved.claim_norm);
    add_square(sums.threshold, inquiry.allowance(moved.leaf).absolute * moved.shortest);
  }
}

// Rounding can hide a change altogether, where it would otherwise have added to the residual.
double Residuals::upper_bound(double chance) const {
  return std::max(rms(), rounding()) / std::sqrt(least_mean_square(count_, chance));
}

bool Residuals::is_significant() const {
  // A false lead costs evaluations and nothing else, so the level is a lower one than a proof's.
  return squares_ > largest_mean_square(count_, 0.75 * sigmas()) * spread_squares_ &&
         rms() > threshold();
}

std::vector<std::pair<std::size_t, Residuals::Scales>> Residuals::scales() const {
  const auto root = [&](double squares) { return std::sqrt(squares / count_); };
  std::vector<std::pair<std::size_t, Scales>> result;
  for (const auto& [leaf, sums] : squares_by_leaf_) {
    result.emplace_back(
        leaf, Scales{root(sums.entry), root(sums.array), root(sums.claim), root(sums.threshold)});
  }
  return result;
}

double Residuals::threshold() const {
  double least = HUGE_VAL;
  for (const auto& [leaf, sums] : squares_by_leaf_) least = std::min(least, sums.threshold);
  return std::sqrt(least / count_);
}

Bound Residuals::bound(const Inquiry& inquiry, std::size_t leaf, const Scales& scales,
                       double flagged) const {
  if (inquiry.claim().rms(leaf) == 0) return {leaf, HUGE_VAL};
  return {leaf,
          flagged / scales.entry + resolution_of(inquiry.allowance(leaf), inquiry.claim(), leaf),
          upper_bound(error_bound_risk) / scales.array,
          upper_bound(risk) < earning_share * scales.claim};
}

}  // namespace gradcheck
