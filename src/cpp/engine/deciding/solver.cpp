#include "engine/deciding/solver.hpp"

#include "engine/deciding/jumps.hpp"

namespace gradcheck {
namespace {

// A solver's slope is off by up to this share. Where it takes one more iteration, its slope changes
// by about its error, within this factor.
constexpr double loosest_solver = 0.01;
constexpr double solver_spread = 100;

// The count depends most on the size of x, so the search leads this far towards zero and from it.
constexpr double reach = 0.7;

// `off` is the disagreement for a step of size 1.
bool breaks_like_solver(Inquiry& inquiry, double off) {
  Prober& prober = inquiry.prober;
  const Direction line{prober.workspace().held(), prober.fresh_key(), Aim::inward, Subset::all,
                       true};
  const auto value = [&](double multiple) {
    const Differences point = prober.sample(line, reach, multiple).f;
    return point.valid ? point.change : point.outside ? NAN : 0;
  };
  const Differences near = prober.sample(line, reach / 8, 1).f;
  const double noise = std::max(near.rounding, inquiry.noise * std::sqrt(near.outputs));
  // The kink of a ReLU or a maximum is about as large as one entry's share of the slope.
  const double share =
      inquiry.claim().signal() / std::sqrt(std::max(1., inquiry.claim().survey().nonzero));
  JumpSearch search{.least = sigmas() * sigmas() * noise,
                    .faint_kink = off / solver_spread,
                    .slight_kink = std::min(off * solver_spread, loosest_solver / 2 * share),
                    .order = 8,
                    .stretches = 12};
  const Break::Kind inward = find_break(value, search).kind;
  if (inward == Break::jump) return true;
  search.to = -1;
  const Break::Kind worst = std::max(inward, find_break(value, search).kind);
  return worst == Break::jump || worst == Break::slight_kink;  // beside plain kinks it is chance
}

}  // namespace

bool may_be_solver(Inquiry& inquiry, const Slope& slope) {
  const Differences& best = slope.estimate().best;
  const double off = std::abs(best.slope() - slope.claimed());
  double unit = std::max(std::abs(slope.claimed()), std::abs(best.slope()));
  for (const LeafMotion& moved : slope.probe().claim.leaves)
    unit = std::max(unit, inquiry.claim().rms(moved.leaf) * moved.distance / best.distance);
  if (!inquiry.tolerance.is_default() || off > loosest_solver * unit ||
      is_half(inquiry.prober.evaluation_type(slope.direction().region)))
    return false;
  if (!inquiry.jumps) inquiry.jumps = breaks_like_solver(inquiry, off * best.distance / best.size);
  return *inquiry.jumps;
}

}  // namespace gradcheck
