// The part of the prober that asks for points early; see evaluator.hpp.
#include <array>

#include "engine/calling/prober.hpp"
#include "engine/calling/stencils.hpp"

namespace gradcheck {
namespace {

constexpr Index most_waiting_outputs = 1 << 24;

// Only the engine has the claim, and a point cannot say that a group is both nudged and moved.
bool can_travel(const Direction& direction, bool nudged) {
  return direction.aim != Aim::claim && direction.subset != Subset::unclaimed &&
         (!nudged || direction.region.size() == 1);
}

}  // namespace

Point Prober::point_at(const Direction& direction, double size, double multiple) const {
  Point point;
  const auto add = [&](const Direction& along, const Region& region, double step, double steps) {
    workspace_.for_each_piece(region, [&](std::size_t i, Interval entries) {
      point.push_back({i, entries, task(i, along, step).rule.step, steps});
      point.back().step.claim_gain = 0;  // unused, and it changes with the upstream weights
    });
  };
  const auto add_nudge = [&](Interval side) {
    if (!nudge_) return;
    add(nudge_->first, nudge_->first.region.within(side), nudge_->second, stencil_.multiples[0]);
  };
  add_nudge({0, direction.region.hull().begin});
  add(direction, direction.region, size, multiple);
  add_nudge({direction.region.hull().end, INT64_MAX});
  return point;
}

Index Prober::foresight() const {
  const Index fitting = most_waiting_outputs / std::max<Index>(outputs_.size(), 1);
  return std::max<Index>(1, std::min(lookahead_.appetite(), fitting) / two_point.points);
}

void Prober::expect(std::span<const Probe> probes, const Stencil& stencil, int first) {
  if (!lookahead_) return;
  std::vector<Point> points;
  for (const auto& [direction, size] : probes) {
    for (int k = first; k < stencil.points && can_travel(direction, nudge_.has_value()); ++k) {
      if (max_evals_ && evaluations_ + std::ssize(points) >= *max_evals_) break;
      points.push_back(point_at(direction, size, stencil.multiples[k]));
    }
  }
  workspace_.settle();
  lookahead_.request(std::move(points), [this] { model_.poll(progress_); });
}

void Prober::expect(const Direction& direction, double size, const Stencil& stencil, int first) {
  if (lookahead_) expect(std::array{Probe{direction, size}}, stencil, first);
}

void Prober::begin_part(std::size_t number) {
  const auto first_key = [](std::size_t part) { return std::uint64_t{part} << 32; };
  keys_ = std::max(keys_, first_key(number));

  // No more than keep every worker busy, since a failure makes the rest needless.
  const std::size_t ahead = std::min(foresight(), lookahead_.concurrency() / two_point.points);
  const std::vector<Region>& parts = workspace_.parts();
  if (ahead < 2 || number % ahead != 0 || takes_upstream() || claim_.overall_rms() == 0) return;
  std::vector<Probe> probes;
  for (std::size_t k = number; k < std::min(parts.size(), number + ahead); ++k) {
    if (claim_.precision(parts[k]).is_half()) continue;
    const std::uint64_t key = derive_key(seed_, std::max(keys_, first_key(k)));
    probes.emplace_back(Direction{parts[k], key}, usual_size(parts[k]));
  }
  expect(probes, two_point);
}

Prober::Values Prober::foreseen(const Direction& direction, double size, double multiple) {
  if (!lookahead_ || !can_travel(direction, nudge_.has_value())) return std::nullopt;
  return lookahead_.take(point_at(direction, size, multiple));
}

}  // namespace gradcheck
