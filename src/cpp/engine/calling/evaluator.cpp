#include "engine/calling/evaluator.hpp"

#include <atomic>
#include <stdexcept>
#include <thread>

#include "support/parallel.hpp"

namespace gradcheck {
namespace {

// A thread's own copy of x, and f bound to it.
class Worker {
 public:
  Worker(const Problem& problem, Model& model) : replica_(with_own_memory(problem, model)) {}

  Outcome evaluate(const Point& point) {
    replica_.go_to(point);
    try {
      return Outcome::copy_of(f_());
    } catch (const std::exception&) {
      return {};
    }
  }

 private:
  Problem with_own_memory(Problem problem, Model& model) {
    f_ = model.replicate(problem.variables);
    if (!f_) throw std::invalid_argument("workers is above 1, but this f cannot run on threads");
    for (Variable& variable : problem.variables) {
      variable.access = Access::copy;
      variable.has_room = true;
    }
    return problem;
  }

  Evaluation f_;  // owns the memory, so it comes first
  Replica replica_;
};

class Threads final : public Evaluator {
 public:
  Threads(const Problem& problem, Model& model, Index count)
      : problem_(problem), model_(model), count_(count) {}

  Index concurrency() const override { return count_; }

  // Enough to hide the start of the threads, and the wait for the last of them.
  Index batch_size() const override { return 64 * count_; }

  std::vector<Outcome> evaluate(std::span<const Point> points,
                                const std::function<void()>& poll) override {
    const Index threads = std::min(count_, std::ssize(points));
    while (std::ssize(workers_) < threads) workers_.emplace_back(problem_, model_);

    std::vector<Outcome> outcomes(points.size());
    std::atomic<std::size_t> next = 0;
    const auto caller = std::this_thread::get_id();
    parallel_for(threads, static_cast<int>(threads), [&](Index worker) {
      try {
        for (std::size_t k = next++; k < points.size(); k = next++) {
          if (std::this_thread::get_id() == caller) poll();
          outcomes[k] = workers_[worker].evaluate(points[k]);
        }
      } catch (...) {
        next = points.size();  // stops the others
        throw;
      }
    });
    return outcomes;
  }

 private:
  const Problem& problem_;
  Model& model_;
  Index count_;
  std::deque<Worker> workers_;  // made when first needed, since each copies x
};

std::unique_ptr<Evaluator> threads_for(const Problem& problem, Model& model,
                                       const Options& options) {
  if (options.workers < 1) {
    throw std::invalid_argument("workers is " + std::to_string(options.workers) +
                                "; it must be at least 1");
  }
  if (options.workers == 1) return nullptr;
  Index bytes = 0;
  for (const Variable& variable : problem.variables) {
    if (variable.access == Access::in_place) {
      throw std::invalid_argument("workers each need their own copy of " + variable.name +
                                  ", so it cannot be perturbed in place; leave one of them out");
    }
    bytes += variable.x.size() * item_size(variable.x.dtype);
  }
  const Index fitting = options.max_memory.value_or(INT64_MAX) / std::max<Index>(bytes, 1);
  const Index count = std::min<Index>(options.workers, fitting);
  return count > 1 ? std::make_unique<Threads>(problem, model, count) : nullptr;
}

}  // namespace

Outcome Outcome::copy_of(std::span<const Array> outputs) {
  Outcome outcome;
  for (const Array& output : outputs) {
    const Buffer& memory = outcome.owners.emplace_back(
        allocate(output.device, output.size() * item_size(output.dtype)));
    const Array& copy = outcome.outputs.emplace_back(
        Array::packed(memory.get(), output.dtype, output.shape, output.device));
    backend_for(output).copy({&copy}, {&output}, {0, output.size()});
  }
  return outcome;
}

Replica::Replica(Problem problem)
    : problem_(std::move(problem)), lazy_(problem_), workspace_(problem_, std::nullopt, [] {}) {}

void Replica::go_to(const Point& point) {
  const std::vector<Leaf>& leaves = workspace_.leaves();
  Region region;
  for (const Move& move : point)
    region.append(move.entries.shifted(leaves[move.leaf].ordinals.begin));
  if (!region.without(workspace_.held()).empty()) workspace_.hold(region.hull());
  workspace_.open(region);
  for (const Move& move : point) {
    const Leaf& leaf = leaves[move.leaf];
    const MoveTask task{{move.step, move.multiple}, leaf.origin(), {}, leaf.work(), false};
    Motion unused;
    leaf.backend().move(task, move.entries, move.entries.size(), {&unused, 1});
  }
  workspace_.lend();
}

Prefetcher::Prefetcher(const Problem& problem, Model& model, const Options& options)
    : threads_(threads_for(problem, model, options)),
      evaluator_(model.evaluator() ? model.evaluator() : threads_.get()) {}

Prefetcher::Waiting::iterator Prefetcher::find(const Point& point) {
  return std::ranges::find(waiting_, point, &Waiting::value_type::first);
}

void Prefetcher::request(std::vector<Point> points, const std::function<void()>& poll) {
  std::erase_if(points, [&](const Point& point) { return find(point) != waiting_.end(); });
  if (points.size() < 2) return;
  std::vector<Outcome> outcomes = evaluator_->evaluate(points, poll);
  for (std::size_t k = 0; k < points.size(); ++k) {
    waiting_.emplace_back(std::move(points[k]), std::move(outcomes[k]));
  }
  // A probe that leaves the domain of f does not come for the rest of its points.
  while (std::ssize(waiting_) > batch_size() + 2 * max_points) waiting_.pop_front();
}

std::optional<std::span<const Array>> Prefetcher::take(const Point& point) {
  const auto found = find(point);
  if (found == waiting_.end()) return std::nullopt;
  taken_ = std::move(found->second);
  waiting_.erase(found);
  if (taken_.outputs.empty()) return std::nullopt;
  return taken_.outputs;
}

}  // namespace gradcheck
