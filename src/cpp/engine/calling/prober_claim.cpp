// Asking the model for its claim.
#include "engine/calling/prober.hpp"
#include "engine/calling/stencils.hpp"

namespace gradcheck {
namespace {

// Outputs that swing less than the first share of the usual amount are faint, and those that are
// rougher than the second are taken for kinked.
constexpr double faint = 0.25;
constexpr double rough = 0.5;

// Only the tangent of this step is used, so any size that survives rounding will do.
constexpr double forward_size = 0.25;

}  // namespace

void Prober::draw_claim(Redraw how) {
  UpstreamRule rule{fresh_key()};
  if (!takes_upstream()) {
    rule.constant = problem_.reduce == Reduce::mean ? 1 / static_cast<double>(outputs_.size()) : 1;
  } else if (outputs_.size() == 1) {
    rule.constant = draws_ % 2 ? 0.75 : -1.25;  // exact in every type, and never 1
  } else if (how.balanced) {
    const double moved = std::max(change_.moved, 1.);
    rule.balanced = true;
    rule.swing = faint * std::sqrt(change_.swing_squares / moved);
    rule.boost =
        precision_of(coarser(inner_precision(),
                             workspace_.leaf_of(direction_.region.front()).variable->x.dtype))
            .boost;
    if (change_.kink > 0) {
      rule.roughest = rough * std::sqrt((change_.gap_squares + change_.bend_squares) / moved);
    }
  }
  claim_is_balanced_ = rule.balanced;
  claim_is_aligned_ = how.aligned;
  rule.alignment = how.aligned;
  outputs_.draw(rule, rule.balanced ? stencil_ : Stencil{});
  boost_ = 1;
  // It takes a pass to learn, and only a disagreement, which is never judged in haste, needs it.
  for (const Array& weights :
       rule.boost > 1 && !how.hasty ? outputs_.upstream() : std::vector<Array>{}) {
    boost_ = std::max(boost_, backend_for(weights).survey({&weights}, {0, weights.size()}).largest);
  }

  scatters_ = draws_++ % 2 == 1;
  if (problem_.claim == Claim::jvp) return estimate_forward_claim();
  pull_claim(how.hasty);
}

void Prober::focus(Interval outputs) {
  outputs_.focus(outputs);
  if (problem_.claim != Claim::jvp) pull_claim(false);
}

void Prober::pull_claim(bool hasty) {
  const bool runs_user_code = problem_.claim != Claim::given;
  claim_is_hasty_ = hasty && !f_ran_at_x_last_;
  if (!f_ran_at_x_last_ && !hasty) is_repeatable();
  if (runs_user_code) workspace_.settle();
  claim_.assign({}, inner_precision(), 1);  // frees the last one first
  claim_.assign(model_.pull_back(outputs_.upstream(), scatters_), inner_precision(), boost_);
  claim_.keep_copies(copies_claims_);
  if (runs_user_code) {
    workspace_.lend();
    f_ran_at_x_last_ = false;  // a backward pass may use up what the forward pass left for it
    if (claims_++ == 0) claim_changed_x_ = workspace_.audit();
  }
}

void Prober::estimate_forward_claim() {
  constexpr int directions = 3;
  const auto& leaves = workspace_.leaves();
  std::vector<double> rms(leaves.size());
  claim_.assign_sizes(rms, inner_precision());
  const Stencil last = std::exchange(stencil_, two_point);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const Region region = workspace_.held().within(leaves[i].ordinals);
    Motion sums;
    for (int k = 0; k < directions && !region.empty(); ++k) {
      sums.add(predict_forward(random(region), forward_size, 0).front().second);
    }
    if (sums.squares > 0) rms[i] = std::sqrt(sums.claimed_squares / sums.squares);
    if (!is_finite(sums.claimed)) rms[i] = NAN;
  }
  stencil_ = last;
  claim_.assign_sizes(rms, inner_precision());
}

bool Prober::secure_claim() {
  const bool refilled = !std::exchange(claim_was_secured_, true) && claim_.has_changed();
  if (!refilled && !claim_is_hasty_) return false;
  copies_claims_ |= refilled;
  if (claim_is_balanced_) {
    // The balance is struck from how the outputs respond under plain weights.
    outputs_.draw({fresh_key()}, {});
    finish();
  }
  draw_claim({.balanced = claim_is_balanced_});
  return true;
}

double Prober::lone_upstream() const {
  double weight = 1;
  if (outputs_.size() == 1) {
    for (const Array& weights : outputs_.upstream()) {
      backend_for(weights).read({&weights}, {0, weights.size()}, &weight);
    }
  }
  return weight != 0 ? weight : 1;
}

// The same sums for a claim in forward mode, which is asked about the step itself.
Prober::Motions Prober::predict_forward(const Direction& direction, double size, int point) {
  Motions motions = move(direction, size, point, false, true);
  // A power of two scales the tangent exactly, and away from underflow.
  const double gain = std::exp2(-std::round(std::log2(size)));
  const auto write_tangent = [&](double tangent_size) {
    workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
      const Leaf& leaf = workspace_.leaves()[i];
      MoveTask work = task(i, direction, tangent_size, point);
      work.rule.tangent_gain = gain;
      work.out = {&leaf.variable->tangent, leaf.selection.lattice()};
      Motion unused;
      leaf.backend().move(work, entries, entries.size(), {&unused, 1});
    });
  };
  workspace_.settle();
  write_tangent(size);
  workspace_.lend();
  const Change pushed = outputs_.weigh(model_.push_forward());
  write_tangent(0);
  motions.front().second.claimed = pushed.slope / gain;
  motions.front().second.claimed_squares = pushed.swing_squares / (gain * gain);
  return motions;
}

}  // namespace gradcheck
