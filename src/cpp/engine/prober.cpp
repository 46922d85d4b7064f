#include "engine/prober.hpp"

#include <stdexcept>

#include "engine/stencils.hpp"

namespace gradcheck {
namespace {

// A claim's entries each carry a few roundings, of this many epsilons in all.
constexpr double claim_roundings = 0.5;

// Random signs keep a sum of kinks within this many times its root sum of squares, but for one
// time in 100,000.
constexpr double kink_sigmas = 5;

// Gaps that lie in less than this share of the outputs are kinks.
constexpr double sparse_share = 0.15;

// On a symmetric stencil one pass gives the claim for a pair of points.
bool is_measured(const Stencil& stencil, int point) {
  return !is_symmetric(stencil) || point % 2 == 0;
}

}  // namespace

Prober::Prober(const Problem& problem, Model& model, const Options& options,
               const Coverage& progress)
    : problem_(problem),
      model_(model),
      progress_(progress),
      max_evals_(options.max_evals),
      seed_(derive_key(options.seed, 0)),
      lookahead_(problem, model, options),
      workspace_(problem, options.max_memory, [this] { model_.poll(progress_); }),
      claim_(workspace_, options.rtol) {
  workspace_.hold(workspace_.parts().front());
  outputs_.keep_base(evaluate(true));
  const Survey survey = outputs_.survey();
  refuse_bad_outputs(survey);
  output_norm_ = std::sqrt(survey.squares);
  if (problem.reduce == Reduce::mean) output_norm_ /= static_cast<double>(outputs_.size());
}

void Prober::refuse_bad_outputs(const Survey& survey) const {
  const Index size = outputs_.size();
  if (size == 0 && !problem_.reads_argument) {
    throw std::invalid_argument("f returned no floating-point values, so it has no gradient");
  }
  if (size > 1 && !takes_upstream() && problem_.reduce == Reduce::none) {
    throw std::invalid_argument(
        "f returned " + std::to_string(size) + " values (shape " +
        to_string(outputs_.base().front().shape) +
        "), but grad is the gradient of one number; pass reduce=\"mean\" or reduce=\"sum\" if "
        "they are per-example losses, or give the claim as vjp or jac");
  }
  if (const auto bad = static_cast<Index>(survey.non_finite);
      bad > 0 && !problem_.skip_non_finite_outputs) {
    throw std::invalid_argument(
        "f is not finite at x: " + std::to_string(bad) + " of its " + std::to_string(size) +
        " values are NaN or infinite; check it at a point inside its domain");
  }
}

std::span<const Array> Prober::evaluate(bool at_x, const Values& known) {
  if (max_evals_ && evaluations_ >= *max_evals_) throw OutOfEvaluations{};
  model_.poll(progress_);
  ++evaluations_;
  if (known) return *known;
  workspace_.lend();
  return at_x ? model_.evaluate_at_x() : model_.evaluate();
}

bool Prober::is_repeatable() {
  workspace_.settle();
  f_ran_at_x_last_ = true;
  return outputs_.equal_base(evaluate(true));
}

MoveTask Prober::task(std::size_t i, const Direction& direction, double size) const {
  const Leaf& leaf = workspace_.leaves()[i];
  const StepRule step{derive_key(direction.key, i),
                      direction.aim,
                      direction.subset,
                      direction.relative,
                      size,
                      leaf.typical,
                      0.5 / claim_.scale(i),
                      direction.density};
  return {{step}, leaf.origin(), direction.blind ? Operand{} : claim_.operand(i), {}};
}

Prober::Motions Prober::move(const Direction& direction, double size, int point, bool write,
                             bool measure) {
  Motions motions;
  workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
    const Leaf& leaf = workspace_.leaves()[i];
    MoveTask work = task(i, direction, size);
    work.rule.multiple = stencil_.multiples[point];
    work.rule.reference = is_symmetric(stencil_) ? -work.rule.multiple : 0;
    work.measure = measure;
    if (write) work.out = leaf.work();
    // A group is moved from where it was nudged to, since it may hold both sides of a tie.
    if (nudge_ && &direction == &direction_ && direction.region.size() > 1) work.x = leaf.work();
    if (motions.empty() || motions.back().first != i) motions.emplace_back(i, Motion{});
    workspace_.in_slices(entries, [&](Interval slice) {
      leaf.backend().move(work, slice, slice.size(), {&motions.back().second, 1});
    });
  });
  return motions;
}

// The same sums for a claim in forward mode, which is asked about the step itself.
Prober::Motions Prober::predict_forward(const Direction& direction, double size, int point) {
  Motions motions = move(direction, size, point, false, true);
  // A power of two scales the tangent exactly, and away from underflow.
  const double gain = std::exp2(-std::round(std::log2(size)));
  const auto write_tangent = [&](double tangent_size) {
    workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
      const Leaf& leaf = workspace_.leaves()[i];
      MoveTask work = task(i, direction, tangent_size);
      const double multiple = stencil_.multiples[point];
      work.rule = {work.rule.step, multiple, is_symmetric(stencil_) ? -multiple : 0, gain};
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

bool Prober::visit(int point) {
  const bool measure = is_measured(stencil_, point), forward = problem_.claim == Claim::jvp;
  if (measure && forward) motions_[point] = predict_forward(direction_, size_, point);
  const Values known = foreseen(direction_, size_, stencil_.multiples[point]);
  const auto go = [&] {
    if (known) {
      if (measure && !forward) motions_[point] = move(direction_, size_, point, false, true);
      return has_moved();
    }
    workspace_.open(nudge_ ? nudge_->first.region : direction_.region);
    if (nudge_) move(nudge_->first, nudge_->second, 0, true, false);
    Motions motions = move(direction_, size_, point, true, measure && !forward);
    if (measure && !forward) motions_[point] = std::move(motions);
    return has_moved();
  };
  const auto values = try_evaluate(go, [] {}, known);
  return values && outputs_.keep_point(point, *values);
}

Reading Prober::probe(const Direction& direction, double size, const Stencil& stencil) {
  direction_ = direction;
  size_ = size;
  stencil_ = stencil;
  valid_ = true;
  expect(direction, size, stencil);
  for (int point = 0; valid_ && point < stencil.points; ++point) valid_ = visit(point);
  return finish();
}

Reading Prober::glance(const Direction& direction, double size) {
  return probe(direction, size, direction.is_one_sided() ? one_sided : two_point);
}

Reading Prober::refine() {
  if (stencil_.points == two_point.points) {
    stencil_ = central;
    if (valid_) expect(direction_, size_, central, two_point.points);
    valid_ = valid_ && visit(2) && visit(3);
  }
  return finish();
}

Reading Prober::read(const Direction& direction, double size) {
  expect(direction, size, direction.is_one_sided() ? one_sided : central);
  const Reading first = glance(direction, size);
  return first.valid ? refine() : first;
}

Reading Prober::sample(const Direction& direction, double size, double multiple) {
  return probe(direction, size, one_point(multiple));
}

Reading Prober::glance_nudged(const Direction& direction, double size, double nudge) {
  nudge_.emplace(random(workspace_.held()), nudge);
  Reading reading = glance(direction, size);
  nudge_.reset();
  return reading;
}

Reading Prober::finish() {
  if (valid_) change_ = outputs_.compare(stencil_);
  Reading reading = valid_ ? assemble(motions_, change_) : Reading{};
  reading.outside = !reading.valid && has_moved();
  return reading;
}

bool Prober::has_moved() const {
  return std::ranges::any_of(motions_[0], [](const auto& leaf) { return leaf.second.squares > 0; });
}

Reading Prober::reread() {
  for (int point = 0; valid_ && point < stencil_.points; ++point) {
    if (!is_measured(stencil_, point)) continue;
    motions_[point] = problem_.claim == Claim::jvp ? predict_forward(direction_, size_, point)
                                                   : move(direction_, size_, point, false, true);
  }
  return finish();
}

std::vector<Reading> Prober::reread(Index units, Index group) {
  const std::size_t i = workspace_.leaf_at(direction_.region.front());
  const Leaf& leaf = workspace_.leaves()[i];
  const std::vector<Change> changes = outputs_.compare(stencil_, units, group);
  std::vector<Motion> bins[max_points];
  for (int point = 0; point < stencil_.points; ++point) {
    bins[point].resize(changes.size());
    if (!is_measured(stencil_, point)) continue;
    MoveTask work = task(i, direction_, size_);
    work.rule.multiple = stencil_.multiples[point];
    work.rule.reference = is_symmetric(stencil_) ? -work.rule.multiple : 0;
    const Index size = leaf.selection.size();
    leaf.backend().move(work, {0, size}, size / units * group, bins[point]);
  }
  std::vector<Reading> readings;
  Motions motions[max_points];
  for (std::size_t bin = 0; bin < changes.size(); ++bin) {
    for (int point = 0; point < stencil_.points; ++point) motions[point] = {{i, bins[point][bin]}};
    readings.push_back(assemble(motions, changes[bin]));
  }
  return readings;
}

Reading Prober::assemble(const Motions* motions, const Change& change) const {
  Reading reading;
  reading.size = size_;
  reading.measured = change.slope;
  reading.swing = std::sqrt(change.swing_squares);
  reading.outputs = change.moved;
  for (int point = 0; point < stencil_.points; ++point) {
    if (!is_measured(stencil_, point)) continue;
    for (const auto& [leaf, motion] : motions[point]) {
      reading.claimed += stencil_.slope[point] * motion.claimed;
    }
  }

  // The first point of a one-sided stencil is one step from x; a reading is over two.
  const double steps = stencil_.points == max_points && !is_symmetric(stencil_) ? 2 : 1;
  const auto add_square = [](double& sum, double term) { sum += term * term; };
  reading.unit = reading.gate = HUGE_VAL;
  bool half = false;
  double dust = 0;
  for (const auto& [leaf, motion] : motions[0]) {
    if (motion.squares == 0) continue;
    const Precision& type = claim_.precision(leaf);
    const double distance = steps * std::sqrt(motion.squares);
    const double claim_norm = steps * std::sqrt(motion.claimed_squares);
    add_square(reading.distance, distance);
    add_square(reading.length, claim_.scale(leaf) * distance);
    add_square(reading.claim_norm, claim_norm);
    add_square(reading.claim_noise,
               claim_roundings * type.epsilon * (claim_norm + type.tiny * distance));
    add_square(reading.allowance, type.relative * claim_norm + claim_.slack(leaf) * distance);
    half |= type.is_half() && !workspace_.leaves()[leaf].has_repeats;
    dust = std::max(dust, type.dust);
    reading.gate = std::min(reading.gate, claim_.gate(leaf) * steps * motion.shortest);
    reading.shortest.emplace_back(leaf, steps * motion.shortest);
    reading.unit = std::min(reading.unit, claim_.scale(leaf) * steps * motion.shortest);
  }
  for (double* sum : {&reading.distance, &reading.length, &reading.claim_norm, &reading.claim_noise,
                      &reading.allowance}) {
    *sum = std::sqrt(*sum);
  }

  // Under constant weights the outputs' errors may all pull one way.
  const bool coherent = !takes_upstream();
  const double gap = std::max(change.gap_squares, coherent ? change.gap * change.gap : 0);
  const double bend = std::max(change.bend_squares, coherent ? change.bend * change.bend : 0);
  reading.rounding = noise_gain(stencil_) *
                     (change.moved > 0 ? std::sqrt(change.rounding_squares) : change.resting);
  reading.dust = dust * std::min(size_, 1.) * reading.rounding;
  reading.allowance += reading.dust;
  if (change.moved == 0) reading.noise = hidden_noise_;
  reading.unseen = std::sqrt(change.resting_squares);
  reading.noise = std::max({reading.noise, std::sqrt(slope_variance(gap, bend)), reading.rounding});
  reading.kink = coherent || direction_.aim == Aim::claim
                     ? change.kink
                     : std::min(change.kink, kink_sigmas * std::sqrt(change.kink_squares));
  // Rounding inside f also leaves gaps, but in all outputs alike. Half precision cannot afford to
  // take those for kinks.
  const bool sparse = change.kink * change.kink < sparse_share * change.moved * change.kink_squares;
  if (sparse || !half) reading.kink_spread = std::sqrt(change.kink_squares);
  reading.valid =
      reading.length > 0 && is_finite(change.slope + change.gap + reading.noise + reading.swing);
  return reading;
}

DType Prober::inner_precision() const {
  return coarser(outputs_.dtype(), problem_.inner_precision);
}

void Prober::draw_claim(Redraw how) {
  UpstreamRule rule{fresh_key()};
  if (!takes_upstream()) {
    rule.constant = problem_.reduce == Reduce::mean ? 1 / static_cast<double>(outputs_.size()) : 1;
  } else if (outputs_.size() == 1) {
    rule.constant = draws_ % 2 ? 0.75 : -1.25;  // exact in every type, and never 1
  } else if (how.balanced) {
    const Change& change = change_;
    const double moved = std::max(change.moved, 1.);
    const double faint = 0.25, rough = 0.5;  // of the outputs' root mean square
    rule.balanced = true;
    rule.swing = faint * std::sqrt(change.swing_squares / moved);
    rule.boost =
        precision_of(coarser(inner_precision(),
                             workspace_.leaf_of(direction_.region.front()).variable->x.dtype))
            .boost;
    if (change.kink > 0) {
      rule.roughest = rough * std::sqrt((change.gap_squares + change.bend_squares) / moved);
    }
  }
  claim_is_balanced_ = rule.balanced;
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
      sums.add(predict_forward(random(region), 0.25, 0).front().second);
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

bool Prober::may_ignore(std::size_t leaf) const {
  return !problem_.reads_argument && problem_.variables[leaf].access != Access::in_place;
}

bool Prober::responds_to(std::size_t i) {
  const Leaf& leaf = workspace_.leaves()[i];
  const Region held = workspace_.held();
  const auto stirs = [&](const Region& region, double size) {
    workspace_.open(region);
    MoveTask work = task(i, random(region), size);
    work.measure = false;
    work.out = leaf.work();
    Interval entries = region.hull().shifted(-leaf.ordinals.begin);
    if (leaf.guards_all) {
      work.x.lattice = work.out.lattice = {};
      entries = {0, leaf.variable->x.size()};
    }
    Motion unused;
    leaf.backend().move(work, entries, entries.size(), {&unused, 1});
    f_ran_at_x_last_ = false;
    bool stirred = true;
    try {
      stirred = !outputs_.equal_base(evaluate());
    } catch (const std::exception&) {
    }
    workspace_.reset();
    return stirred;
  };
  bool responds = false;
  for (const Region& part : workspace_.parts()) {
    const Region region = part.within(leaf.ordinals);
    if (region.empty() || responds) continue;
    workspace_.hold(part);
    const double large = std::max(1., 1 / leaf.typical);
    for (double size : {0.5, 4 * large, 16 * large, 1000 * large}) {
      responds = responds || stirs(region, size);
    }
  }
  workspace_.hold(held);
  return responds;
}

double Prober::usual_size(const Region& region) const {
  double signal = 0;
  workspace_.for_each_piece(region, [&](std::size_t i, Interval entries) {
    const Leaf& leaf = workspace_.leaves()[i];
    const double share =
        static_cast<double>(entries.size()) / static_cast<double>(leaf.selection.size());
    signal += share * claim_.survey(i).squares * leaf.typical * leaf.typical;
  });
  // Truncation grows as the square of the step, and rounding as its inverse.
  const double conditioning = signal > 0 ? std::max(0.1, output_norm_ / std::sqrt(signal)) : 1;
  const double size = std::cbrt(0.5 * claim_.precision(region).epsilon * conditioning);
  return std::max(std::min(size, 1. / 16), least_size(region));
}

double Prober::least_size(const Region& region) const {
  const DType dtype = workspace_.leaf_of(region.front()).variable->x.dtype;
  return std::max(least_size_, precision_of(coarser(dtype, problem_.inner_precision)).epsilon);
}

}  // namespace gradcheck
