#include "engine/ladder.hpp"

namespace gradcheck {
namespace {

constexpr double top_size = 0.25;  // the outer points are then half an entry's size away

// Noise up to this many times the outputs' own rounding is that rounding, and up to the second
// figure it is the rounding of an ordinary computation.
constexpr double bare_rounding = 2.5;
constexpr double ordinary_rounding = 64;

// Steps grow by this much where only a large one can show anything.
constexpr double ascent_ratio = 8;

// Stairs as fine as the first, beside the step, come from a hidden float32. Up to the second they
// may be rounding or may be meant, and coarser ones are meant, as in floor().
constexpr double rounding_stairs = 1e-4;
constexpr double doubtful_stairs = 0.03;

bool within(double a, double b, double factor) { return a <= b * factor && b <= a * factor; }

class Climber {
 public:
  Climber(Prober& prober, const Direction& direction)
      : prober_(prober),
        direction_(direction),
        type_(prober.claim().precision(direction.region)),
        least_(prober.least_size(direction.region)) {
    ladder_.usual_size = prober.usual_size(direction.region);
    const Workspace& workspace = prober.workspace();
    double scale = 0;
    workspace.for_each_piece(direction.region, [&](std::size_t i, Interval) {
      scale = std::max(scale, workspace.leaves()[i].typical);
    });
    greatest_ = direction.relative ? top_size : 2 * std::max(1., 1 / scale);

    // A lone entry that is small for its array can take steps that the others could not.
    const Index first = direction.region.front();
    const double own_least = precision_of(workspace.leaf_of(first).variable->x.dtype).epsilon;
    bottom_ = least_;
    if (direction.region.size() == 1 && !direction.relative && least_ == own_least) {
      bottom_ *= std::clamp(std::abs(workspace.value(first)) / scale, 1e-30, 1.);
    }
  }

  Ladder run() {
    descend();
    if (rungs().empty()) return ladder_;
    ascend();
    while (drop_misleading_rungs()) {
    }
    share_noise();
    return std::move(ladder_);
  }

 private:
  std::vector<Reading>& rungs() { return ladder_.rungs; }

  bool disagrees(const Reading& rung) const {
    return std::abs(rung.residual()) > sigmas * rung.spread() + type_.gate * rung.unit;
  }
  bool is_fine(const Reading& rung) const {
    return rung.noise + std::abs(rung.residual()) < type_.gate / 10 * rung.unit;
  }

  void descend() {
    // Uneven sizes keep a periodic f, or a grid of ties, from being met at the same phase.
    const double jitter = 1 + static_cast<double>(prober_.fresh_key() % 1024) / 4096;
    for (double size = top_size * jitter;;) {
      Reading rung = prober_.read(direction_, size);
      double ratio = type_.rung_ratio;
      if (rung.valid) {
        rungs().push_back(std::move(rung));
        if (is_deep_enough()) return;
        const Reading& last = rungs().back();
        // If f were as steep as claimed, it would have to be smooth this far down.
        if (is_unresolved(last)) ratio = std::max(ratio, std::abs(last.claimed) / last.noise);
      } else if (rung.outside) {
        ladder_.met_edge = true;
      } else {
        return;  // nothing moved
      }
      if (size <= bottom_ * 1.5) break;
      size = std::max(size / ratio, bottom_);
    }
    if (rungs().size() < 2) return;
    const Reading &last = rungs().back(), &before = rungs()[rungs().size() - 2];
    ladder_.too_fine = is_unresolved(last) && last.noise > before.noise / 2;
  }

  static bool is_unresolved(const Reading& rung) {
    return rung.noise > ordinary_rounding * rung.rounding &&
           rung.noise > std::abs(rung.measured) / 10 &&
           std::abs(rung.claimed) > sigmas * rung.noise;
  }

  bool is_deep_enough() {
    const auto count = rungs().size();
    const Reading& rung = rungs().back();
    if (rung.noise <= bare_rounding * rung.rounding || is_fine(rung)) return true;
    if (count < 2) return false;
    const Reading& before = rungs()[count - 2];
    if (rung.error() > before.error() && rung.noise <= ordinary_rounding * rung.rounding)
      return true;
    ladder_.kinked = count >= 3 && rung.kink > 0 && within(rung.error(), before.error(), 1.3) &&
                     within(rung.error(), rungs()[count - 3].error(), 1.3);
    if (ladder_.kinked && rung.size < std::sqrt(type_.epsilon)) return true;
    return rung.size < least_ && std::abs(rung.claimed) < rung.noise;
  }

  // Larger steps help where rounding is all the error, and they show the slope of a function that
  // rounds small ones away.
  void ascend() {
    if (ladder_.met_edge) return;
    while (rungs().front().size * 2 < greatest_) {
      const Reading &top = rungs().front(), &best = ladder_.best();
      const bool improving = &top == &best && top.noise > type_.gate * top.unit;
      const bool may_vouch = disagrees(best) && top.error() < std::abs(best.deviation()) / 2;
      if (!improving && !may_vouch) return;
      const double ratio = top.size < 1 ? type_.rung_ratio : ascent_ratio;
      Reading rung = prober_.read(direction_, std::min(top.size * ratio, greatest_));
      if (!rung.valid) return;
      rungs().insert(rungs().begin(), std::move(rung));
    }
  }

  bool conflict(const Reading& a, const Reading& b) const {
    const double apart = std::abs(a.deviation() - b.deviation());
    return apart > 1.5 * sigmas * (a.spread() / a.length + b.spread() / b.length) &&
           apart > std::max(std::abs(a.deviation()), std::abs(b.deviation())) / 2 &&
           apart > type_.gate * a.unit / a.length;
  }

  // Whether f departs from the small step's slope by jumps, as it does where it rounds inside, and
  // not by bending. Halving an interval halves a bend's share of it, and leaves a jump's whole.
  bool jumps(const Reading& large, const Reading& small) {
    constexpr double decisive = 30;  // times steeper than any bend could be
    const double local = small.deviation() * large.length / 2;
    const double steepest = decisive * (std::abs(large.residual() / 2 - local) + large.noise);
    const auto departure = [&](double multiple) {
      const Reading point = prober_.sample(direction_, large.size, multiple);
      return point.valid ? point.residual() - local * multiple : 0;
    };
    double low = 0, at_low = 0, high = 2, at_high = departure(2);
    if (const double other = direction_.is_one_sided() ? 0 : departure(-2);
        std::abs(other) > std::abs(at_high)) {
      high = -2, at_high = other;
    }
    const double finest = std::max(small.size / (2 * decisive), 2 * type_.epsilon) / large.size;
    while (std::abs(high - low) > finest) {
      const double middle = (low + high) / 2, at_middle = departure(middle);
      if (std::abs(at_middle - at_low) > std::abs(at_high - at_middle)) {
        high = middle, at_high = at_middle;
      } else {
        low = middle, at_low = at_middle;
      }
      const double rise = std::abs(at_high - at_low);
      if (rise < 2 * sigmas * small.noise) return false;
      if (rise > steepest * std::abs(high - low)) return true;
    }
    return false;
  }

  // Which of two rungs that contradict each other shows the slope that the user means?
  bool trusts_larger(const Reading& large, const Reading& small) {
    if (!disagrees(small)) {
      const double coarseness = large.error() / std::abs(large.deviation());
      if (large.size > 2 * top_size || coarseness > doubtful_stairs || !jumps(large, small))
        return false;
      ladder_.ambiguous = coarseness > rounding_stairs;
      return !ladder_.ambiguous;
    }
    if (large.size < 1024 * type_.epsilon) {  // no room to look for jumps
      return small.is_flat() ||
             (!disagrees(large) && std::abs(large.measured) > sigmas * large.noise);
    }
    return jumps(large, small);
  }

  bool drop_misleading_rungs() {
    const Reading& best = ladder_.best();
    const Reading* rival = nullptr;
    for (const Reading& rung : rungs()) {
      if (conflict(rung, best) && (!rival || rung.error() < rival->error())) rival = &rung;
    }
    if (!rival && best.is_flat() && disagrees(best) && !type_.is_half()) {
      // Larger steps may be too noisy to show any slope, and still show that f rounds inside.
      for (const Reading& rung : rungs()) {
        if (rung.size > best.size && !rung.is_flat()) rival = &rung;
      }
    }
    if (!rival) return false;
    const Reading large = rival->size > best.size ? *rival : best;
    const Reading small = rival->size > best.size ? best : *rival;
    if (trusts_larger(large, small)) {
      ladder_.staircase = true;
      const auto on_a_stair = std::ranges::find_if(rungs(), [&](const Reading& rung) {
        return rung.size < large.size &&
               (rung.size <= small.size || std::abs(rung.deviation() - small.deviation()) <
                                               std::abs(rung.deviation() - large.deviation()));
      });
      rungs().erase(on_a_stair, rungs().end());
    } else {
      std::erase_if(rungs(), [&](const Reading& rung) { return rung.size >= large.size; });
    }
    return true;
  }

  // A few outputs give a poor estimate of their noise. What a smaller step shows of it holds for a
  // larger one too, and a rung is no better than its agreement with a neighbour.
  void share_noise() {
    const std::vector<Reading> own = rungs();
    for (std::size_t k = 0; k < own.size(); ++k) {
      double drift = HUGE_VAL, noise = own[k].noise;
      for (std::size_t other : {k - 1, k + 1}) {
        if (other >= own.size()) continue;
        drift = std::min(drift, std::abs(own[other].deviation() - own[k].deviation()));
        if (other > k)
          noise =
              std::max(noise, std::sqrt((noise * noise + own[other].noise * own[other].noise) / 2));
      }
      const bool steady = own[k].is_flat() || own.size() == 1 || direction_.region.size() > 1 ||
                          own[k].noise <= bare_rounding * own[k].rounding;
      rungs()[k].noise = steady ? noise : std::max(noise, drift * own[k].length / 4);
    }
  }

  Prober& prober_;
  const Direction& direction_;
  const Precision type_;
  double least_, bottom_, greatest_;
  Ladder ladder_;
};

}  // namespace

const Reading& Ladder::best() const {
  // Among rungs that are about as good, as at a kink, the one nearest the usual step.
  return *std::ranges::min_element(rungs, {}, [&](const Reading& rung) {
    return rung.error() * (1 + 0.05 * std::abs(std::log2(rung.size / usual_size)));
  });
}

Ladder climb(Prober& prober, const Direction& direction) {
  return Climber(prober, direction).run();
}

}  // namespace gradcheck
