#include "engine/deciding/ladder.hpp"

namespace gradcheck {
namespace {

// Noise up to this many times the outputs' own rounding is that of an ordinary computation.
constexpr double ordinary_rounding = 64;

// Steps grow by this much where only a large one can show anything.
constexpr double ascent_ratio = 8;

// Stairs as fine as the first, beside the step, come from a hidden float32. Up to the second they
// may be rounding or may be meant, and coarser ones are meant, as in floor().
constexpr double rounding_stairs = 1e-4;
constexpr double doubtful_stairs = 0.03;

// Roughness is a feature of f beyond this many roundings in bfloat16, this share of the swing, and
// this many epsilons, which is what terms of ordinary size leave where they cancel.
constexpr double inner_roundings = 5;
constexpr double gentle_bend = 0.1;
constexpr double faint_roughness = 1000;

// Gaps within this factor of each other, over three rungs, are one kink.
constexpr double steady_gap = 1.15;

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
    carry_noise();
    drop_rungs_above_a_feature();
    ascend();
    while (drop_contradicted_rungs()) {
    }
    ladder_.kinked &= rungs().size() >= 3;
    share_noise();
    return std::move(ladder_);
  }

 private:
  std::vector<Reading>& rungs() { return ladder_.rungs; }

  bool disagrees(const Reading& rung) const {
    return std::abs(rung.residual()) > sigmas * rung.spread() + rung.gate;
  }
  bool is_fine(const Reading& rung) const {
    return rung.noise + std::abs(rung.residual()) < rung.gate / 10;
  }

  // Whether the rung's roughness is too much for rounding in any type, or for a smooth bend.
  bool shows_feature(const Reading& rung) const {
    const double coarsest_rounding =
        rung.rounding * precision_of(DType::bfloat16).epsilon / output_epsilon_;
    return !rung.is_flat() &&
           rung.noise / rung.coherence >
               std::max({inner_roundings * coarsest_rounding, gentle_bend * rung.swing,
                         type_.is_half() ? 0 : faint_roughness * type_.epsilon});
  }

  void descend() {
    // Uneven sizes keep a periodic f, or a grid of ties, from being met at the same phase.
    const double jitter = 1 + static_cast<double>(prober_.fresh_key() % 1024) / 4096;
    for (double size = top_size * jitter;;) {
      Reading rung = prober_.read(direction_, size);
      double ratio = type_.rung_ratio;
      if (rung.valid) {
        rungs().push_back(std::move(rung));
        note_kink();
        ratio = next_ratio();
        if (ratio == 0) return;
      } else if (rung.outside) {
        ladder_.met_edge = true;
      } else {
        return;  // nothing moved
      }
      if (size <= bottom_ * 1.5) return;
      size = std::max(size / ratio, bottom_);
    }
  }

  void note_kink() {
    const auto count = rungs().size();
    const Reading& rung = rungs().back();
    const auto same_gap = [&](const Reading& other) {
      return within(rung.kink / rung.length, other.kink / other.length, steady_gap);
    };
    ladder_.kinked = count >= 3 && rung.kink > rung.noise && same_gap(rungs()[count - 2]) &&
                     same_gap(rungs()[count - 3]);
  }

  // How much smaller the next step is to be; zero if there is no more to learn.
  double next_ratio() {
    const auto count = rungs().size();
    const Reading &rung = rungs().back(), &best = ladder_.best();
    if (ladder_.kinked) return rung.size < std::sqrt(type_.epsilon) ? 0 : type_.rung_ratio;

    // While the claim is in doubt, go down to where the disagreement fades. Even a clean rung may
    // owe its looks to a period of f, or hide a small feature in the rounding of a large swing.
    const double doubt = disagrees(best) ? std::abs(best.deviation()) / rung.error() : 0;
    if (rung.noise <= bare_rounding * rung.rounding || rung.is_flat() || is_fine(rung)) {
      if (!disagrees(rung) && !(shows_feature(best) && doubt > 1)) return 0;
      if (count > 1 && rung.significance() < 1.5 * sigmas) return 0;
      const bool long_way = rung.size > 2 * ladder_.usual_size;
      return std::max(type_.rung_ratio,
                      long_way ? rung.size / ladder_.usual_size : rung.significance() / sigmas);
    }
    const bool rises = count > 1 && rung.error() > rungs()[count - 2].error();
    if (rises && rung.noise <= ordinary_rounding * rung.rounding && doubt < 1 &&
        !shows_feature(rung))
      return 0;
    if (rung.size < least_ / 1000 && std::abs(rung.claimed) < rung.noise) return 0;

    // If f were as steep as claimed, it would have to be smooth this far down.
    const double steepness =
        std::abs(rung.claimed) / (sigmas * (rung.noise + std::abs(rung.measured)));
    return std::max(type_.rung_ratio, shows_feature(rung) ? steepness : 0);
  }

  // Beyond a feature, such as a pole, a jump or a whole period, a step shows some other slope.
  void drop_rungs_above_a_feature() {
    if (ladder_.kinked || ladder_.staircase) return;
    const auto rough = std::find_if(rungs().rbegin(), rungs().rend(),
                                    [&](const Reading& rung) { return shows_feature(rung); });
    if (rough == rungs().rend()) return;
    has_feature_ = true;
    ladder_.unresolved = rough == rungs().rbegin();
    if (!ladder_.unresolved) rungs().erase(rungs().begin(), rough.base());
  }

  // Larger steps help where rounding is all the error, and they show the slope of a function that
  // rounds small ones away.
  void ascend() {
    if (ladder_.met_edge || ladder_.kinked || has_feature_) return;
    while (rungs().front().size * 2 < greatest_) {
      const Reading &top = rungs().front(), &best = ladder_.best();
      const bool improving =
          (&top == &best || top.noise <= bare_rounding * top.rounding) && top.noise > top.gate;
      const bool may_vouch = disagrees(best) && top.error() < std::abs(best.deviation()) / 2;
      if (!improving && !may_vouch) return;
      const double ratio = top.size < 1 ? type_.rung_ratio : ascent_ratio;
      Reading rung = prober_.read(direction_, std::min(top.size * ratio, greatest_));
      if (!rung.valid || shows_feature(rung)) return;
      rungs().insert(rungs().begin(), std::move(rung));
    }
  }

  // Smooth roughness fades as the third or fourth power of the step.
  static bool ends_abruptly(const Reading& rough, const Reading& next) {
    constexpr double steepest_fading = 4.5;
    const double faded = rough.noise * std::pow(next.size / rough.size, steepest_fading);
    const bool clean = next.noise < ordinary_rounding * next.rounding;
    return next.is_flat() || (clean ? next.noise < faded : ordinary_rounding * next.noise < faded);
  }

  // Once the error has begun to rise as steps shrink, f is rounding inside. Steps too small to
  // cross any of its stairs look clean, but are no more precise for that. A smooth feature also
  // makes the error rise, but then fades as a power of the step where stairs end all at once.
  void carry_noise() {
    constexpr double risen = 4;
    double least_error = HUGE_VAL, carried = 0;
    const std::vector<Reading> own = rungs();
    const Reading* feature = nullptr;
    for (std::size_t k = 0; k < own.size(); ++k) {
      const Reading& rung = own[k];
      if (feature && !shows_feature(rung)) {
        if (ends_abruptly(*feature, rung)) {
          carried = std::max(carried, feature->noise / 2);
        } else {
          least_error = HUGE_VAL;  // the steps above the feature say nothing of these
        }
        feature = nullptr;
      }
      if (rung.error() > risen * least_error) {
        if (shows_feature(rung))
          feature = &rung;
        else
          carried = std::max(carried, rung.noise / 2);
      }
      least_error = std::min(least_error, rung.error());
      if (!disagrees(rung) || rung.noise >= carried) continue;
      rungs()[k].noise = carried;
      ladder_.staircase |= !disagrees(rungs()[k]);
    }
  }

  bool conflict(const Reading& a, const Reading& b) const {
    const double apart = std::abs(a.deviation() - b.deviation());
    return apart > 1.5 * sigmas * (a.spread() / a.length + b.spread() / b.length) &&
           apart > std::max(std::abs(a.deviation()), std::abs(b.deviation())) / 2 &&
           apart > a.gate / a.length;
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
      const double coarseness =
          large.noise / std::min(std::abs(large.residual()), std::abs(large.measured));
      if (large.size > 2 * top_size || coarseness > doubtful_stairs || !jumps(large, small))
        return false;
      ladder_.ambiguous = coarseness > rounding_stairs;
      return !ladder_.ambiguous;
    }
    // A staircase has a slope. Without one, the long step has merely jumped over what f does.
    const bool has_slope = std::abs(large.measured) > sigmas * large.noise;
    if (!has_slope && !small.is_flat() && shows_feature(large)) return false;
    if (large.size < 1024 * type_.epsilon) {  // no room to look for jumps
      return small.is_flat() || !disagrees(large);
    }
    return jumps(large, small);
  }

  bool drop_contradicted_rungs() {
    const Reading& best = ladder_.best();
    const Reading* rival = nullptr;
    for (const Reading& rung : rungs()) {
      if (conflict(rung, best) && (!rival || rung.error() < rival->error())) rival = &rung;
    }
    if (!rival && disagrees(best)) {
      // Larger steps may be too noisy to contradict anything, and still show that f rounds inside.
      for (std::size_t k = 0; k + 1 < rungs().size() && rungs()[k].size > best.size; ++k) {
        const Reading& rung = rungs()[k];
        if (!disagrees(rung) && !rung.is_flat() && ends_abruptly(rung, rungs()[k + 1]))
          rival = &rung;
      }
    }
    if (!rival) return false;
    ladder_.kinked &= rival->size > best.size;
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
      const bool steady =
          own[k].is_flat() || own.size() == 1 || own[k].noise <= bare_rounding * own[k].rounding;
      rungs()[k].noise =
          steady || direction_.is_random() ? noise : std::max(noise, drift * own[k].length / 4);
    }
  }

  Prober& prober_;
  const Direction& direction_;
  const Precision type_;
  const double output_epsilon_ = precision_of(prober_.outputs().dtype()).epsilon;
  double least_, bottom_, greatest_;
  bool has_feature_ = false;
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
