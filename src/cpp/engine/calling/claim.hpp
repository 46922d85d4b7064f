// The gradient that is being checked, for the current upstream weights.
#pragma once

#include "engine/memory/precision.hpp"
#include "engine/memory/workspace.hpp"

namespace gradcheck {

class ClaimedGradient {
 public:
  explicit ClaimedGradient(const Workspace& workspace) : workspace_(&workspace) {}

  // `inner` is the coarsest type that the claim is known to have passed through, and `boost` the
  // most by which an upstream weight was raised.
  void assign(std::vector<Gradient> gradients, DType inner, double boost);

  // A claim in forward mode has no entries to read, just an estimate of their size.
  void assign_sizes(std::span<const double> rms, DType inner);

  bool has_entries() const { return !gradients_.empty(); }
  Operand operand(std::size_t leaf) const;
  const Gradient& gradient(std::size_t leaf) const { return gradients_[leaf]; }
  double value(Index ordinal) const;

  const Survey& survey(std::size_t leaf) const { return leaves_[leaf].survey; }
  const Survey& survey() const { return total_; }
  DType dtype(std::size_t leaf) const { return leaves_[leaf].dtype; }  // that it was computed in
  double rounding(std::size_t leaf) const { return has_entries() ? gradients_[leaf].rounding : 0; }
  bool is_of_step() const {
    return std::ranges::any_of(gradients_, [](const Gradient& one) { return one.rounding > 0; });
  }
  double boost() const { return boost_; }

  // Of a leaf's non-zero claims; zero if it has none.
  double rms(std::size_t leaf) const { return leaves_[leaf].rms; }
  double mean_magnitude(std::size_t leaf) const;
  double norm(std::size_t leaf) const { return rms(leaf) * std::sqrt(survey(leaf).nonzero); }

  // The change of f that it predicts if every entry moves by its typical size, in a random sense.
  double signal(std::size_t leaf) const { return norm(leaf) * workspace_->leaves()[leaf].typical; }
  double signal() const { return std::sqrt(signal_squares_); }

  // The entries of largest magnitude, largest first; those that are not finite come before all.
  std::vector<Index> largest(const Region& region, Index count) const;

  // Against another gradient of the same variables: the sums, and the entries that differ most.
  Discrepancy differ(const ClaimedGradient& truth, std::size_t leaf, Allowance allowance) const;
  std::vector<Index> furthest_from(const ClaimedGradient& truth, const Region& region, Index count,
                                   const std::function<Allowance(std::size_t)>& allowance) const;

  Index count_nonzero(std::size_t leaf) const;  // selected or not
  Index count_nonzero(std::size_t leaf, Interval entries) const;

  bool has_changed() const;  // since it was assigned

  // Copies every gradient, or only those that lie in memory that is about to be perturbed.
  void keep_copies(bool of_all);

 private:
  struct LeafClaim {
    Survey survey;
    DType dtype;
    double rms;
  };
  using Score = std::function<double(std::size_t, Interval)>;  // the highest among these entries

  Survey take_survey(std::size_t leaf) const;
  Survey take_survey(std::size_t leaf, const Operand& values, Interval entries) const;
  void add_leaf(const Survey& survey, DType dtype);
  std::vector<Index> highest(const Region& region, Index count, const Score& score) const;

  const Workspace* workspace_;
  std::vector<Gradient> gradients_;
  std::vector<LeafClaim> leaves_;
  Survey total_;
  double signal_squares_ = 0, boost_ = 1;
  bool is_copy_ = false;
};

}  // namespace gradcheck
