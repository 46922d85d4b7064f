// An Evaluator that hands its points to gradcheck_ext._executor, as bytes.
#pragma once

#include "bindings/bindings.hpp"
#include "engine/calling/evaluator.hpp"

namespace gradcheck::python {

// Made and destroyed with the GIL, and used with or without it.
class ExecutorEvaluator final : public Evaluator {
 public:
  explicit ExecutorEvaluator(const py::object& dispatcher)
      : evaluate_(dispatcher.attr("evaluate")),
        concurrency_(dispatcher.attr("concurrency").cast<Index>()) {}

  Index concurrency() const override { return concurrency_; }
  Index batch_size() const override { return 32 * concurrency_; }
  std::vector<Outcome> evaluate(std::span<const Point> points,
                                const std::function<void()>& poll) override;

 private:
  py::object evaluate_;
  Index concurrency_;
};

}  // namespace gradcheck::python
