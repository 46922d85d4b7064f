#include "engine/deciding/ties.hpp"

#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// So near that a smooth claim hardly changes, and so far that steps fit between thousands of ties.
constexpr double distance = 1e-4;
constexpr double largest_size = distance / 1000;

constexpr Index tested_entries = 4;

}  // namespace

std::vector<Bound> check_beside_ties(Inquiry& inquiry, const Region& region, Evidence& evidence) {
  Prober& prober = inquiry.prober;
  const auto allowance = [&](std::size_t i) { return inquiry.allowance(i); };
  FastPath beside;
  std::vector<Index> changed, suspects;
  {
    Direction away = prober.random(prober.workspace().held());
    away.relative = true;
    const Prober::Excursion there(prober, prober.centre_at(away, distance));
    if (!there) return {};
    const ClaimedGradient& home = there.claim_at_x();
    changed = home.furthest_from(inquiry.claim(), region, tested_entries, allowance);
    std::erase_if(changed, [&](Index ordinal) {
      return home.value(ordinal) == inquiry.claim().value(ordinal);
    });
    beside = fast_path(inquiry, {region}, {.largest_size = largest_size});
    inquiry.is_sharp_beside_ties = beside.rest.empty();
    if (beside.steady && !changed.empty())
      suspects = likely_entries(inquiry, *beside.steady, 2 * tested_entries);
  }
  prober.draw_claim();

  inquiry.smoothness = Smoothness::kinked;
  const auto examine = [&](Index ordinal) {
    evidence.add(test(inquiry, Direction::entry(ordinal),
                      evidence.entries.empty() ? std::nullopt : std::optional(distance)));
  };
  std::ranges::for_each(suspects, examine);
  if (evidence) return {};
  if (!suspects.empty() && !evidence.doubted) {
    evidence.doubted = {Direction{beside.rest}, Decision::undecided,
                        "x lies on kinks, and just beside it the claim is wrong at " +
                            describe(inquiry.workspace(), suspects.front()) +
                            ". Check at a point without ties."};
  }
  // A step along x keeps ties, and shows whether the tied entries claim the right sum.
  const Direction along_x{region, 0, Aim::scale, Subset::nonzeros, true};
  const double size = prober.usual_size(region) / 10;
  for (Index ordinal : changed) {
    if (evidence) break;
    Measurement entry = test(inquiry, Direction::entry(ordinal), distance);
    if (entry.is_wrong() && entry.smoothness == Smoothness::kinked && beside.rest.empty() &&
        inquiry.workspace().value(ordinal) != 0 &&
        prober.probe(along_x, size).f.kinks < entry.error * size / 100) {
      // The chain rule may share a sum out in an order that no point nearby has, as in a sort of
      // copies.
      entry.decision = Decision::undecided;
      entry.doubt = describe(inquiry.workspace(), ordinal) +
                    " is tied with other entries, and its share of their gradient is no slope of "
                    "f. Check at a point without ties.";
    }
    evidence.add(std::move(entry));
  }

  for (const Direction& direction : {along_x, Direction{region, 0, Aim::up}}) {
    if (evidence) break;
    const Probe probe = prober.probe(direction, size);
    if (probe.f.valid && decide(probe.residual(), student(sigmas(), 4) * probe.spread(),
                                inquiry.allowed(direction, probe)) == Decision::outside) {
      search(inquiry, Suspect::from(inquiry, direction, probe), evidence);
    }
  }
  return evidence ? std::vector<Bound>{} : beside.passed;
}

}  // namespace gradcheck
