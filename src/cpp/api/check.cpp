// The part of check.hpp that needs no templates: it refuses misuse, and runs the engine.
#include <gradcheck/check.hpp>
#include <gradcheck/cuda.hpp>
#include <gradcheck/ops.hpp>
#include <gradcheck/transfer.hpp>

#include "engine/reporting/text.hpp"
#include "kernels/formats.hpp"
#include "toolkit/overlap.hpp"

namespace gradcheck::detail {
namespace {

void refuse_shared_memory(const std::vector<Variable>& variables) {
  std::vector<toolkit::Layout> layouts;
  std::vector<std::string> names;
  for (const Variable& one : variables) {
    // The strides of zero that checkgrad uses never move more than one entry.
    const bool one_entry = one.rows && one.cols && one.rows->size() * one.cols->size() == 1;
    if (one.access != Access::in_place || (one_entry && variables.size() == 1)) continue;
    layouts.push_back(toolkit::layout_of(one.x));
    names.push_back(one.name);
  }
  const auto overlap = toolkit::find_overlap(layouts);
  if (!overlap) return;
  const auto [first, second] = *overlap;
  throw std::invalid_argument(
      first == second ? "entries of " + names[first] +
                            " share memory, so it cannot be perturbed in place; use check"
                      : names[first] + " and " + names[second] +
                            " share memory; pass it once, with the sum of their gradients");
}

// A flat gradient can only mean one thing if its variable is stored row by row.
Array shaped_like(const Variable& variable, const Array& gradient) {
  const Array& x = variable.x;
  refuse_bad_array(gradient, "the gradient of " + variable.name);
  if (gradient.device != x.device) {
    throw std::invalid_argument("the gradient of " + variable.name +
                                " is on another device than it is; copy it there");
  }
  if (gradient.shape == x.shape) return gradient;
  if (gradient.size() == x.size() && (gradient.ndim() <= 1 || x.size() == 1) &&
      gradient.is_packed() && x.is_packed()) {
    return Array::packed(gradient.data, gradient.dtype, x.shape, gradient.device);
  }
  throw std::invalid_argument("the gradient has shape " + to_string(gradient.shape) + ", but " +
                              variable.name + " has shape " + to_string(x.shape) +
                              "; a gradient is shaped like its variable");
}

class CallingModel final : public Model {
 public:
  CallingModel(const Problem& problem, const Calls& calls) : problem_(problem), calls_(calls) {
    if (problem.variables.empty()) {
      throw std::invalid_argument("there is nothing to differentiate: x holds no arrays");
    }
    refuse_shared_memory(problem.variables);
  }

  std::span<const Array> evaluate() override { return calls_.evaluate(); }

  std::span<const Array> evaluate_at_x() override {
    const std::span<const Array> outputs = evaluate();
    Index size = 0;
    for (const Array& output : outputs) {
      refuse_bad_array(output, "the output of f");
      size += output.size();
    }
    const bool is_gradient = problem_.claim == Claim::given || problem_.claim == Claim::grad;
    if (size > 1 && is_gradient && problem_.reduce == Reduce::none) {
      throw std::invalid_argument("f returned " + count(size, "value") +
                                  ", but a gradient is that of one number; give the claim as "
                                  "vjp(backward), or as of_mean(grad) for per-example losses");
    }
    return outputs;
  }

  std::vector<Gradient> pull_back(std::span<const Array> upstream, bool) override {
    if (!calls_.claim) return std::vector<Gradient>(problem_.variables.size());
    const auto found = std::make_shared<Found>(calls_.claim(upstream));
    if (found->arrays.size() != problem_.variables.size()) {
      throw std::invalid_argument("the gradient has " + count(std::ssize(found->arrays), "array") +
                                  ", but x has " + count(std::ssize(problem_.variables)) +
                                  "; give one for each, in the same order");
    }
    std::vector<Gradient> gradients;
    for (std::size_t i = 0; i < found->arrays.size(); ++i) {
      gradients.push_back(
          {.values = shaped_like(problem_.variables[i], found->arrays[i]), .owner = found});
    }
    return gradients;
  }

  std::span<const Array> push_forward() override {
    pushed_ = calls_.claim({});
    return pushed_.arrays;
  }

  Evaluation replicate(std::span<Variable> variables) override {
    return calls_.replicate(variables);
  }

 private:
  const Problem& problem_;
  const Calls& calls_;
  Found pushed_;
};

}  // namespace

void refuse_bad_array(const Array& array, const std::string& name) {
  const auto require = [&](bool holds, const std::string& fault) {
    if (!holds) throw std::invalid_argument(name + fault);
  };
  require(array.dtype <= DType::float64, " holds integers; it must hold floating-point numbers");
  require(array.shape.size() == array.strides.size(), " must have one stride for each axis");
  require(std::ranges::all_of(array.shape, [](Index extent) { return extent >= 0; }),
          " has the shape " + to_string(array.shape) + "; no extent may be negative");
  require(array.data || array.size() == 0, " is a null pointer; it must point to its entries");
}

void round_into(std::span<const Array> to, std::span<const Array> from) {
  if (!std::ranges::equal(to, from, {}, &Array::shape, &Array::shape)) {
    throw std::invalid_argument("the outputs of f changed their shapes; they must stay the same");
  }
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i].device && to[i].device == from[i].device) {
      cuda::convert(to[i], from[i]);
      continue;
    }
    const OwnedArray source = download(from[i]), target = download(to[i]);
    with_format(to[i].dtype, [&]<class Format>(Format) {
      for (Index k = 0, size = to[i].size(); k < size; ++k) {
        *reinterpret_cast<typename Format::Storage*>(target.array.at(k)) =
            Format::narrow(*reinterpret_cast<const double*>(source.array.at(k)));
      }
    });
    if (to[i].device) upload(to[i], target.array);
  }
}

Report check(Problem problem, const Calls& calls, const Options& options) {
  CallingModel model(problem, calls);
  for (Variable& variable : problem.variables) {
    variable.has_room =
        variable.access == Access::copy ||
        variable.x.size() <= options.max_memory.value_or(INT64_MAX) / item_size(variable.x.dtype);
    if (problem.claim == Claim::jvp) ops::assign(variable.tangent, 0.0);
  }
  return gradcheck::check(problem, model, options);
}

void numerical_gradient(const Problem& problem, const Calls& calls, std::span<const Array> out,
                        const Options& options) {
  CallingModel model(problem, calls);
  std::vector<std::vector<double>> storage;
  std::vector<Array> slopes;
  for (const Array& array : out) {
    slopes.push_back(
        Array::packed(storage.emplace_back(array.size()).data(), DType::float64, array.shape));
  }
  gradcheck::numerical_gradient(problem, model, slopes, options);
  round_into(out, slopes);
}

}  // namespace gradcheck::detail
