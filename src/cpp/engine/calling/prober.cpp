#include "engine/calling/prober.hpp"

#include <stdexcept>

#include "engine/calling/stencils.hpp"

namespace gradcheck {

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
    const auto& arrays = outputs_.base();
    const std::string layout = arrays.size() == 1
                                   ? "shape " + to_string(arrays.front().shape)
                                   : "in " + std::to_string(arrays.size()) + " arrays";
    throw std::invalid_argument(
        "f returned " + std::to_string(size) + " values (" + layout +
        "), but a gradient is that of one real number; pass reduce=\"mean\" or reduce=\"sum\" if "
        "they are per-example losses, or grad=True if f also returns its gradient; check any other "
        "array or complex output with vjp or jac");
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

MoveTask Prober::task(std::size_t i, const Direction& direction, double size, int point) const {
  MoveTask work = task(i, direction, size);
  work.rule.multiple = stencil_.multiples[point];
  work.rule.reference = is_symmetric(stencil_) ? -work.rule.multiple : 0;
  return work;
}

Prober::Motions Prober::move(const Direction& direction, double size, int point, bool write,
                             bool measure) {
  Motions motions;
  workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
    const Leaf& leaf = workspace_.leaves()[i];
    MoveTask work = task(i, direction, size, point);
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
    const MoveTask work = task(i, direction_, size_, point);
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

DType Prober::inner_precision() const {
  return coarser(outputs_.dtype(), problem_.inner_precision);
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
