// The slope of f along a line, as an interval. It never sees the claim.
//
// Finite differences are taken at a falling sequence of steps (Ridders), and their higher
// differences measure the noise (Moré and Wild). The derivative is the limit of small steps, so a
// step counts only if it is consistent with all the smaller ones (Lepski).
#pragma once

#include <functional>
#include <optional>

#include "engine/calling/probe.hpp"

namespace gradcheck {

struct Line {
  std::function<Differences(double size)> differences;

  // f at this many steps from x, less f at x. NaN outside its domain.
  std::function<double(double size, double multiple)> value;
};

// The outer points of this step are half an entry's size from x. A longer one shows what f does at
// other points.
constexpr double longest_step = 0.25;

struct StepRange {
  double first = longest_step;
  double least = 0;
  double greatest = 0;  // for lengthen()
  double epsilon = 0;   // of the type that f is evaluated in
  double entries = 1;   // that move at random, each of which is to be told apart
};

enum class Smoothness {
  smooth,
  kinked,      // the slopes on the two sides differ, however small the step
  staircase,   // f rounds inside, and has this slope across its stairs
  unresolved,  // no step has converged: f jumps at x, or is too fine for the steps that x allows
};

struct Estimate {
  std::vector<Differences> steps;  // the valid ones, largest first
  bool met_edge = false;           // f was not defined at some step

  Smoothness smoothness = Smoothness::unresolved;
  Differences best;  // its `roughness` and `freedom` are pooled with those of other steps
  double drift = 0;  // of the slope from one step to the next, beyond their noise

  // The slope on each stair of a staircase, if they are so wide that they may be meant.
  std::optional<double> stair;

  explicit operator bool() const { return !steps.empty(); }
  double slope() const { return best.slope(); }

  // Half the width of the interval, at z standard deviations. It holds every valid subgradient.
  double error(double z) const;

  bool has_signal() const;   // whether f moved by far more than its roughness
  bool is_sharp() const;     // and by a thousand times as much
  double steepness() const;  // the steepest secant at any step
  double noise() const;      // of one output, as far as the least steps show it
};

Estimate estimate_slope(const Line& line, const StepRange& range);

// Adds longer steps while rounding is all their error. False if there are none.
bool lengthen(const Line& line, const StepRange& range, Estimate& estimate);

// Takes it that no step has less noise than this for each output that it moved.
void raise_noise(const Line& line, double noise, Estimate& estimate);

// Narrows the interval with more steps near the best one.
void replicate(const Line& line, const StepRange& range, Estimate& estimate);

}  // namespace gradcheck
