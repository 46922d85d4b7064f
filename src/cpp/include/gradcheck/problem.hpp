// The engine's own interface. Front ends differ only in how they fill in these types.
#pragma once

#include <gradcheck/array.hpp>
#include <gradcheck/device.hpp>
#include <gradcheck/options.hpp>
#include <gradcheck/report.hpp>

#include <exception>
#include <functional>
#include <span>

namespace gradcheck {

enum class Access {
  copy,      // `work` is scratch memory that the engine fills from `x`
  in_place,  // `work` is the caller's memory; the engine saves it and puts it back
  mapped,    // both map one file, `work` privately; the engine drops their pages after use
};

// One real array that f reads. A complex array has a last axis of length 2.
struct Variable {
  std::string name = "x";
  Array x;     // never written, unless it is also `work`
  Array work;  // what f reads; of a wider type than x in a widened counterpart
  Access access = Access::copy;
  bool complex = false;
  bool checked = true;  // otherwise it is only guarded against an f that overwrites it

  // Restrict the first and the last axis. Any order; negative indices count from the end. A row
  // that is given twice is one whose gradient has to be accumulated.
  std::optional<std::vector<Index>> rows, cols;

  Array tangent;  // scratch memory shaped like x, for a claim in forward mode

  // A large array may be copied or saved a page at a time, as f touches it. That is unsound if a
  // device reads its memory. Without room, it is never copied or saved whole.
  bool may_be_lazy = true, has_room = true;

  bool is_unread_elsewhere = false;  // outside `rows`, where its claim is zero too
};

// The claimed gradient of one variable.
struct Gradient {
  Array values;  // no data stands for zero

  // If it is sparse, `values` holds runs of `run_length` entries that begin at the ascending
  // row-major positions in the packed int64 array `starts`.
  Array starts;
  Index run_length = 0;

  std::vector<Index> repeated_rows;  // rows that were given more than once, ascending
  Buffer owner;                      // keeps the memory alive

  // If it was read from a step that was added to x: what one rounding of x does to an entry.
  double rounding = 0;
};

// Thrown by a model to stop the check at once. Any other exception from f at a perturbed point
// marks the edge of its domain.
struct Abort {
  std::exception_ptr cause;
};

class Evaluator;
class Model;
struct Problem;

// The same variables under another function or in another type. All of them are copies.
struct Counterpart {
  std::shared_ptr<const Problem> problem;
  std::shared_ptr<Model> model;
};

using Evaluation = std::function<std::span<const Array>()>;

// The function and the claim. All calls read the variables' `work` arrays.
class Model {
 public:
  virtual ~Model() = default;

  // The outputs of f. They need only last until the next call.
  virtual std::span<const Array> evaluate() = 0;

  // The same where nothing is perturbed: the call for an autodiff system to record. What it learns
  // there and in pull_back, it may write to the problem's `reads_argument` and `inner_precision`.
  virtual std::span<const Array> evaluate_at_x() { return evaluate(); }

  // The claimed gradient of sum(upstream * outputs), one per variable. `upstream` is packed
  // float64, and exact in each output's own type. `scatter` asks that the user's code be handed
  // it in a non-contiguous layout.
  virtual std::vector<Gradient> pull_back(std::span<const Array> upstream, bool scatter) = 0;

  // The claimed derivative of the outputs along the variables' `tangent` arrays.
  virtual std::span<const Array> push_forward() { return {}; }

  // Called now and then during long stretches of work; may throw Abort.
  virtual void poll(const Coverage& /*so_far*/) {}

  // For Options::workers: an `evaluate` that may run on another thread beside others like it, or
  // nothing if f does not allow that. It reads memory of its own, which it sets as the `work`
  // arrays.
  virtual Evaluation replicate(std::span<Variable> /*variables*/) { return {}; }

  // The engine has found which rows f reads. Counterparts and evaluators are to have the same.
  virtual void restrict(std::span<const Variable> /*variables*/) {}

  // What evaluates f in other processes, if anything does.
  virtual Evaluator* evaluator() { return nullptr; }

  // f in a wider type, if that may be tried. So is a claim of the kind `grad` or `vjp`; the others
  // stay as they are. It is asked for once both have run, and any exception but Abort declines it.
  virtual std::optional<Counterpart> widened(DType /*dtype*/) { return std::nullopt; }

  // The trusted function, in the real types or in a wider one. Its claim is its own derivative if
  // Problem::reference says that it has one, and otherwise the claim about f.
  virtual std::optional<Counterpart> reference(std::optional<DType> /*dtype*/) {
    return std::nullopt;
  }
};

enum class Claim {
  given,  // a gradient that was computed beforehand
  grad,   // computed by pull_back, which ignores the upstream gradient
  vjp,    // computed by pull_back, for any upstream gradient
  jvp,    // computed by push_forward
};

enum class Reduce { none, sum, mean };

enum class Reference { none, function, derivative };

struct Problem {
  std::vector<Variable> variables;
  Claim claim = Claim::given;
  Reduce reduce = Reduce::none;  // turns an array output into the loss that `given` or `grad` is of

  bool reads_argument = false;  // known, so a constant f is not suspected of reading a closure
  bool skip_non_finite_outputs = false;
  bool count_outside = true;  // Coverage::nonzero_outside costs a pass over a dense claim
  DType inner_precision = DType::float64;  // the coarsest type that f is known to use inside

  // The claim is a backward pass through a record of f, so it meets x as f has left it.
  bool claim_reads_record = false;

  bool may_widen = false;  // whether Model::widened is worth asking
  Reference reference = Reference::none;
};

// Both put every in-place variable back, bit for bit, on every way out. Bad input throws
// std::invalid_argument, or std::out_of_range for an index.
Report check(const Problem& problem, Model& model, const Options& options = {});

// Writes the derivative by each selected entry into `out`: packed float64 host arrays, one per
// variable. An entry whose derivative cannot be measured gets NaN.
void numerical_gradient(const Problem& problem, Model& model, std::span<const Array> out,
                        const Options& options = {});

}  // namespace gradcheck
