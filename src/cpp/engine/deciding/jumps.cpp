#include "engine/deciding/jumps.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <vector>

namespace gradcheck {
namespace {

// No kink or bend is this many times steeper than the function is otherwise.
constexpr double decisive = 30;

// Over this many halvings, the roughness of a kink or a bend has plainly faded.
constexpr std::size_t halvings = 5;
constexpr double kink_fading = 1 << halvings;

// Binomial weights, scaled so that a unit jump in the middle gives 1.
std::vector<double> difference_weights(int order) {
  std::vector<double> weights{1};
  for (int k = 0; k < order; ++k) weights.push_back(-weights.back() * (order - k) / (k + 1));
  const double jump = std::accumulate(weights.begin(), weights.begin() + (order + 1) / 2, 0.);
  for (double& weight : weights) weight /= jump;
  return weights;
}

// Whether one rise stands out from all the others. Around a pole, several do.
bool has_one_step(const std::vector<double>& values) {
  std::vector<double> rises;
  for (std::size_t k = 1; k < values.size(); ++k) rises.push_back(values[k] - values[k - 1]);
  std::ranges::sort(rises);
  const double usual = rises[rises.size() / 2];
  for (double& rise : rises) rise = std::abs(rise - usual);
  std::ranges::sort(rises, std::greater{});
  return rises[0] > decisive / 3 * rises[1];
}

}  // namespace

Break find_break(const std::function<double(double)>& value, const JumpSearch& search) {
  const std::vector<double> weights = difference_weights(search.order);
  double start = search.from, spacing = (search.to - search.from) / search.stretches;
  std::vector<double> values;
  for (int k = 0; k <= search.stretches; ++k) values.push_back(value(start + k * spacing));

  std::vector<double> levels;
  for (; std::abs(spacing) > FLT_EPSILON; spacing /= 2) {
    double roughness = 0;
    std::size_t roughest = 0;
    for (std::size_t k = 0; k + weights.size() <= values.size(); ++k) {
      const double difference =
          std::abs(std::inner_product(weights.begin(), weights.end(), &values[k], 0.));
      if (difference > roughness) roughness = difference, roughest = k;
    }
    const double gap = roughness / std::abs(spacing);
    if (roughness <= search.least || gap <= search.faint_kink) return {};
    levels.push_back(roughness);
    if (levels.size() > halvings) {
      const double fading = levels[levels.size() - 1 - halvings] / roughness;
      if (fading < 4 && gap > decisive * search.steepest && has_one_step(values))
        return {Break::jump, roughness};
      // Among many kinks, the roughness fades faster than that of each.
      if (search.slight_kink > 0 && levels.size() < 2 * halvings && fading < 2 * kink_fading) {
        if (gap < search.slight_kink) return {Break::slight_kink};
        if (gap > decisive / 3 * search.slight_kink && fading > kink_fading / 2)
          return {Break::plain_kink};
      }
    }

    start += static_cast<double>(roughest) * spacing;
    std::vector<double> finer{values[roughest]};
    for (int k = 1; k <= search.order; ++k) {
      finer.push_back(value(start + (k - 0.5) * spacing));
      finer.push_back(values[roughest + k]);
    }
    values = std::move(finer);
  }
  return {};
}

}  // namespace gradcheck
