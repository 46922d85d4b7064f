#include "engine/deciding/measurement.hpp"

namespace gradcheck {
namespace {

// Rounding, even to bfloat16, leaves no more roughness than this many last places of that type.
constexpr double inner_roundings = 2;

}  // namespace

Slope::Slope(Inquiry& inquiry, Direction direction, std::optional<double> first)
    : inquiry_(&inquiry), direction_(std::move(direction)) {
  Prober& prober = inquiry.prober;
  const Workspace& workspace = prober.workspace();
  const Region& region = direction_.region;
  const DType type = prober.evaluation_type(region);

  // Uneven sizes keep a periodic f, or a grid of ties, from being met at the same phase.
  const double jitter = 1 - static_cast<double>(prober.fresh_key() % 1024) / 4096;

  range_ = {first.value_or(longest_step * jitter), prober.least_size(region),
            direction_.relative ? 0 : 2 * unit_size(workspace, region), epsilon_of(type)};
  if (direction_.is_random()) range_.entries = static_cast<double>(region.size());
  if (const double x = direction_.is_entry() ? workspace.value(region.front()) : 0;
      x != 0 && !direction_.relative) {
    range_.least *= std::abs(x) / workspace.scale_at(region.front());
  }
  // An output that a step leaves where it was may have lost its change in rounding.
  if (prober.outputs().size() > 1 && type != DType::float64) {
    const double far = std::max(16., is_coherent() ? range_.greatest / 2 : 0) * longest_step;
    reach_ = prober.sample(direction_, far, direction_.is_one_sided() ? 1 : -1).f;
  }
  estimate_ = estimate_slope(line(), range_);
}

bool Slope::is_coherent() const {
  return direction_.aim == Aim::claim || inquiry_->prober.upstream() == Upstream::biased;
}

Line Slope::line() {
  const auto differences = [this](double size) {
    Probe& probe = probes_.emplace_back(inquiry_->prober.probe(direction_, size));
    const double outputs = std::max({1., probe.f.outputs, reach_.outputs});
    probe.f.rounding = std::max({probe.f.rounding, reach_.valid ? reach_.rounding_at_x : 0,
                                 inquiry_->noise * std::sqrt(outputs)});
    // f rounds an entry at least once on its way, and a lone one may hide that by chance.
    const DType type = inquiry_->prober.evaluation_type(direction_.region);
    if (direction_.is_entry() && is_half(type))
      probe.f.rounding =
          std::max(probe.f.rounding, epsilon_of(type) / 4 * std::abs(probe.f.change) / size);
    // Outputs that a step leaves where they were all lose their change, and that may add up.
    if (is_coherent() && reach_.valid && 2 * probe.f.outputs < reach_.outputs)
      probe.f.rounding =
          std::max(probe.f.rounding, reach_.rounding_at_x * std::sqrt(outputs) / sigmas());
    return probe.f;
  };
  const auto value = [this](double size, double multiple) {
    const Probe point = inquiry_->prober.sample(direction_, size, multiple);
    return point.f.valid ? point.f.change : point.f.outside ? NAN : 0;
  };
  return {differences, value};
}

double Slope::blur() const {
  if (!estimate_) return HUGE_VAL;
  double shortest = HUGE_VAL;
  for (const LeafMotion& moved : probe().claim.leaves)
    shortest = std::min(shortest, moved.shortest);
  const bool is_unresolved = estimate_.smoothness == Smoothness::unresolved;
  return (is_unresolved ? 100 : 1) * probe().spread() / shortest;
}

Slope Slope::measure(Inquiry& inquiry, Direction direction, std::optional<double> first) {
  Slope slope(inquiry, direction, first);
  const bool met_edge = slope.estimate_.met_edge;
  const auto is_sharp = [&] {
    const Differences& best = slope.estimate_.best;
    return slope.estimate_ && best.noise() <= std::cbrt(slope.range_.epsilon) * best.swing / 10;
  };
  const auto consider = [&](Aim aim, bool relative) {
    direction.aim = aim;
    direction.relative = relative;
    if (Slope rival(inquiry, direction, first); rival.blur() < slope.blur())
      slope = std::move(rival);
  };
  if (direction.aim == Aim::random && !direction.relative && !direction.is_entry() && !is_sharp() &&
      (met_edge || inquiry.workspace().any(direction.region, &Leaf::widely_scaled))) {
    consider(Aim::random, true);
  }
  if (met_edge && (direction.is_random() || direction.is_entry())) {
    for (Aim aim : {Aim::inward, Aim::outward}) {
      if (!slope.estimate_) consider(aim, aim == Aim::inward && !direction.is_entry());
    }
  }
  return slope;
}

bool Slope::lengthen() { return gradcheck::lengthen(line(), range_, estimate_); }

void Slope::replicate() { gradcheck::replicate(line(), range_, estimate_); }

Probe Slope::probe() const {
  const auto size_of = [](const Probe& probe) { return probe.f.size; };
  return {estimate_.best, std::ranges::find(probes_, estimate_.best.size, size_of)->claim};
}

std::vector<StepResidual> Slope::residuals() const {
  std::vector<StepResidual> residuals;
  for (const Probe& probe : probes_) {
    double unit = 0;
    for (const LeafMotion& moved : probe.claim.leaves) {
      const double rms = inquiry_->claim().rms(moved.leaf);
      unit = std::hypot(unit, (rms > 0 ? rms : std::abs(estimate_.slope())) * moved.distance);
    }
    if (!probe.f.valid || unit == 0) continue;
    residuals.push_back({probe.f.size, std::abs(probe.residual()) / unit, probe.spread() / unit});
  }
  std::ranges::sort(residuals, std::greater{}, &StepResidual::step);
  return residuals;
}

void Slope::share_noise() {
  if (!estimate_) return;
  const Prober& prober = inquiry_->prober;
  // Steps of a few last places of bfloat16 meet all the rounding that there is inside f. What is
  // far rougher there is a jump at x, or a staircase that is meant.
  const double last_place = epsilon_of(DType::bfloat16);
  const double most =
      inner_roundings * last_place * (prober.output_norm() + prober.claim().signal());
  double saturated = HUGE_VAL;
  for (const Differences& step : estimate_.steps) {
    if (step.size > last_place && !step.is_flat()) saturated = std::min(saturated, step.roughness);
  }
  const bool is_noise = is_half(prober.evaluation_type(direction_.region)) ||
                        estimate_.smoothness == Smoothness::staircase || saturated <= most ||
                        estimate_.noise() <= most / 1000;
  inquiry_->noise = is_noise ? estimate_.noise() : 0;
  raise_noise(line(), inquiry_->noise, estimate_);
  inquiry_->smoothness = estimate_.best.is_flat() ? Smoothness::unresolved : estimate_.smoothness;
}

}  // namespace gradcheck
