// Every entry's slope: two evaluations each, and a sequence of steps only where those two look
// suspect.
#include <gradcheck/problem.hpp>

#include <stdexcept>

#include "engine/deciding/one_by_one.hpp"
#include "engine/reporting/text.hpp"

namespace gradcheck {
namespace {

// A second difference above this many steps' worth of the first says that the step is too long.
constexpr double most_bend_per_size = 100;
constexpr double most_bend = 0.2;

class Differentiator {
 public:
  explicit Differentiator(Prober& prober) : prober_(prober), inquiry_{prober, Tolerance({}), {}} {
    const Outputs& outputs = prober.outputs();
    const Array& first = outputs.base().front();
    is_scalar_ = outputs.base().size() == 1 && first.size() == 1 && !first.device;
    if (is_scalar_) base_ = value_of(first);
  }

  void fill(const Leaf& leaf, Interval entries, double* out) {
    const Array& work = leaf.variable->work;
    epsilon_ = epsilon_of(coarser(work.dtype, prober_.inner_precision()));
    size_ = std::cbrt(epsilon_ / 2);
    const Lattice lattice = leaf.selection.lattice();
    const auto size_of = [&](Index ordinal) {
      return size_at(leaf, prober_.workspace().value(ordinal));
    };
    with_format(work.dtype, [&]<class Format>(Format) {
      auto* packed = work.is_packed() ? static_cast<typename Format::Storage*>(work.data) : nullptr;
      for_each_entry(prober_, entries.shifted(leaf.ordinals.begin), size_of, [&](Index ordinal) {
        const Index position = lattice.position(ordinal - leaf.ordinals.begin);
        const double slope = !is_scalar_ || work.device ? by_probe(ordinal, size_of(ordinal))
                             : packed ? directly<Format>(leaf, ordinal, packed + position)
                                      : directly<Format>(leaf, ordinal, work.at(position));
        out[position] = std::isnan(slope) ? carefully(ordinal) : slope;
      });
    });
  }

 private:
  static double value_of(const Array& scalar) {
    return with_format(scalar.dtype, [&]<class Format>(Format) -> double {
      return Format::widen(*static_cast<const typename Format::Storage*>(scalar.data));
    });
  }

  bool is_straight(double first, double second, double rounding) const {
    return second <= std::min(most_bend, most_bend_per_size * size_) * first + 8 * rounding;
  }

  double size_at(const Leaf& leaf, double x) const {
    const double scale = std::max(std::abs(x), leaf.typical), step = size_ * scale;
    return short_of_zero(x, step) == step ? size_ : short_of_zero(x, step) / scale;
  }

  // A step that was cut short of zero may have drowned in rounding.
  bool is_drowned(double size, double first, double rounding) const {
    return size < size_ && rounding > size_ * first;
  }

  // These two give NaN where a central difference is not enough.

  // A central difference without its probe, which costs more than a nearly free f does.
  template <class Format>
  double directly(const Leaf& leaf, Index ordinal, void* address) {
    auto& entry = *static_cast<typename Format::Storage*>(address);
    Workspace& workspace = prober_.workspace();
    workspace.settle();
    const auto saved = entry;
    const double x = Format::widen(saved), size = size_at(leaf, x);
    const StepRule rule{.aim = Aim::up, .size = size, .typical = leaf.typical};
    const double step = step_of<Format, false>(rule, x, 0, 0);
    if (step == 0) return NAN;
    double points[2], values[2];
    for (int side : {0, 1}) {
      const double multiple = two_point.multiples[side];
      const auto moved = Format::narrow(x + multiple * step);
      points[side] = Format::widen(moved);
      const auto go = [&] {
        workspace.settle();
        entry = moved;
        return true;
      };
      const auto leave = [&] { entry = saved; };
      const Prober::Values& outputs = prober_.try_evaluate(
          go, leave,
          prober_.is_parallel() ? prober_.prefetched(Direction::entry(ordinal), size, multiple)
                                : std::nullopt);
      values[side] = outputs && outputs->size() == 1 && outputs->front().size() == 1
                         ? value_of(outputs->front())
                         : NAN;
      leave();
    }
    const double first = values[0] - values[1], second = values[0] + values[1] - 2 * base_;
    const double rounding = epsilon_ * std::abs(base_);
    if (!is_finite(first) || is_drowned(size, std::abs(first), rounding) ||
        !is_straight(std::abs(first), std::abs(second), rounding)) {
      return NAN;
    }
    return first / (points[0] - points[1]);
  }

  double by_probe(Index ordinal, double size) {
    const Differences step = prober_.difference(Direction::entry(ordinal), size).f;
    const double first = std::abs(step.change);
    const double second = step.outputs == 1 ? 2 * step.swing - first : 0;
    if (!step.valid || is_drowned(size, first, step.rounding) ||
        !is_straight(first, second, step.rounding)) {
      return NAN;
    }
    return step.slope();
  }

  double carefully(Index ordinal) {
    const Direction direction = Direction::entry(ordinal);
    const Differences step = prober_.probe(direction, size_).f;
    if (step.valid && step.noise() <= size_ * step.swing + 4 * step.rounding) return step.slope();
    return measurement_of(inquiry_, Slope::measure(inquiry_, direction)).measured;
  }

  Prober& prober_;
  Inquiry inquiry_;
  bool is_scalar_;
  double base_ = 0, epsilon_ = 0, size_ = 0;
};

}  // namespace

void numerical_gradient(const Problem& problem, Model& model, std::span<const Array> out,
                        const Options& options) {
  try {
    Budget budget{options.max_evals};
    Coverage& progress = budget.progress;
    Prober prober(problem, model, options, budget);
    Workspace& workspace = prober.workspace();
    progress.total = workspace.leaves().back().ordinals.end;
    prober.draw_claim();
    Differentiator differentiator(prober);
    for (const Region& part : workspace.parts()) {
      workspace.hold(part);
      workspace.for_each_piece(part, [&](std::size_t i, Interval entries) {
        differentiator.fill(workspace.leaves()[i], entries, static_cast<double*>(out[i].data));
        progress.examined += entries.size();
      });
    }
    for (std::size_t i = 0; i < out.size(); ++i) {
      const Leaf& leaf = workspace.leaves()[i];
      const Survey survey = backend_for(out[i]).survey({&out[i]}, {0, out[i].size()});
      if (leaf.selection.size() == 0) continue;
      if (survey.nonzero + survey.non_finite > 0 || !prober.may_ignore(i) || prober.responds_to(i))
        return;
    }
    throw std::invalid_argument(closure_advice("x"));
  } catch (const Abort& abort) {
    std::rethrow_exception(abort.cause);
  } catch (const OutOfEvaluations&) {
    throw std::invalid_argument("max_evals ran out; every entry takes two evaluations or more");
  }
}

}  // namespace gradcheck
