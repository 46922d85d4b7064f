#include "engine/deciding/earning.hpp"

namespace gradcheck {
namespace {

// A constant wavers no more for a long step than this many times as much as for a minute one.
constexpr double wavering = 8;

// Far enough out, f has a slope that steps near x would have shown many times over.
bool is_on_plateau(Inquiry& inquiry, const Measurement& near) {
  if (!near.flat || near.claimed != 0) return false;
  const double unit = unit_size(inquiry.workspace(), near.direction.region);
  return std::ranges::any_of(std::array{4., -4., 64., -64.}, [&](double multiple) {
    const Differences far = inquiry.prober.sample(near.direction, unit, multiple).f;
    return far.valid && near.error < level_share * far.swing / far.distance;
  });
}

}  // namespace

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
    double minute = 0;  // any one such step may be rounded away
    for (double places : {64, 256, 1024, 4096}) {
      if (minute == 0)
        minute =
            prober.sample(direction, places * std::min(epsilon, double{FLT_EPSILON}), 1).f.swing;
    }
    const double most = std::sqrt(epsilon) * std::max(1., prober.output_norm());
    const double last_place = epsilon_of(type) * prober.output_norm() / wavering;
    return *(known = wavering * std::max({std::min(minute, most), last_place,
                                          DBL_EPSILON * prober.output_norm()}));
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
  const auto shows_slope = [&](double size) {
    const Differences step = prober.probe(direction, size).f;
    return step.valid && std::abs(step.change) > student(sigmas(), 4) * step.noise();
  };
  // One step may be smooth by chance.
  if (wavered_at > 0 && shows_slope(wavered_at) && shows_slope(0.73 * wavered_at)) return false;
  const ClaimedGradient& claim = inquiry.claim();
  const auto predicts_a_move = [&](std::size_t i) {
    return claim.signal(i) >
               Tolerance::cancelled(claim, inquiry.tolerance.rounding_type(claim, i)) &&
           claim.signal(i) > wavers_by();
  };
  return select(inquiry.workspace(), region, predicts_a_move).empty();
}

void earn_pass(Inquiry& inquiry, const Region& region, ReportBuilder& report, Evidence& evidence) {
  Prober& prober = inquiry.prober;
  if (is_constant(inquiry, region)) return report.note_constant(prober, region);
  const std::size_t leaf = inquiry.workspace().leaf_at(region.front());
  const bool has_claim = inquiry.claim().has_entries() && inquiry.claim().rms(leaf) > 0;
  for (Aim aim : {Aim::random, has_claim ? Aim::claim : Aim::up}) {
    const Measurement along =
        test(inquiry, region.size() == 1 ? Direction::entry(region.front())
                                         : Direction{region, prober.fresh_key(), aim});
    evidence.add(along);
    if (along.is_wrong()) return;
    if ((along.level || is_on_plateau(inquiry, along)) && aim == Aim::random)
      return report.note_level(leaf);
    if (along.earns_pass() && aim == Aim::claim)
      return report.note_bound({.leaf = leaf, .earned = true});
  }
}

}  // namespace gradcheck
