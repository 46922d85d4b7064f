#include "engine/deciding/comparison.hpp"

#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

constexpr Index suspects_per_array = 4;

// The moves grow from a few last places to where even a hidden half precision rounds anew. Chance
// keeps a rounding error at one point in four.
constexpr int moved_points = 7;
constexpr double longest_move = 1. / 32;

// A step rounds an entry once for each time that its id comes up.
constexpr double most_repeats = 1 << 13;

// Two errors or slopes that are within this share of each other are the same one.
constexpr double same_share = 0.2;

// How far the factor that two gradients share is from 1. Noise in the claim draws one regression
// towards zero and the other away from it, so only a factor that both agree on counts.
double shared_factor(const Discrepancy& sums) {
  if (sums.bb == 0) return 0;
  const double low = sums.ab / sums.bb - 1;
  if (sums.ab <= 0) return sums.ab * sums.ab >= sums.aa * sums.bb / 2 ? low : 0;
  const double high = sums.aa / sums.ab - 1;
  return low > 0 ? low : std::min(high, 0.);
}

}  // namespace

Direction last_places(Prober& prober) {
  Direction direction = prober.random(prober.workspace().held());
  direction.relative = true;
  return direction;
}

Comparison::Comparison(Prober& subject, Prober& truth, const Allowances& allowances)
    : subject_(subject), truth_(truth) {
  const ClaimedGradient &claim = subject.claim(), &trusted = truth.claim();
  for (std::size_t i = 0; i < subject.workspace().leaves().size(); ++i) {
    const Leaf& leaf = subject.workspace().leaves()[i];
    const Allowance allowance = allowances_.emplace_back(allowances(i));
    const Discrepancy& sums = sums_.emplace_back(claim.differ(trusted, i, allowance));
    if (leaf.selection.size() == 0) continue;

    // Under other random upstream weights, the error is another.
    const double margin = subject.varies_upstream() ? 2 : 1, rms = trusted.rms(i);
    bounds_.push_back(
        rms == 0
            ? Bound{.leaf = i, .earned = true}
            : Bound{i, std::max(resolution_of(allowance, trusted, i), 1.1 * sums.largest / rms),
                    margin * std::sqrt(sums.squares / sums.bb),
                    sums.squares < earning_share * earning_share * sums.bb});
    if (is_lost_to_rounding(i)) continue;
    const bool has_signal = sums.bb > std::pow(allowance.absolute, 2) * trusted.survey(i).nonzero;
    // Entries that are alike or share a sum round alike, so a little of their error does not
    // cancel.
    const double shared = 2 * allowance.relative + allowance.absolute / (8 * rms);
    if (has_signal && trusted.survey(i).nonzero > 1 && std::abs(shared_factor(sums)) > shared)
      scaled_.push_back(i);
    if (sums.worst <= 1) continue;
    for (Index ordinal : claim.furthest_from(trusted, leaf.ordinals, suspects_per_array,
                                             [&](std::size_t) { return allowance; })) {
      const Suspect suspect{ordinal, claim.value(ordinal), trusted.value(ordinal)};
      if (!(std::abs(suspect.claimed - suspect.truth) <= allowance.at(suspect.truth)))
        suspects_.push_back(suspect);
    }
  }
}

bool Comparison::is_lost_to_rounding(std::size_t leaf) const {
  return subject_.claim().survey(leaf).non_finite == 0 &&
         sums_[leaf].largest < most_repeats * subject_.claim().rounding(leaf);
}

void Comparison::drop_what_has_changed(bool is_nearest) {
  std::erase_if(suspects_, [&](Suspect& suspect) {
    const double claimed = subject_.claim().value(suspect.ordinal),
                 truth = truth_.claim().value(suspect.ordinal);
    if (is_nearest)
      suspect.conditioning = std::max(suspect.conditioning, std::abs(truth - suspect.truth));
    const Allowance allowance = allowances_[subject_.workspace().leaf_at(suspect.ordinal)];
    const double before = suspect.claimed - suspect.truth, now = claimed - truth;
    const bool same_difference = now / before > 0.5;
    const bool same_ratio = std::abs(now / truth / (before / suspect.truth) - 1) < same_share;
    return std::abs(before) <= allowance.at(suspect.truth) + suspect.conditioning ||
           !(same_ratio || (same_difference && std::abs(now) > allowance.at(truth)));
  });
  std::erase_if(scaled_, [&](std::size_t i) {
    const double now = shared_factor(subject_.claim().differ(truth_.claim(), i, allowances_[i]));
    return !(now / shared_factor(sums_[i]) > 0.5 && std::abs(now) > 2 * allowances_[i].relative);
  });
}

// A small entry that is added to a larger number loses far more than its own last places. If that
// flips a kink, the claim is the truth just across it.
void Comparison::drop_flips_among_small_entries(double epsilon) {
  for (int k = 0; k < moved_points / 2 && !suspects_.empty(); ++k) {
    const Direction away = truth_.random(truth_.workspace().held());
    for (double side : {1, -1}) {
      const Prober::Excursion there(truth_, truth_.centre_at(away, 2 * epsilon, side));
      std::erase_if(suspects_, [&](const Suspect& suspect) {
        const double flip = std::abs(suspect.claimed - suspect.truth);
        const double off = std::abs(truth_.claim().value(suspect.ordinal) - suspect.claimed);
        return there && flip > same_share * std::abs(suspect.truth) &&
               off < same_share * std::min(std::abs(suspect.claimed), flip);
      });
    }
  }
}

std::optional<Comparison::Fault> Comparison::persisting(double epsilon) {
  // No rounding makes a finite number NaN, and it need not overflow again.
  const auto is_finite_claim = [](const Suspect& suspect) { return is_finite(suspect.claimed); };
  if (!std::ranges::all_of(suspects_, is_finite_claim)) {
    std::erase_if(suspects_, is_finite_claim);
    scaled_.clear();
    return fault();
  }
  subject_.workspace().hold(subject_.all());
  truth_.workspace().hold(truth_.all());
  const bool is_formula = epsilon_of(subject_.evaluation_type(subject_.all())) < epsilon;
  int visited = 0;
  for (int k = 0; k < moved_points && !agrees(); ++k) {
    const double least = 2 * epsilon, share = std::min(1., std::max(0, k - 1) / 2.);
    const double size = least * std::pow(std::max(1., longest_move / least), share);
    if (is_formula) {
      subject_.scale_upstream(k);
      truth_.draw_claim_like(subject_);
    }
    const Prober::Excursion here(subject_, subject_.centre_at(last_places(subject_), size));
    if (!here) continue;
    const Prober::Excursion there(truth_, truth_.centre_of(subject_));
    if (!there) continue;
    drop_what_has_changed(size == least && !is_formula);
    ++visited;
  }
  drop_flips_among_small_entries(epsilon);
  subject_.workspace().settle();
  return agrees() || visited == 0 ? std::nullopt : std::optional(fault());
}

Comparison::Fault Comparison::fault() const {
  const Workspace& workspace = subject_.workspace();
  std::vector<Suspect> wrong = suspects_;
  Fault fault;
  for (std::size_t i : scaled_) {
    const Leaf& leaf = workspace.leaves()[i];
    if (fault.reason.empty()) {
      fault.reason = "The entries of " + leaf.variable->name + " share a factor of " +
                     number(sums_[i].ab / sums_[i].bb, 4) + ".";
    }
    const auto is_in_leaf = [&](const Suspect& one) { return workspace.leaf_at(one.ordinal) == i; };
    if (std::ranges::any_of(wrong, is_in_leaf)) continue;
    for (Index ordinal : truth_.claim().largest(leaf.ordinals, suspects_per_array))
      wrong.push_back({ordinal, subject_.claim().value(ordinal), truth_.claim().value(ordinal)});
  }
  for (const Suspect& one : wrong) {
    fault.evidence.entries.push_back({.direction = Direction::entry(one.ordinal),
                                      .decision = Decision::outside,
                                      .claimed = one.claimed,
                                      .measured = one.truth,
                                      .error = one.conditioning});
  }
  const std::size_t first = workspace.leaf_at(wrong.front().ordinal);
  const auto is_in_first = [&](const Suspect& one) {
    return workspace.leaf_at(one.ordinal) == first;
  };
  fault.projection = sums_[first].ab / sums_[first].aa;
  if (const Index found = std::ranges::count_if(wrong, is_in_first); scaled_.empty()) {
    const Index next =
        subject_.claim()
            .furthest_from(truth_.claim(), workspace.leaves()[first].ordinals, found + 1,
                           [&](std::size_t) { return allowances_[first]; })
            .back();
    const double truth = truth_.claim().value(next);
    fault.complete = std::abs(subject_.claim().value(next) - truth) <= allowances_[first].at(truth);
  }
  return fault;
}

}  // namespace gradcheck
