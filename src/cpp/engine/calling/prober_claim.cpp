// Asking the model for its claim.
#include "engine/calling/prober.hpp"
#include "engine/calling/stencils.hpp"

namespace gradcheck {
namespace {

// Outputs that swing less than this share of the usual amount are faint.
constexpr double faint = 0.25;

// Half the size of a weight: enough to show a dropped mean, and little more that has to cancel.
constexpr double upstream_mean = 0.5;

// Only the tangent of this step is used, so any size that survives rounding will do.
constexpr double forward_size = 0.25;

}  // namespace

void Prober::draw_claim(Upstream upstream, bool hasty) {
  upstream_ = varies_upstream() ? upstream : Upstream::plain;
  UpstreamRule rule{fresh_key()};
  if (!takes_upstream()) {
    rule.constant = problem_.reduce == Reduce::mean ? 1 / static_cast<double>(outputs_.size()) : 1;
  } else if (outputs_.size() == 1) {
    rule.constant = draws_ % 2 ? 0.75 : -1.25;  // exact in every type, and never 1
  } else if (upstream == Upstream::balanced && most_boost_ > 1) {
    rule.balanced = true;
    rule.swing = faint * std::sqrt(change_.swing_squares / std::max(change_.moved, 1.));
    rule.boost = most_boost_;
  } else if (upstream == Upstream::biased) {
    rule.mean = upstream_mean;
  }
  outputs_.draw(rule_ = rule, rule.balanced ? stencil_ : Stencil{});
  boost_ = 1;
  // It takes a pass to learn, and only a disagreement, which is never judged in haste, needs it.
  for (const Array& weights :
       rule.balanced && !hasty ? outputs_.upstream() : std::vector<Array>{}) {
    boost_ = std::max(boost_, backend_for(weights).survey({&weights}, {0, weights.size()}).largest);
  }
  scatters_ = draws_++ % 2 == 1 || upstream != Upstream::plain;
  pull_claim(hasty);
}

void Prober::scale_upstream(int turn) {
  rule_.factor = takes_upstream() ? 1 + epsilon_of(DType::bfloat16) * (0.7 + turn) : 1;
  outputs_.draw(rule_, {});
}

void Prober::draw_claim_like(const Prober& other) {
  upstream_ = other.upstream_;
  outputs_.copy_upstream(other.outputs_);
  boost_ = other.boost_;
  scatters_ = other.scatters_;
  ++draws_;
  pull_claim(false);
}

bool Prober::redraw_contiguously() {
  if (!varies_upstream() || !std::exchange(scatters_, false)) return false;
  pull_claim(false);
  return true;
}

void Prober::pull_claim(bool hasty) {
  if (problem_.claim == Claim::jvp) return centre_ ? void() : estimate_forward_claim();
  const bool runs_user_code = problem_.claim != Claim::given;
  hasty &= !record_is_elsewhere_ && !(problem_.claim_reads_record && workspace_.is_overwritten());
  claim_is_hasty_ = hasty && !f_ran_at_centre_last_;
  if (!f_ran_at_centre_last_ && !hasty) evaluate_at_centre();
  if (runs_user_code && (claim_is_hasty_ || !problem_.claim_reads_record)) go_to_centre();
  f_changed_x_ |= claims_ == 0 && workspace_.is_overwritten();
  claim_.assign({}, claim_precision(), 1);  // frees the last one first
  std::vector<Gradient> gradients = model_.pull_back(outputs_.upstream(), scatters_);
  claim_.assign(std::move(gradients), claim_precision(), boost_);
  claim_.keep_copies(copies_claims_);
  if (runs_user_code) {
    workspace_.lend();
    f_ran_at_centre_last_ = false;  // a backward pass may use up what the forward pass left for it
    if (claims_++ == 0 && workspace_.audit()) find_what_changed_x();
  }
}

void Prober::find_what_changed_x() {
  if (problem_.claim_reads_record) {  // both have run since x was last seen
    evaluate_at_centre();
    f_ran_at_centre_last_ = false;
    f_changed_x_ = workspace_.audit();
  }
  claim_changed_x_ = !problem_.claim_reads_record || !f_changed_x_;
}

bool Prober::secure_claim() {
  const bool refilled = !std::exchange(claim_was_secured_, true) && claim_.has_changed();
  if (!refilled && !claim_is_hasty_) return false;
  copies_claims_ |= refilled;
  if (upstream_ == Upstream::balanced) {
    // The balance is struck from how the outputs respond under plain weights.
    outputs_.draw({fresh_key()}, {});
    finish();
  }
  --draws_;  // in the same layout
  draw_claim(upstream_);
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

void Prober::estimate_forward_claim() {
  constexpr int directions = 3;
  const auto& leaves = workspace_.leaves();
  std::vector<double> rms(leaves.size());
  claim_.assign_sizes(rms, claim_precision());
  const Region held = workspace_.held();
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const auto holds_leaf = [&](const Region& part) {
      return !part.within(leaves[i].ordinals).empty();
    };
    if (leaves[i].selection.size() == 0) continue;
    if (!holds_leaf(workspace_.held()))
      workspace_.hold(*std::ranges::find_if(workspace_.parts(), holds_leaf));
    const Region region = workspace_.held().within(leaves[i].ordinals);
    Motion sums;
    for (int k = 0; k < directions; ++k) {
      sums.add(predict(random(region), forward_size, two_point, 0).front().second);
    }
    if (sums.squares > 0) rms[i] = std::sqrt(sums.claimed_squares / sums.squares);
    if (!is_finite(sums.claimed)) rms[i] = NAN;
  }
  workspace_.hold(held);
  claim_.assign_sizes(rms, claim_precision());
}

Prober::Motions Prober::predict(const Direction& direction, double size, const Stencil& stencil,
                                int point) {
  if (centre_) go_to_centre();
  Motions motions = move(direction, size, stencil, point, false, true);
  if (problem_.claim != Claim::jvp) return motions;

  // A claim in forward mode is asked about the step itself. A power of two scales the tangent
  // exactly, and away from underflow.
  const double gain = std::exp2(-std::round(std::log2(size)));
  const auto write_tangent = [&](bool is_zero) {
    workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
      const Leaf& leaf = workspace_.leaves()[i];
      MoveTask work = task(i, direction, size, stencil, point);
      if (is_zero) work.rule.step.size = 0;
      work.rule.tangent_gain = gain;
      work.out = {&leaf.variable->tangent, leaf.selection.lattice()};
      Motion unused;
      leaf.backend().move(work, entries, entries.size(), {&unused, 1});
    });
  };
  go_to_centre();
  write_tangent(false);
  workspace_.lend();
  const Change pushed = outputs_.weigh(model_.push_forward());
  if (centre_) go_to_centre();
  write_tangent(true);
  for (auto& [leaf, motion] : motions) {
    motion.claimed_squares = motions.size() == 1 ? pushed.swing_squares / (gain * gain)
                                                 : std::pow(claim_.rms(leaf), 2) * motion.squares;
  }
  motions.front().second.claimed = pushed.slope / gain;
  return motions;
}

Prober::Excursion::Excursion(Prober& prober, Centre centre)
    : prober_(prober), home_((prober.claim_.keep_copies(true), prober.claim_)) {
  prober.centre_ = std::move(centre);
  try {
    has_base_ = prober.outputs_.replace_base(prober.evaluate_at_centre());
    if (!has_base_) return;
    prober.pull_claim(false);
    is_valid_ = prober.claim_.survey().non_finite == 0;
  } catch (const std::exception&) {
    // It lies outside the domain of f, or of the claim.
  } catch (...) {
    end();
    throw;
  }
}

double Prober::Excursion::gain_over_x(const Region& region) const {
  prober_.go_to_centre();
  double gain = 0;
  prober_.workspace_.for_each_piece(region, [&](std::size_t i, Interval entries) {
    const Leaf& leaf = prober_.workspace_.leaves()[i];
    const auto change = [&](const ClaimedGradient& claim) {
      return leaf.backend().differ(claim.operand(i), leaf.work(), {}, entries).ab -
             leaf.backend().differ(claim.operand(i), leaf.origin(), {}, entries).ab;
    };
    gain += change(prober_.claim_) - change(home_);
  });
  return gain;
}

void Prober::Excursion::end() {
  if (has_base_) prober_.outputs_.restore_base();
  prober_.claim_ = std::move(home_);
  prober_.centre_ = nullptr;
  prober_.f_ran_at_centre_last_ = prober_.claim_is_hasty_ = prober_.valid_ = false;
  prober_.record_is_elsewhere_ = true;
}

}  // namespace gradcheck
