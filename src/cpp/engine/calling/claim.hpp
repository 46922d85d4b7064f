// The gradient that is being checked, for the current upstream weights.
#pragma once

#include "engine/deciding/precision.hpp"
#include "engine/memory/workspace.hpp"

namespace gradcheck {

class ClaimedGradient {
 public:
  ClaimedGradient(const Workspace& workspace, std::optional<double> rtol)
      : workspace_(workspace), rtol_(rtol) {}

  // `inner` is the coarsest type that the claim has passed through, and `boost` the most by which
  // an upstream weight was raised.
  void assign(std::vector<Gradient> gradients, DType inner, double boost);

  // A claim in forward mode has no entries to read, just an estimate of their size.
  void assign_sizes(std::span<const double> rms, DType inner);

  bool has_entries() const { return !gradients_.empty(); }
  Operand operand(std::size_t leaf) const;
  const Gradient& gradient(std::size_t leaf) const { return gradients_[leaf]; }
  double value(Index ordinal) const;

  const Survey& survey(std::size_t leaf) const { return leaves_[leaf].survey; }
  const Survey& survey() const { return total_; }
  const Precision& precision(std::size_t leaf) const { return leaves_[leaf].precision; }
  Precision precision(const Region& region) const;  // the coarsest

  // The root mean square of a leaf's non-zero claims. Where it has none, rms() is 0, unit() is 1
  // as in reports, and scale() is borrowed from the other leaves. Where they are all rounding,
  // both are borrowed.
  double rms(std::size_t leaf) const { return leaves_[leaf].rms; }
  double unit(std::size_t leaf) const { return rms(leaf) > 0 ? scale(leaf) : 1; }
  double scale(std::size_t leaf) const;

  // How far a right claim's entry may be off, beyond the part that is relative to itself.
  double slack(std::size_t leaf) const;

  // An entry's error below this is agreement. A leaf without a claim may be far fainter than those
  // that it borrows its scale from.
  double gate(std::size_t leaf) const {
    constexpr double faintest = 1e-3;
    return precision(leaf).gate * (has_scale(leaf) ? rms(leaf) : faintest * overall_rms_);
  }

  double overall_rms() const { return overall_rms_; }

  // The entries of largest magnitude, largest first; those that are not finite come before all.
  std::vector<Index> largest(const Region& region, Index count) const;

  Index count_nonzero(std::size_t leaf) const;  // selected or not
  Index count_nonzero(std::size_t leaf, Interval entries) const;

  bool has_changed() const;  // since it was assigned

  // Copies every gradient, or only those that lie in memory that is about to be perturbed.
  void keep_copies(bool of_all);

 private:
  struct LeafClaim {
    Survey survey;
    Precision precision;
    double rms;
  };

  bool has_scale(std::size_t leaf) const;  // not if it is all rounding, as before a batch norm
  Survey take_survey(std::size_t leaf) const;
  Survey take_survey(std::size_t leaf, const Operand& values, Interval entries) const;
  void add_leaf(const Survey& survey, DType dtype);

  const Workspace& workspace_;
  std::optional<double> rtol_;
  std::vector<Gradient> gradients_;
  std::vector<LeafClaim> leaves_;
  Survey total_;
  double overall_rms_ = 0, boost_ = 1;
};

}  // namespace gradcheck
