#include "engine/deciding/tolerance.hpp"

#include "engine/deciding/statistics.hpp"

namespace gradcheck {
namespace {

// A backward pass rounds a term this many times, in the root mean square.
constexpr double few_roundings = 4;

}  // namespace

DType Tolerance::rounding_type(const ClaimedGradient& claim, std::size_t leaf) const {
  return coarser(claim.dtype(leaf), std::max(written_for_, DType::float32));
}

double Tolerance::cancelled(const ClaimedGradient& claim, DType dtype) {
  return few_roundings * epsilon_of(dtype) * claim.signal();
}

Allowance Tolerance::entry(const ClaimedGradient& claim, std::size_t leaf) const {
  return entry(claim, leaf, claim.dtype(leaf));
}

Allowance Tolerance::entry(const ClaimedGradient& claim, std::size_t leaf, DType dtype,
                           std::optional<DType> cancelled_in) const {
  Tolerances row = tolerances_of(coarser(dtype, std::max(written_for_, DType::float32)));
  row.relative = std::max(row.relative, epsilon_of(written_for_) / 2);
  if (rtol_) row = {*rtol_, 0, *rtol_ / 2};

  // A claim of exactly zero is not what is left of anything. Raising faint outputs raises what
  // their terms leave too.
  const Precision type = precision_of(dtype);
  const double rms = claim.rms(leaf);
  const double leftover =
      rms > 0 ? cancelled(claim, cancelled_in.value_or(dtype)) * rms / claim.signal(leaf) : 0;
  const double floor = claim.boost() * (is_finite(leftover) ? leftover : 0) +
                       few_roundings * type.epsilon * type.tiny + claim.rounding(leaf);
  return {row.relative, row.absolute * claim.mean_magnitude(leaf) + row.cancellation * rms + floor};
}

double Tolerance::along(const ClaimedGradient& claim, const Direction& direction,
                        const Prediction& prediction) const {
  const auto entries = static_cast<double>(direction.region.size());
  double squares = 0, shared = 0, roundings = 0;
  for (const LeafMotion& moved : prediction.leaves) {
    const Allowance allowance = entry(claim, moved.leaf);
    const double absolute = allowance.absolute * moved.distance;
    if (entries == 1) return allowance.relative * std::abs(prediction.change) + absolute;
    squares += std::pow(allowance.relative * moved.claim_norm + absolute, 2);
    shared = std::max(shared, 2 * allowance.relative * std::abs(prediction.change));
    roundings += 2 * epsilon_of(claim.dtype(moved.leaf)) * claim.mean_magnitude(moved.leaf) *
                 moved.distance * std::sqrt(claim.survey(moved.leaf).nonzero);
  }
  // The entries' own errors have random signs. An aimed direction also adds up what they share: a
  // factor, or the rounding of a mean.
  const double own = std::min(sigmas(), std::sqrt(entries)) * std::sqrt(squares);
  return own + (direction.is_random() ? 0 : std::max(shared, roundings));
}

double resolution_of(Allowance allowance, const ClaimedGradient& claim, std::size_t leaf) {
  constexpr double outlier = 100;  // at most one entry in 10,000 is larger, in rms (Chebyshev)
  constexpr double margin = 1.1;   // an error of just the allowance cannot be proved
  const double rms = claim.rms(leaf);
  return rms > 0 ? margin * allowance.at(std::min(claim.survey(leaf).largest, outlier * rms)) / rms
                 : 0;
}

}  // namespace gradcheck
