// LibN3L's spot check: one entry of a weight matrix, in the middle of training.
#pragma once

#include <gradcheck/check.hpp>

#include <string_view>

namespace gradcheck {
namespace detail {

struct Spot {
  std::string mark;
  Index iteration = 0;
  std::optional<std::vector<Index>> indexes{};
  bool by_row = true;

  // The row and column to check in a matrix of this shape. Empty if `indexes` is.
  Shape entry(const Shape& shape) const;
  static Report report_on_nothing();

  // `losses` evaluates every example at the `weights`, which are perturbed in place.
  Report check(const Array& weights, const Array& grad, Index examples, Evaluation losses) const;

  // The same for any front end, which runs the engine and prints the line in its own way.
  Report check(Variable weights, const std::function<Report(const Problem&, const Options&)>& run,
               const std::function<void(const std::string&)>& print) const;
};

template <class M>
concept Subscripted = !OneArray<M> && requires(M matrix) {
  matrix.size(0);
  matrix[0][0];
};

// A matrix whose layout is unknown is seen as one entry, repeated by strides of zero.
template <class M>
class OneEntry {
 public:
  OneEntry(M& matrix, const Spot& spot)
      : matrix_(matrix),
        shape_{static_cast<Index>(matrix.size(0)), static_cast<Index>(matrix.size(1))},
        entry_(spot.entry(shape_)) {
    if (!entry_.empty()) value_ = matrix[entry_[0]][entry_[1]];
  }

  Array array() const { return strided(&value_, shape_, {0, 0}); }
  void write_through() {
    if (!entry_.empty()) matrix_[entry_[0]][entry_[1]] = value_;
  }

 private:
  // A proxy for an entry is taken to hold the type that it adds up as.
  using Value = decltype(std::declval<M&>()[0][0] + 0.f);

  M& matrix_;
  Shape shape_, entry_;
  Value value_{};
};

template <class Weights, class Grad, class Losses>
Report check_spot(const Spot& spot, Weights& weights, Grad& grad, Index examples, Losses losses) {
  if constexpr (Subscripted<Grad>) {
    const OneEntry claim(grad, spot);
    const Array array = claim.array();
    return check_spot(spot, weights, array, examples, losses);
  } else if constexpr (Subscripted<Weights>) {
    struct Guard : OneEntry<Weights> {
      ~Guard() { this->write_through(); }  // by then the engine has put the value back
    } weight{{weights, spot}};
    return spot.check(weight.array(), array_of(grad), examples, [&] {
      weight.write_through();
      return losses();
    });
  } else {
    static_assert(is_writable<Weights&>(),
                  "the weights are perturbed in place, and cannot be const");
    return spot.check(array_of(weights), array_of(grad), examples, losses);
  }
}

template <class Classifier, class Examples, class Weights, class Grad>
Report checkgrad(const Spot& spot, Classifier& classifier, Examples& examples, Weights& weights,
                 Grad& grad) {
  // The engine takes the type of the losses as their precision.
  using Score = decltype(classifier->computeScore(*std::ranges::begin(examples)));
  using Loss = std::conditional_t<Real<Score>, Bare<Score>, double>;
  std::vector<Loss> losses(std::ranges::distance(examples));
  const Array outputs = array_of(losses);
  return check_spot(spot, weights, grad, std::ssize(losses), [&] {
    auto loss = losses.begin();
    for (auto&& example : examples) *loss++ = static_cast<Loss>(classifier->computeScore(example));
    return std::span(&outputs, 1);
  });
}

}  // namespace detail

// Checks one entry of `grad`, the gradient of the mean of classifier->computeScore(example), and
// prints a line about it. The entry follows from `mark` and `iteration`; it is perturbed in
// `weights` and put back. The time taken does not grow with the matrix.
//
// A matrix is a MatrixView, an Array, an Eigen matrix, or anything with m[i][j] and m.size(axis).
template <class Classifier, class Examples, class Weights, class Grad>
Report checkgrad(Classifier&& classifier, Examples&& examples, Weights&& weights, Grad&& grad,
                 std::string_view mark, Index iteration) {
  return detail::checkgrad({std::string(mark), iteration}, classifier, examples, weights, grad);
}

// The same within the rows, or else the columns, in `indexes`: any container of integers. If it is
// empty, nothing is checked or printed, and the report is inconclusive.
template <class Classifier, class Examples, class Weights, class Grad,
          class Integers = std::initializer_list<Index>>
Report checkgrad(Classifier&& classifier, Examples&& examples, Weights&& weights, Grad&& grad,
                 std::string_view mark, Index iteration, const Integers& indexes,
                 bool by_row = true) {
  return detail::checkgrad({std::string(mark), iteration, detail::to_indices(indexes), by_row},
                           classifier, examples, weights, grad);
}

}  // namespace gradcheck
