// Every entry's slope: two evaluations each, and a ladder only where those two look suspect.
#include <gradcheck/problem.hpp>

#include <stdexcept>

#include "engine/one_by_one.hpp"
#include "engine/text.hpp"

namespace gradcheck {
namespace {

// A second difference above this many steps' worth of the first says that the step is too long.
constexpr double most_bend_per_size = 100;
constexpr double most_bend = 0.2;

class Differentiator {
 public:
  explicit Differentiator(Prober& prober) : prober_(prober) {
    const Outputs& outputs = prober.outputs();
    const Array& first = outputs.base().front();
    is_scalar_ = outputs.base().size() == 1 && first.size() == 1 && !first.device;
    if (is_scalar_) base_ = value_of(first);
  }

  void fill(const Leaf& leaf, Interval entries, double* out) {
    const DType dtype = leaf.variable->x.dtype;
    epsilon_ = precision_of(coarser(dtype, prober_.inner_precision())).epsilon;
    size_ = std::cbrt(epsilon_ / 2);
    const Lattice lattice = leaf.selection.lattice();
    with_format(dtype, [&]<class Format>(Format) {
      for (Index own = entries.begin; own < entries.end; ++own) {
        const Index position = lattice.position(own), ordinal = leaf.ordinals.begin + own;
        const auto slope = is_scalar_ && !leaf.variable->work.device
                               ? directly<Format>(leaf, leaf.variable->work.at(position))
                               : by_probe(ordinal);
        out[position] = slope ? *slope : carefully(ordinal);
      }
    });
  }

 private:
  static double value_of(const Array& scalar) {
    return with_format(scalar.dtype, [&]<class Format>(Format) {
      return Format::widen(*static_cast<const typename Format::Storage*>(scalar.data));
    });
  }

  bool is_straight(double first, double second, double rounding) const {
    return second <= std::min(most_bend, most_bend_per_size * size_) * first + 8 * rounding;
  }

  // A probe costs a microsecond, which is more than a nearly free f does.
  template <class Format>
  std::optional<double> directly(const Leaf& leaf, std::byte* address) {
    auto& entry = *reinterpret_cast<typename Format::Storage*>(address);
    prober_.workspace().settle();
    const auto saved = entry;
    const double x = Format::widen(saved);
    const double step = short_of_zero(x, size_ * std::max(std::abs(x), leaf.typical));
    double points[2], values[2];
    for (int side : {0, 1}) {
      const auto moved = Format::narrow(side == 0 ? x + step : x - step);
      points[side] = Format::widen(moved);
      const auto outputs = prober_.try_evaluate(
          [&] {
            prober_.workspace().settle();
            entry = moved;
            return true;
          },
          [&] { entry = saved; });
      values[side] = outputs && outputs->size() == 1 && outputs->front().size() == 1
                         ? value_of(outputs->front())
                         : NAN;
      entry = saved;
    }
    const double first = values[0] - values[1], second = values[0] + values[1] - 2 * base_;
    const double rounding = epsilon_ * std::abs(base_);
    // A step that was cut short of zero may have drowned in rounding.
    const bool drowned = step < size_ * leaf.typical && rounding > size_ * std::abs(first);
    if (drowned || !is_finite(first) || points[0] == points[1] ||
        !is_straight(std::abs(first), std::abs(second), rounding)) {
      return std::nullopt;
    }
    return first / (points[0] - points[1]);
  }

  std::optional<double> by_probe(Index ordinal) {
    const Reading reading = prober_.glance(entry_direction(ordinal), size_);
    const double first = std::abs(reading.measured);
    const double second = reading.outputs == 1 ? 2 * reading.swing - first : 0;
    if (!reading.valid || !is_straight(first, second, reading.rounding)) return std::nullopt;
    return reading.measured / reading.distance;
  }

  double carefully(Index ordinal) {
    const Reading reading = prober_.read(entry_direction(ordinal), size_);
    if (reading.valid && reading.noise <= size_ * reading.swing + 4 * reading.rounding) {
      return reading.measured / reading.distance;
    }
    return measure_slope(prober_, ordinal).measured;
  }

  Prober& prober_;
  bool is_scalar_;
  double base_ = 0, epsilon_ = 0, size_ = 0;
};

}  // namespace

void numerical_gradient(const Problem& problem, Model& model, std::span<const Array> out,
                        const Options& options) {
  try {
    Coverage progress;
    Prober prober(problem, model, options, progress);
    Workspace& workspace = prober.workspace();
    progress.total = workspace.leaves().back().ordinals.end;
    prober.draw_claim({});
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
