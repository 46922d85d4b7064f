// Probing a counterpart of f: the same function in a wider type, or a reference.
#pragma once

#include "engine/calling/prober.hpp"

namespace gradcheck {

struct Twin {
  Twin(Counterpart counterpart, const Options& options, Budget& budget)
      : owner(std::move(counterpart)),
        lazy(*owner.problem),
        prober(*owner.problem, *owner.model, options, budget) {}

  Counterpart owner;
  LazyCopies lazy;
  Prober prober;
};

// The coarsest type that f really computes in, and the wider ones to try, widest first.
DType real_type(const Prober& real);
std::vector<DType> wider_types(const Prober& real);

// How far the twin's outputs are from the real ones, beside their size and how far they would move
// if x doubled. Infinite if they are not even shaped alike.
double output_difference(Prober& real, const Prober& twin);

// Up to this difference, two evaluations in that type are plainly of one function.
double rounding_difference(DType dtype);

// And beyond this one, they are of two.
double most_difference(DType dtype);

// A sharper test of the same, in which a large constant in f excuses nothing.
bool differs_by_rounding(Prober& real, const Prober& twin);

// Whether the twin's f reads the arrays that are perturbed in place through its own copies alone.
bool reads_only_copies(Prober& real, Prober& twin);

}  // namespace gradcheck
