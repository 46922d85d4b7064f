#include "engine/deciding/ties.hpp"

#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// So near that a smooth claim hardly changes, and so far that steps fit between thousands of ties.
constexpr double distance = 1e-4;
constexpr double largest_size = distance / 1000;

constexpr Index tested_entries = 4;

bool is_above_noise(Inquiry& inquiry, const Suspect& suspect) {
  const auto stands_out = [&](double share) {
    const Probe probe = inquiry.prober.probe(suspect.direction, share * suspect.size);
    return probe.f.valid && std::abs(probe.residual()) > student(sigmas(), 4) * probe.spread();
  };
  return stands_out(1) && stands_out(0.73) && stands_out(0.41);  // one may be smooth by chance
}

// Their gaps stay as the step shrinks, and are large enough to explain the residual.
bool lies_on_kinks(Inquiry& inquiry, const Suspect& steady) {
  constexpr double beyond_kinks = 1000;
  const Probe near = inquiry.prober.refine();
  const double significance = Suspect::from(inquiry, steady.direction, near).significance();
  if (!near.f.valid || near.f.kinks == 0 || significance > beyond_kinks) return false;
  const Differences nearer = inquiry.prober.probe(steady.direction, steady.size / 4).f;
  return nearer.valid && std::abs(4 * nearer.kinks / near.f.kinks - 1) <= 0.5;
}

}  // namespace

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

bool lies_on_ties(Inquiry& inquiry, const Suspect& steady) {
  const Region& region = steady.direction.region;
  if (inquiry.prober.problem().claim == Claim::given || !inquiry.claim().has_entries() ||
      inquiry.prober.evaluation_type(region) != DType::float64)
    return false;
  return lies_on_kinks(inquiry, steady) ||
         (inquiry.workspace().is_repeated(inquiry.claim().largest(region, 1).front()) &&
          hides_ties(inquiry));
}

std::vector<Bound> check_beside_ties(Inquiry& inquiry, const Region& region, Evidence& evidence) {
  Prober& prober = inquiry.prober;
  const auto allowance = [&](std::size_t i) { return inquiry.allowance(i); };
  FastPath beside;
  std::vector<Index> changed, suspects;
  bool is_staircase = false;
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
    // No step that fits between ties gets off a stair of a rounding inside f.
    is_staircase = beside.steady &&
                   prober.difference(beside.steady->direction, beside.steady->size).f.is_flat();
    inquiry.is_sharp_beside_ties = beside.rest.empty();
    if (beside.steady && !is_staircase && !changed.empty() &&
        is_above_noise(inquiry, *beside.steady))
      suspects = likely_entries(inquiry, *beside.steady, 2 * tested_entries);
  }
  prober.draw_claim();

  if (is_staircase) return {};

  const Smoothness before = std::exchange(inquiry.smoothness, Smoothness::kinked);
  for (Index ordinal : suspects) {
    Measurement entry = test(inquiry, Direction::entry(ordinal),
                             evidence.entries.empty() ? std::nullopt : std::optional(distance));
    if (entry.smoothness == Smoothness::staircase && !evidence) {
      inquiry.smoothness = before;
      return {};
    }
    evidence.add(std::move(entry));
  }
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
