// A group of entries with the step that suits it.
#pragma once

#include "engine/deciding/ladder.hpp"
#include "engine/reporting/ledger.hpp"

namespace gradcheck {

struct Cell {
  Direction direction;
  Ladder ladder;
  Reading reading;  // at the step to use; not valid if there is none

  bool kinked = false;
  bool disputed = false;  // it disagrees with the claim, and no search could say where

  double blur = HUGE_VAL;  // the error that would be noticed, in units of the leaves' scale
  Sensitivity noticed{};

  // Takes residuals up to `tolerance`, along steps like this reading's, to be the cell's best.
  void settle(const Prober& prober, const Reading& like, double tolerance);
};

// Finds the kind and size of step that show the direction's entries best.
Cell tune(Prober& prober, Direction direction);

// Whether no slope is to be expected along this ladder: f is flat, kinked, turns or only rounds.
bool looks_level(const Ladder& ladder, const Precision& type);

// Smaller groups: quarters to shed noise, and halves or the zeros to set kinks and edges apart.
std::vector<Direction> split(const Workspace& workspace, const Cell& cell);

}  // namespace gradcheck
