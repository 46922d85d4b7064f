#include "engine/calling/prober.hpp"

#include <stdexcept>

#include "engine/calling/stencils.hpp"

namespace gradcheck {

Prober::Prober(const Problem& problem, Model& model, const Options& options, Budget& budget)
    : problem_(problem),
      model_(model),
      budget_(budget),
      seed_(derive_key(options.seed, 0)),
      prefetcher_(problem, model, options),
      workspace_(problem, options.max_memory, [this] { model_.poll(budget_.progress); }),
      claim_(workspace_) {
  if (workspace_.parts().empty()) {
    throw std::invalid_argument(
        "there is nothing to differentiate: every array that is to be checked is empty");
  }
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
  // Some outputs may be left out, such as the -inf of a mask, but not all, and no part of a loss.
  const auto bad = static_cast<Index>(survey.non_finite);
  const bool skips = problem_.skip_non_finite_outputs && takes_upstream() && bad < size;
  if (bad > 0 && !skips) {
    throw std::invalid_argument(
        "f is not finite at x: " + std::to_string(bad) + " of its " + std::to_string(size) +
        " values are NaN or infinite; check it at a point inside its domain");
  }
}

std::span<const Array> Prober::evaluate(bool at_x, const Values& known) {
  if (budget_.is_spent()) throw OutOfEvaluations{};
  model_.poll(budget_.progress);
  ++budget_.spent;
  if (known) return *known;
  workspace_.lend();
  return at_x ? model_.evaluate_at_x() : model_.evaluate();
}

void Prober::go_to_centre() {
  if (!centre_) return workspace_.settle();
  workspace_.open(workspace_.held());
  centre_();
}

std::span<const Array> Prober::evaluate_at_centre() {
  go_to_centre();
  f_ran_at_centre_last_ = true;
  record_is_elsewhere_ = false;
  return evaluate(true);
}

Differences Prober::offset(std::span<const Array> values) {
  valid_ = false;
  if (!outputs_.keep_point(0, values)) return {};
  return differences(outputs_.compare(one_point(1)), one_point(1));
}

Differences Prober::repeat_while(const std::function<void()>& meanwhile) {
  go_to_centre();
  meanwhile();
  f_ran_at_centre_last_ = false;
  return offset(evaluate());
}

void Prober::displace(const Direction& direction, double size) {
  workspace_.open(direction.region);
  move(direction, size, one_point(1), 0, true, false);
  f_ran_at_centre_last_ = false;
}

MoveTask Prober::task(std::size_t i, const Direction& direction, const ClaimedGradient& claim,
                      double size, double multiple, double reference) const {
  const Leaf& leaf = workspace_.leaves()[i];
  const DType dtype = leaf.variable->work.dtype;
  // Rounding would turn a direction in half precision as its step shrinks, so there every step is
  // a whole multiple of the least one.
  const bool is_multiple = is_half(dtype) && !direction.is_entry();
  const double unit = is_multiple ? epsilon_of(dtype) : size;
  const double count = is_multiple ? std::max(1., std::round(size / unit)) : 1;
  const double usual_claim = claim.mean_magnitude(i);
  const StepRule step{derive_key(direction.key, i),
                      direction.aim,
                      direction.subset,
                      direction.relative,
                      unit,
                      leaf.typical,
                      usual_claim > 0 ? std::min(0.5 / usual_claim, double{FLT_MAX}) : 1,
                      direction.density};
  return {.rule = {step, count * multiple, count * reference},
          .x = centre_ ? leaf.work() : leaf.origin(),
          .claim = claim.operand(i),
          .dtype = dtype};
}

MoveTask Prober::task(std::size_t i, const Direction& direction, double size,
                      const Stencil& stencil, int point) const {
  const double multiple = stencil.multiples[point];
  return task(i, direction, claim_, size, multiple, is_symmetric(stencil) ? -multiple : 0);
}

Prober::Motions Prober::move(const Direction& direction, double size, const Stencil& stencil,
                             int point, bool write, bool measure) {
  Motions motions;
  workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
    const Leaf& leaf = workspace_.leaves()[i];
    MoveTask work = task(i, direction, size, stencil, point);
    work.measure = measure;
    if (write) work.out = leaf.work();
    if (motions.empty() || motions.back().first != i) motions.emplace_back(i, Motion{});
    workspace_.in_slices(entries, [&](Interval slice) {
      leaf.backend().move(work, slice, slice.size(), {&motions.back().second, 1});
    });
  });
  return motions;
}

Prober::Centre Prober::centre_at(const Direction& direction, double size, double multiple) {
  if (direction.follows_claim()) claim_.keep_copies(true);
  return [=, this, steering = claim_] {
    workspace_.for_each_piece(workspace_.held(), [&](std::size_t i, Interval entries) {
      const Leaf& leaf = workspace_.leaves()[i];
      leaf.backend().copy(leaf.work(), leaf.origin(), entries);
    });
    workspace_.for_each_piece(direction.region, [&](std::size_t i, Interval entries) {
      MoveTask work = task(i, direction, steering, size, multiple);
      work.out = workspace_.leaves()[i].work();
      work.measure = false;
      Motion unused;
      workspace_.leaves()[i].backend().move(work, entries, entries.size(), {&unused, 1});
    });
  };
}

Prober::Centre Prober::centre_of(Prober& other) {
  return [&other, this] {
    other.go_to_centre();
    workspace_.for_each_piece(workspace_.held(), [&](std::size_t i, Interval entries) {
      const Leaf& leaf = workspace_.leaves()[i];
      leaf.backend().copy(leaf.work(), other.workspace_.leaves()[i].work(), entries);
    });
    other.workspace_.settle();  // this f may read the other's x too
  };
}

Probe Prober::difference_around(Centre centre, const Direction& direction, double size) {
  struct Restore {
    Centre &slot, before;
    ~Restore() { slot = std::move(before); }
  } restore{centre_, std::exchange(centre_, std::move(centre))};
  return difference(direction, size);
}

bool Prober::visit(int point) {
  const Values known = prefetched(direction_, size_, stencil_.multiples[point]);
  const bool measure = is_measured(stencil_, point);
  const bool in_passing = measure && !known && problem_.claim != Claim::jvp;
  if (measure && !in_passing) motions_[point] = predict(direction_, size_, stencil_, point);
  const auto go = [&] {
    if (known) return has_moved();
    centre_ ? go_to_centre() : workspace_.open(direction_.region);
    Motions motions = move(direction_, size_, stencil_, point, true, in_passing);
    if (in_passing) motions_[point] = std::move(motions);
    return has_moved();
  };
  const auto values = try_evaluate(go, [] {}, known);
  return values && outputs_.keep_point(point, *values);
}

Probe Prober::run(const Direction& direction, double size, const Stencil& stencil) {
  direction_ = direction;
  size_ = size;
  stencil_ = stencil;
  valid_ = true;
  prefetch(direction, size, stencil);
  for (int point = 0; valid_ && point < stencil.points; ++point) valid_ = visit(point);
  return finish();
}

Probe Prober::difference(const Direction& direction, double size) {
  return run(direction, size, direction.is_one_sided() ? one_sided : two_point);
}

Probe Prober::refine() {
  if (stencil_.points == two_point.points) {
    stencil_ = central;
    if (valid_) prefetch(direction_, size_, central, two_point.points);
    valid_ = valid_ && visit(2) && visit(3);
  }
  return finish();
}

Probe Prober::probe(const Direction& direction, double size) {
  prefetch(direction, size, direction.is_one_sided() ? one_sided : central);
  const Probe first = difference(direction, size);
  return first.f.valid ? refine() : first;
}

Probe Prober::sample(const Direction& direction, double size, double multiple) {
  return run(direction, size, one_point(multiple));
}

Probe Prober::finish() {
  if (valid_) change_ = outputs_.compare(stencil_);
  Probe probe = valid_ ? assemble(motions_, change_) : Probe{};
  probe.f.outside = !probe.f.valid && has_moved();
  return probe;
}

bool Prober::moves_any(const Direction& direction) {
  return std::ranges::any_of(move(direction, 1, two_point, 0, false, true),
                             [](const auto& leaf) { return is_finite(leaf.second.shortest); });
}

bool Prober::has_moved() const {
  return std::ranges::any_of(motions_[0],
                             [](const auto& leaf) { return is_finite(leaf.second.shortest); });
}

Probe Prober::reread() {
  for (int point = 0; valid_ && point < stencil_.points; ++point) {
    if (is_measured(stencil_, point)) motions_[point] = predict(direction_, size_, stencil_, point);
  }
  return finish();
}

std::vector<Probe> Prober::reread(Index units, Index group) {
  const std::size_t i = workspace_.leaf_at(direction_.region.front());
  const Leaf& leaf = workspace_.leaves()[i];
  const std::vector<Change> changes = outputs_.compare(stencil_, units, group);
  std::vector<Motion> bins[max_points];
  for (int point = 0; point < stencil_.points; ++point) {
    bins[point].resize(changes.size());
    if (!is_measured(stencil_, point)) continue;
    const MoveTask work = task(i, direction_, size_, stencil_, point);
    const Index size = leaf.selection.size();
    leaf.backend().move(work, {0, size}, size / units * group, bins[point]);
  }
  std::vector<Probe> probes;
  Motions motions[max_points];
  for (std::size_t bin = 0; bin < changes.size(); ++bin) {
    for (int point = 0; point < stencil_.points; ++point) motions[point] = {{i, bins[point][bin]}};
    probes.push_back(assemble(motions, changes[bin]));
  }
  return probes;
}

DType Prober::inner_precision() const {
  return coarser(outputs_.dtype(), problem_.inner_precision);
}

DType Prober::evaluation_type(const Region& region) const {
  DType dtype = inner_precision();
  workspace_.for_each_piece(region, [&](std::size_t i, Interval) {
    dtype = coarser(dtype, problem_.variables[i].work.dtype);
  });
  return dtype;
}

bool Prober::may_ignore(std::size_t leaf) const {
  return !problem_.reads_argument && problem_.variables[leaf].access != Access::in_place;
}

bool Prober::responds_to(std::size_t i) {
  const Leaf& leaf = workspace_.leaves()[i];
  const Region held = workspace_.held();
  const auto stirs = [&](const Region& region, double size) {
    workspace_.open(region);
    MoveTask work = task(i, random(region), claim_, size, 1);
    work.measure = false;
    work.out = leaf.work();
    Interval entries = region.hull().shifted(-leaf.ordinals.begin);
    if (leaf.guards_all) {
      work.x.lattice = work.out.lattice = {};
      entries = {0, leaf.variable->x.size()};
    }
    Motion unused;
    leaf.backend().move(work, entries, entries.size(), {&unused, 1});
    f_ran_at_centre_last_ = false;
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
  double squares = 0;
  workspace_.for_each_piece(region, [&](std::size_t i, Interval entries) {
    const auto size = static_cast<double>(workspace_.leaves()[i].selection.size());
    squares += static_cast<double>(entries.size()) / size * claim_.signal(i) * claim_.signal(i);
  });
  // Truncation grows as the square of the step, and rounding as its inverse.
  const double conditioning = squares > 0 ? std::max(0.1, output_norm_ / std::sqrt(squares)) : 1;
  const double size = std::cbrt(0.5 * epsilon_of(evaluation_type(region)) * conditioning);
  return std::max(std::min(size, 1. / 16), least_size(region));
}

double Prober::least_size(const Region& region) const {
  const DType dtype = workspace_.leaf_of(region.front()).variable->work.dtype;
  return epsilon_of(coarser(dtype, problem_.inner_precision));
}

}  // namespace gradcheck
