// The part of the prober that asks for points early; see evaluator.hpp.
#include <array>

#include "engine/calling/prober.hpp"
#include "engine/calling/stencils.hpp"

namespace gradcheck {
namespace {

constexpr Index most_waiting_outputs = 1 << 24;

}  // namespace

Point Prober::point_at(const Direction& direction, double size, double multiple) const {
  Point point;
  workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
    MoveRule rule = task(i, direction, claim_, size, multiple).rule;
    rule.step.claim_gain = 0;  // unused, and it changes with the upstream weights
    point.push_back({i, entries, rule.step, rule.multiple});
  });
  return point;
}

Index Prober::batch_size() const {
  const Index fitting = most_waiting_outputs / std::max<Index>(outputs_.size(), 1);
  return std::max<Index>(1, std::min(prefetcher_.batch_size(), fitting) / two_point.points);
}

// Only the engine has the claim, and knows of another centre.
void Prober::prefetch(std::span<const Step> steps, const Stencil& stencil, int first) {
  if (!prefetcher_ || centre_) return;
  std::vector<Point> points;
  for (const auto& [direction, size] : steps) {
    for (int k = first; k < stencil.points && !direction.follows_claim(); ++k) {
      if (budget_.limit && budget_.spent + std::ssize(points) >= *budget_.limit) break;
      points.push_back(point_at(direction, size, stencil.multiples[k]));
    }
  }
  workspace_.settle();
  prefetcher_.request(std::move(points), [this] { model_.poll(budget_.progress); });
}

void Prober::prefetch(const Direction& direction, double size, const Stencil& stencil, int first) {
  if (prefetcher_) prefetch(std::array{Step{direction, size}}, stencil, first);
}

Prober::Values Prober::prefetched(const Direction& direction, double size, double multiple) {
  if (!prefetcher_ || centre_ || direction.follows_claim()) return std::nullopt;
  return prefetcher_.take(point_at(direction, size, multiple));
}

void Prober::begin_part(std::size_t number) {
  const auto first_key = [](std::size_t part) { return std::uint64_t{part} << 32; };
  keys_ = std::max(keys_, first_key(number));

  // No more than keep every worker busy, since a failure makes the rest needless.
  const std::size_t ahead = std::min(batch_size(), prefetcher_.concurrency() / two_point.points);
  const std::vector<Region>& parts = workspace_.parts();
  if (ahead < 2 || number % ahead != 0 || takes_upstream() || claim_.signal() == 0) return;
  std::vector<Step> steps;
  for (std::size_t k = number; k < std::min(parts.size(), number + ahead); ++k) {
    if (is_half(evaluation_type(parts[k]))) continue;
    const std::uint64_t key = derive_key(seed_, std::max(keys_, first_key(k)));
    steps.emplace_back(Direction{parts[k], key}, usual_size(parts[k]));
  }
  prefetch(steps, two_point);
}

}  // namespace gradcheck
