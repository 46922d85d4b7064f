#include "engine/deciding/measurement.hpp"

namespace gradcheck {
namespace {

// Rounding, even to bfloat16, leaves no more roughness than this many last places of that type.
constexpr double inner_roundings = 2;

// A constant wavers no more for a long step than this many times as much as for a minute one.
constexpr double wavering = 8;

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
    reach_ = prober.sample(direction_, 16 * longest_step, direction_.is_one_sided() ? 1 : -1).f;
  }
  estimate_ = estimate_slope(line(), range_);
}

Line Slope::line() {
  const auto differences = [this](double size) {
    Probe& probe = probes_.emplace_back(inquiry_->prober.probe(direction_, size));
    const double outputs = std::max({1., probe.f.outputs, reach_.outputs});
    probe.f.rounding = std::max({probe.f.rounding, reach_.valid ? reach_.rounding_at_x : 0,
                                 inquiry_->noise * std::sqrt(outputs)});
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

bool hides_ties(Inquiry& inquiry) {
  if (inquiry.hides_ties) return *inquiry.hides_ties;
  Prober& prober = inquiry.prober;
  const Region& held = prober.workspace().held();
  const double size = prober.usual_size(held) / 64;
  constexpr int lines = 6;
  inquiry.hides_ties = false;
  for (int k = 0; k < lines && !*inquiry.hides_ties; ++k) {
    const Direction line = prober.random(held);
    const Differences here = prober.probe(line, size).f;
    const Differences beside =
        prober.difference_around(prober.centre_at(prober.random(held), 64 * size), line, size).f;
    const double gap = std::abs(beside.change - here.change);
    inquiry.hides_ties = here.valid && beside.valid && gap > here.swing / 100 &&
                         gap > 10 * (here.noise() + here.kinks);
  }
  return *inquiry.hides_ties;
}

bool is_constant(Inquiry& inquiry, const Region& region) {
  Prober& prober = inquiry.prober;
  const Direction direction = prober.random(region);
  const DType type = prober.evaluation_type(region);
  const double unit = unit_size(inquiry.workspace(), region);
  const std::size_t first = inquiry.workspace().leaf_at(region.front());

  // Terms that cancel leave a constant to waver. In half precision, all that f does looks like it.
  std::optional<double> known;
  const auto wavers_by = [&] {
    if (is_half(type) || known) return known.value_or(0);
    const double epsilon = epsilon_of(inquiry.tolerance.rounding_type(inquiry.claim(), first));
    const double minute =
        prober.sample(direction, 64 * std::min(epsilon, double{FLT_EPSILON}), 1).f.swing;
    const double most = std::sqrt(epsilon) * std::max(1., prober.output_norm());
    return *(known =
                 wavering * std::max(std::min(minute, most), DBL_EPSILON * prober.output_norm()));
  };

  double wavered_at = 0;
  const auto rests = [&](const Direction& along, double size) {
    const Differences step = prober.sample(along, std::abs(size), size < 0 ? -1 : 1).f;
    if (!step.valid)
      return std::abs(size) > (is_half(type) ? unit : 1);  // it may overflow out there
    if (!step.is_flat()) wavered_at = size;
    return step.is_flat() || step.swing <= wavers_by() * std::max(1., size);
  };
  for (double size : {0.5, 16 * unit, 1000 * unit}) {
    if (!rests(direction, size)) return false;
  }
  // There a change is easily rounded away, unless it comes from all entries pulling together.
  for (double size : {1., -1., 4., -4.}) {
    if (is_half(type) &&
        !(rests({region, 0, Aim::up}, size * unit) && rests(prober.random(region), size * unit)))
      return false;
  }
  if (wavered_at > 0) {
    const Differences step = prober.probe(direction, wavered_at).f;
    if (step.valid && std::abs(step.change) > student(sigmas(), 4) * step.noise()) return false;
  }
  const ClaimedGradient& claim = inquiry.claim();
  const auto predicts_a_move = [&](std::size_t i) {
    return claim.signal(i) >
               Tolerance::cancelled(claim, inquiry.tolerance.rounding_type(claim, i)) &&
           claim.signal(i) > wavers_by();
  };
  return select(inquiry.workspace(), region, predicts_a_move).empty();
}

}  // namespace gradcheck
