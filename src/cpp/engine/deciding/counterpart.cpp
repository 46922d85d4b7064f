#include "engine/deciding/counterpart.hpp"

#include "engine/deciding/inquiry.hpp"

namespace gradcheck {

DType real_type(const Prober& real) { return real.evaluation_type(real.all()); }

std::vector<DType> wider_types(const Prober& real) {
  if (!real.problem().may_widen || real_type(real) == DType::float64) return {};
  if (is_half(real_type(real))) return {DType::float64, DType::float32};
  return {DType::float64};
}

double output_difference(Prober& real, const Prober& twin) {
  const Differences offset = real.offset(twin.outputs().base());
  if (!offset.valid) return HUGE_VAL;
  const double scale = real.output_norm() + twin.claim().signal() / 4;
  return offset.swing == 0 ? 0 : offset.swing / scale;
}

double rounding_difference(DType dtype) {
  constexpr double fast_approximations = 1e-4;
  return std::max(2 * epsilon_of(dtype), fast_approximations);
}

double most_difference(DType dtype) { return 4 * tolerances_of(dtype).relative; }

bool differs_by_rounding(Prober& real, const Prober& twin) {
  const DType type = real_type(real);
  const double roundings = is_half(type) ? 2 : 8;  // half-precision code sums in a wider type
  return real.offset(twin.outputs().base()).swing <=
         roundings * epsilon_of(type) * real.output_norm() +
             rounding_difference(type) * twin.claim().signal();
}

bool reads_only_copies(Prober& real, Prober& twin) {
  const Region in_place = select(real.workspace(), real.all(), [&](std::size_t i) {
    return real.problem().variables[i].access == Access::in_place;
  });
  if (in_place.empty()) return true;
  twin.workspace().settle();
  real.workspace().hold(real.all());
  const Differences offset =
      twin.repeat_while([&] { real.displace(real.random(in_place), longest_step); });
  real.workspace().settle();
  return offset.valid && offset.swing <= 1000 * offset.rounding;
}

}  // namespace gradcheck
