#include "engine/deciding/cell.hpp"

namespace gradcheck {
namespace {

// At a turning point, the slope is known to be below this share of what a long step shows.
constexpr double turning = 1e-3;

// A constant that is computed from terms of ordinary size wavers by up to this many epsilons, and
// by no more than this many times as much along a long step as along a short one.
constexpr double constant_wavering = 256;
constexpr double wavering_growth = 30;

double blur_of(const Ladder& ladder) {
  if (ladder.rungs.empty()) return HUGE_VAL;
  return ladder.unresolved ? DBL_MAX : ladder.best().spread() / ladder.best().unit;
}

}  // namespace

void Cell::settle(const Prober& prober, const Reading& like, double tolerance) {
  blur = tolerance / like.unit;
  noticed = sensitivity(prober, like, tolerance);
}

Cell tune(Prober& prober, Direction direction) {
  Ladder ladder = climb(prober, direction);
  const auto consider = [&](Aim aim, bool relative) {
    Direction other = direction;
    other.aim = aim;
    other.relative = relative;
    Ladder rival = climb(prober, other);
    if (blur_of(rival) >= blur_of(ladder)) return;
    direction = std::move(other);
    ladder = std::move(rival);
  };
  if (blur_of(ladder) > prober.claim().precision(direction.region).gate &&
      (ladder.met_edge || ladder.unresolved ||
       prober.workspace().any(direction.region, &Leaf::widely_scaled))) {
    consider(Aim::random, true);
  }
  for (Aim aim : {Aim::inward, Aim::outward}) {
    if (ladder.rungs.empty() && ladder.met_edge) consider(aim, aim == Aim::inward);
  }
  const Reading best = ladder.rungs.empty() ? Reading{.outside = ladder.met_edge} : ladder.best();
  const bool kinked = ladder.kinked || ladder.unresolved;
  return {std::move(direction), std::move(ladder), best, kinked};
}

bool looks_level(const Ladder& ladder, const Precision& type) {
  const Reading &top = ladder.rungs.front(), &best = ladder.best();
  const double steepness = top.swing / top.distance, shrinkage = best.size / top.size;
  const bool flat = best.is_flat() && top.size >= top_size;
  const bool turns = best.noise / best.distance < turning * steepness ||
                     (shrinkage < 1. / 8 && best.swing / best.distance < 2 * steepness * shrinkage);
  const bool only_rounds =
      top.swing < constant_wavering * std::max(top.rounding / 4, type.epsilon) &&
      top.swing < wavering_growth * best.noise &&
      top.noise / top.distance < std::sqrt(type.epsilon);
  return flat || ladder.kinked || turns || only_rounds;
}

std::vector<Direction> split(const Workspace& workspace, const Cell& cell) {
  const Direction& direction = cell.direction;
  const bool rough = cell.kinked || cell.disputed || !cell.reading.valid;
  if (rough && direction.subset == Subset::all && !workspace.spans_leaves(direction.region) &&
      workspace.any(direction.region, &Leaf::has_zeros)) {
    return {{direction.region, direction.key, Aim::random, Subset::nonzeros},
            {direction.region, direction.key, Aim::random, Subset::zeros}};
  }
  std::vector<Direction> parts{direction};
  for (int cuts = rough ? 1 : 2; cuts > 0; --cuts) {
    std::vector<Direction> halves;
    for (const Direction& part : parts) {
      const auto [left, right] = workspace.halve(part.region);
      for (const Region* half : {&left, &right}) {
        if (!half->empty()) halves.push_back({*half, part.key, Aim::random, part.subset});
      }
    }
    parts = std::move(halves);
  }
  return parts;
}

}  // namespace gradcheck
