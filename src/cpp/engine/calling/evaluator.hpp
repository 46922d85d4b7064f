// Evaluating f at several points at once, on other threads or in other processes.
//
// The engine asks early for points that it is about to visit, and then visits them in its usual
// order. A report therefore does not depend on who evaluated what, or on how many did.
#pragma once

#include <deque>

#include "engine/memory/workspace.hpp"

namespace gradcheck {

// Moves some entries of one leaf by `multiple` steps. It is plain bytes, and does not depend on
// the claim.
struct Move {
  std::size_t leaf = 0;
  Interval entries;  // the leaf's own ordinals
  StepRule step;
  double multiple = 0;

  bool operator==(const Move&) const = default;
};

// x after these moves, which are in ascending order.
using Point = std::vector<Move>;

// The outputs of f at one point. None if f raised: the engine then tries that point itself.
struct Outcome {
  std::vector<Array> outputs;
  std::vector<Buffer> owners;

  static Outcome copy_of(std::span<const Array> outputs);
};

class Evaluator {
 public:
  virtual ~Evaluator() = default;

  virtual Index concurrency() const = 0;  // how many points it evaluates at the same time

  // How many points are worth asking for at once, where there are many to choose from.
  virtual Index batch_size() const = 0;

  // One outcome for each point. x is at rest meanwhile. `poll` is to be called now and then on
  // this thread, and may throw.
  virtual std::vector<Outcome> evaluate(std::span<const Point> points,
                                        const std::function<void()>& poll) = 0;
};

// An evaluator's side: puts the `work` arrays of its own problem at any point.
class Replica {
 public:
  explicit Replica(Problem problem);

  const Problem& problem() const { return problem_; }
  void go_to(const Point& point);

 private:
  Problem problem_;
  LazyCopies lazy_;
  Workspace workspace_;
};

// The engine's side: outcomes that were asked for early, until they are needed.
class Prefetcher {
 public:
  // Uses the model's own evaluator, or else `options.workers` threads, or else nothing.
  Prefetcher(const Problem& problem, Model& model, const Options& options);

  explicit operator bool() const { return evaluator_ != nullptr; }
  Index concurrency() const { return evaluator_ ? evaluator_->concurrency() : 1; }
  Index batch_size() const { return evaluator_ ? evaluator_->batch_size() : 0; }

  // Evaluates those of the points that are not waiting already, if there are two or more.
  void request(std::vector<Point> points, const std::function<void()>& poll);

  // The outputs at a point that was requested. They last until the next call.
  std::optional<std::span<const Array>> take(const Point& point);

 private:
  using Waiting = std::deque<std::pair<Point, Outcome>>;
  Waiting::iterator find(const Point& point);

  std::unique_ptr<Evaluator> threads_;
  Evaluator* evaluator_;
  Waiting waiting_;
  Outcome taken_;
};

}  // namespace gradcheck
