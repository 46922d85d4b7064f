// Perturbs x, calls the model and turns what comes back into readings.
#pragma once

#include "engine/calling/claim.hpp"
#include "engine/calling/evaluator.hpp"
#include "engine/calling/outputs.hpp"
#include "engine/calling/reading.hpp"

namespace gradcheck {

struct OutOfEvaluations {};

class Prober {
 public:
  using Values = std::optional<std::span<const Array>>;
  using Probe = std::pair<Direction, double>;  // with the size of its step

  // Evaluates f at x, and refuses outputs that cannot be checked.
  Prober(const Problem& problem, Model& model, const Options& options, const Coverage& progress);

  const Problem& problem() const { return problem_; }
  Workspace& workspace() { return workspace_; }
  const Workspace& workspace() const { return workspace_; }
  const ClaimedGradient& claim() const { return claim_; }
  const Outputs& outputs() const { return outputs_; }
  Index evaluations() const { return evaluations_; }

  std::uint64_t fresh_key() { return derive_key(seed_, keys_++); }
  Direction random(Region region) { return {std::move(region), fresh_key()}; }

  // Two evaluations, which give no noise estimate beyond rounding; then two more, which do.
  Reading glance(const Direction& direction, double size);
  Reading refine();
  Reading read(const Direction& direction, double size);

  // One evaluation, at this many steps from x.
  Reading sample(const Direction& direction, double size, double multiple);

  // A glance with all other entries moved a little, which breaks their ties.
  Reading glance_nudged(const Direction& direction, double size, double nudge);

  // Where f can be evaluated in parallel: has these probes' points evaluated now, from the
  // stencil's `first` on. As many as foresight() glances are worth announcing at once.
  bool is_parallel() const { return static_cast<bool>(lookahead_); }
  Index foresight() const;
  void expect(std::span<const Probe> probes, const Stencil& stencil, int first = 0);

  // Each part has keys of its own, so the first glances over the next few can be announced.
  void begin_part(std::size_t number);

  Values foreseen(const Direction& direction, double size, double multiple);

  // The last probe against the current claim, without evaluating: whole, or with its one leaf and
  // the outputs cut alike into `units` pieces, `group` of which make a reading.
  Reading reread();
  std::vector<Reading> reread(Index units, Index group);

  // Gets the claim, for new upstream weights if it takes any. A `balanced` set is fitted to the
  // last probe, so that every output is judged on its own scale. `hasty` does not evaluate f at x
  // first, which a backward pass that reads the state of the last forward pass depends on.
  struct Redraw {
    bool balanced = false;
    bool hasty = false;
    bool aligned = false;  // with the signs of the outputs
  };
  void draw_claim(Redraw how);

  // Gets the claim for the same weights on some of the outputs, and zero on the others.
  void focus(Interval outputs);

  bool takes_upstream() const {
    return problem_.claim == Claim::vjp || problem_.claim == Claim::jvp;
  }
  bool varies_upstream() const { return takes_upstream() && outputs_.size() > 1; }

  // To be called before a disagreement is believed: replaces a claim that haste or f has spoiled.
  // True if it did.
  bool secure_claim();

  // The weight of a lone output, by which derivatives are divided for the user; otherwise 1.
  double lone_upstream() const;

  // Evaluates f at x again. False if it gave something else.
  bool is_repeatable();

  // Evaluates f where `go` puts x, unless that returns false. Nothing if f raises there, as at the
  // edge of its domain. `leave` undoes what the workspace does not know of. Values that are `known`
  // stand in for the call.
  template <class Go, class Leave>
  Values try_evaluate(Go go, Leave leave, const Values& known = {});

  // Whether f might read the caller's array and not the copy that it is given.
  bool may_ignore(std::size_t leaf) const;

  // Whether f moves at all when the leaf does, selected or not, by however large a step.
  bool responds_to(std::size_t leaf);

  // The step that balances truncation and rounding, and the least that moves every entry.
  double usual_size(const Region& region) const;
  double least_size(const Region& region) const;

  // The noise of a lone output, as groups have shown it. An output that stays flat may have lost a
  // step of that size in the rounding of something larger than itself.
  void note_noise(double noise) { hidden_noise_ = noise; }
  void forbid_below(double size) { least_size_ = std::max(least_size_, size); }

  DType inner_precision() const;
  bool has_probed() const { return size_ > 0; }
  bool claim_is_aligned() const { return claim_is_aligned_; }
  bool claim_is_balanced() const { return claim_is_balanced_; }
  bool claim_changed_x() const { return claim_changed_x_; }
  bool f_raised() const { return f_raised_; }

 private:
  using Motions = std::vector<std::pair<std::size_t, Motion>>;  // by leaf

  std::span<const Array> evaluate(bool at_x = false, const Values& known = {});
  void refuse_bad_outputs(const Survey& survey) const;

  MoveTask task(std::size_t leaf, const Direction& direction, double size) const;
  MoveTask task(std::size_t leaf, const Direction& direction, double size, int point) const;
  Motions move(const Direction& direction, double size, int point, bool write, bool measure);
  Motions predict_forward(const Direction& direction, double size, int point);
  void estimate_forward_claim();
  Point point_at(const Direction& direction, double size, double multiple) const;
  void expect(const Direction& direction, double size, const Stencil& stencil, int first = 0);
  void pull_claim(bool hasty);
  bool visit(int point);
  Reading probe(const Direction& direction, double size, const Stencil& stencil);
  Reading finish();
  bool has_moved() const;
  Reading assemble(const Motions* motions, const Change& change) const;

  const Problem& problem_;
  Model& model_;
  const Coverage& progress_;
  std::optional<Index> max_evals_;
  std::uint64_t seed_, keys_ = 0;
  Lookahead lookahead_;
  Workspace workspace_;
  Outputs outputs_;
  ClaimedGradient claim_;
  double output_norm_ = 0, boost_ = 1, least_size_ = 0, hidden_noise_ = 0;
  Index evaluations_ = 0, draws_ = 0, claims_ = 0;

  // The last probe.
  Direction direction_;
  double size_ = 0;
  Stencil stencil_;
  Motions motions_[max_points];
  Change change_;
  std::optional<std::pair<Direction, double>> nudge_;
  bool valid_ = false;

  bool claim_is_aligned_ = false;
  bool f_ran_at_x_last_ = true, claim_is_hasty_ = false, copies_claims_ = false;
  bool scatters_ = false, claim_is_balanced_ = false, claim_was_secured_ = false,
       claim_changed_x_ = false, f_raised_ = false;
};

template <class Go, class Leave>
Prober::Values Prober::try_evaluate(Go go, Leave leave, const Values& known) {
  std::exception_ptr error;
  const auto attempt = [&]() -> Values {
    if (!go()) return std::nullopt;
    f_ran_at_x_last_ = false;
    try {
      return evaluate(false, known);
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception&) {
      error = std::current_exception();
      return std::nullopt;
    }
  };
  Values values = attempt();
  if (error && !std::exchange(f_raised_, true)) {
    // The edge of a domain raises every time, and never at x. Anything else is the user's to see.
    if (attempt()) std::rethrow_exception(error);
    leave();
    is_repeatable();
  }
  return values;
}

}  // namespace gradcheck
