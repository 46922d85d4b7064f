// The residuals of a group along random directions. Noise and faults alike can only make them
// larger, so small ones bound the claim's error without any model of the noise.
#pragma once

#include <map>

#include "engine/deciding/inquiry.hpp"

namespace gradcheck {

class Residuals {
 public:
  void add(const Inquiry& inquiry, const Probe& probe);

  double count() const { return count_; }
  double largest() const { return largest_; }
  double rms() const { return std::sqrt(squares_ / count_); }
  double spread() const { return std::sqrt(spread_squares_ / count_); }
  double rounding() const { return std::sqrt(rounding_squares_ / count_); }

  // The true rms is below this, but for the given chance.
  double upper_bound(double chance) const;

  // Whether they are larger than their noise explains; and plainly not.
  bool is_significant() const;
  bool is_quiet() const { return rms() <= 1.2 * spread(); }

  // All are root mean squares over the probes, in the units of a residual.
  struct Scales {
    double entry = 0;      // of one entry that is off by the rms of its array's claims
    double array = 0;      // of an error as large as the array's whole claim
    double claim = 0;      // of the claims that moved
    double threshold = 0;  // of one entry that is off by the absolute part of its tolerance
  };
  std::vector<std::pair<std::size_t, Scales>> scales() const;

  // Below this no one entry's error can be beyond its tolerance.
  double threshold() const;

  // For a test that flags residuals above `flagged`.
  Bound bound(const Inquiry& inquiry, std::size_t leaf, const Scales& scales, double flagged) const;

 private:
  double count_ = 0, largest_ = 0, squares_ = 0, spread_squares_ = 0, rounding_squares_ = 0;
  std::map<std::size_t, Scales> squares_by_leaf_;
};

}  // namespace gradcheck
