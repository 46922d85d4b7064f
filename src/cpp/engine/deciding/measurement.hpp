// The slope estimate along a direction of x, beside what the claim predicts there.
#pragma once

#include "engine/deciding/inquiry.hpp"

namespace gradcheck {

class Slope {
 public:
  // With `first`, the sequence of steps begins there. At the edge of the domain of f, or among
  // entries of very different sizes, the direction becomes one-sided or relative.
  static Slope measure(Inquiry& inquiry, Direction direction, std::optional<double> first = {});

  const Direction& direction() const { return direction_; }
  const Estimate& estimate() const { return estimate_; }
  bool lengthen();
  void replicate();

  // For a group: takes from the estimate what holds for all smaller groups, and for itself.
  void share_noise();

  // At the best step.
  Probe probe() const;
  double claimed() const { return probe().claim.change / estimate_.best.distance; }

  std::vector<StepResidual> residuals() const;

 private:
  Slope(Inquiry& inquiry, Direction direction, std::optional<double> first);

  Line line();
  double blur() const;
  bool is_coherent() const;  // whether the outputs move with the signs of their weights

  Inquiry* inquiry_;
  Direction direction_;
  StepRange range_;
  Differences reach_;  // of a very long step: the outputs that depend on these entries
  std::vector<Probe> probes_;
  Estimate estimate_;
};

}  // namespace gradcheck
