// The cheap way to a pass: central differences whose residual is below the tolerance of one entry.
#pragma once

#include "engine/deciding/search.hpp"

namespace gradcheck {

struct FastPath {
  std::vector<Bound> passed;
  Region rest;

  // A residual that is the same share of the step at two steps, as from a fault or a kink at x.
  std::optional<Suspect> steady;
};

struct FastPathLimits {
  double largest_size = 1. / 16;
  bool is_brief = false;  // one step, and no more than the tolerance however f rounds
};

// Arrays that are faint beside the others get probes of their own, until none of them passes.
FastPath fast_path(Inquiry& inquiry, const Direction& direction, FastPathLimits limits = {});

}  // namespace gradcheck
