// Perturbs x, calls the model and sums what comes back.
#pragma once

#include "engine/calling/claim.hpp"
#include "engine/calling/evaluator.hpp"
#include "engine/calling/outputs.hpp"
#include "engine/calling/probe.hpp"

namespace gradcheck {

struct OutOfEvaluations {};

// What all the probers of one check have spent and covered.
struct Budget {
  std::optional<Index> limit;
  Index spent = 0;
  Coverage progress{};

  bool is_spent() const { return limit && spent >= *limit; }
};

enum class Upstream {
  plain,     // random signs
  balanced,  // fitted to the last probe, so that every output is judged on its own scale
  biased,    // with a mean, and correlated with the outputs, as in training
};

class Prober {
 public:
  using Values = std::optional<std::span<const Array>>;
  using Step = std::pair<Direction, double>;  // with its size

  // Writes the entries that are held, so that probes are taken around another point than x.
  using Centre = std::function<void()>;

  // Evaluates f at x, and refuses outputs that cannot be checked.
  Prober(const Problem& problem, Model& model, const Options& options, Budget& budget);

  const Problem& problem() const { return problem_; }
  Workspace& workspace() { return workspace_; }
  const Workspace& workspace() const { return workspace_; }
  const ClaimedGradient& claim() const { return claim_; }
  const Outputs& outputs() const { return outputs_; }
  Budget& budget() const { return budget_; }
  Region all() const { return Interval{0, workspace_.leaves().back().ordinals.end}; }

  std::uint64_t fresh_key() { return derive_key(seed_, keys_++); }
  Direction random(Region region) { return {std::move(region), fresh_key()}; }

  // A central difference, in two evaluations; two more for the higher differences; or all four.
  Probe difference(const Direction& direction, double size);
  Probe refine();
  Probe probe(const Direction& direction, double size);

  // One evaluation, at this many steps from x.
  Probe sample(const Direction& direction, double size, double multiple);

  // The last probe against the current claim, without evaluating: whole, or with its one leaf and
  // the outputs cut alike into `units` pieces, `group` of which make a probe.
  Probe reread();
  std::vector<Probe> reread(Index units, Index group);

  bool moves_any(const Direction& direction);  // without evaluating

  // Other points. The first is x moved by `multiple` steps; the second is where `other` is centred.
  Centre centre_at(const Direction& direction, double size, double multiple = 1);
  Centre centre_of(Prober& other);
  Probe difference_around(Centre centre, const Direction& direction, double size);
  class Excursion;

  // Gets the claim, for new upstream weights if it takes any, or for those of another prober.
  // `hasty` does not evaluate f at x first, which a backward pass that reads the state of the last
  // forward pass depends on.
  void draw_claim(Upstream upstream = Upstream::plain, bool hasty = false);
  void draw_claim_like(const Prober& other);

  // Scales a plain draw a little, for the claim of the next excursion. Where f is linear, nothing
  // else makes its backward pass round anew.
  void scale_upstream(int turn);
  Upstream upstream() const { return upstream_; }
  void allow_boost(double most) { most_boost_ = most; }

  // From the next draw on, the claim is taken to be computed in no finer a type than this.
  void limit_claim_to(DType dtype) { claim_limit_ = dtype; }

  // To be called before a disagreement is believed: replaces a claim that haste or f has spoiled.
  // True if it did.
  bool secure_claim();

  bool takes_upstream() const {
    return problem_.claim == Claim::vjp || problem_.claim == Claim::jvp;
  }
  bool varies_upstream() const { return takes_upstream() && outputs_.size() > 1; }

  // The weight of a lone output, by which derivatives are divided for the user; otherwise 1.
  double lone_upstream() const;

  // How far these outputs are from those at x; and the same for those of another call at x.
  Differences offset(std::span<const Array> values);
  Differences repeat() { return offset(evaluate_at_centre()); }

  // The same with `meanwhile` run just before f; and a move of x that lasts until the next probe.
  Differences repeat_while(const std::function<void()>& meanwhile);
  void displace(const Direction& direction, double size);

  // Evaluates f where `go` puts x, unless that returns false. Nothing if f raises there, as at the
  // edge of its domain. `leave` undoes what the workspace does not know of. Values that are `known`
  // stand in for the call.
  template <class Go, class Leave>
  Values try_evaluate(Go go, Leave leave, const Values& known = {});

  // Whether f might read the caller's array and not the copy that it is given.
  bool may_ignore(std::size_t leaf) const;

  // Whether f moves at all when the leaf does, selected or not, by however large a step.
  bool responds_to(std::size_t leaf);

  // The coarsest type in which f is known to be evaluated: anywhere, or as these entries move.
  DType inner_precision() const;
  DType evaluation_type(const Region& region) const;

  // The step that balances truncation and rounding, and the least that moves every entry.
  double usual_size(const Region& region) const;
  double least_size(const Region& region) const;
  double output_norm() const { return output_norm_; }

  // Where f can be evaluated in parallel: has these steps' points evaluated now, from the
  // stencil's `first` on. As many as batch_size() central differences are worth announcing at once.
  bool is_parallel() const { return static_cast<bool>(prefetcher_); }
  Index batch_size() const;
  void prefetch(std::span<const Step> steps, const Stencil& stencil, int first = 0);
  Values prefetched(const Direction& direction, double size, double multiple);

  // Each part has keys of its own, so the first probes of the next few can be announced.
  void begin_part(std::size_t number);

  // The same claim, for upstream weights that lie contiguously. False if they did so already.
  bool redraw_contiguously();

  bool f_changed_x() const { return f_changed_x_; }
  bool claim_changed_x() const { return claim_changed_x_; }
  bool f_raised() const { return f_raised_; }

 private:
  using Motions = std::vector<std::pair<std::size_t, Motion>>;  // by leaf

  std::span<const Array> evaluate(bool at_x = false, const Values& known = {});
  std::span<const Array> evaluate_at_centre();
  void refuse_bad_outputs(const Survey& survey) const;
  void go_to_centre();

  MoveTask task(std::size_t leaf, const Direction& direction, const ClaimedGradient& claim,
                double size, double multiple, double reference = 0) const;
  MoveTask task(std::size_t leaf, const Direction& direction, double size, const Stencil& stencil,
                int point) const;
  Motions move(const Direction& direction, double size, const Stencil& stencil, int point,
               bool write, bool measure);
  Motions predict(const Direction& direction, double size, const Stencil& stencil, int point);
  void estimate_forward_claim();
  Point point_at(const Direction& direction, double size, double multiple) const;
  void prefetch(const Direction& direction, double size, const Stencil& stencil, int first = 0);
  void pull_claim(bool hasty);
  void find_what_changed_x();
  DType claim_precision() const { return coarser(inner_precision(), claim_limit_); }
  bool visit(int point);
  Probe run(const Direction& direction, double size, const Stencil& stencil);
  Probe finish();
  bool has_moved() const;
  Differences differences(const Change& change, const Stencil& stencil) const;
  Probe assemble(const Motions* motions, const Change& change) const;

  const Problem& problem_;
  Model& model_;
  Budget& budget_;
  std::uint64_t seed_, keys_ = 0;
  Prefetcher prefetcher_;
  Workspace workspace_;
  Outputs outputs_;
  ClaimedGradient claim_;
  Centre centre_;
  double output_norm_ = 0, boost_ = 1, most_boost_ = 1;
  Index draws_ = 0, claims_ = 0;
  UpstreamRule rule_;
  Upstream upstream_ = Upstream::plain;

  // The last probe.
  Direction direction_;
  double size_ = 0;
  Stencil stencil_;
  Motions motions_[max_points];
  Change change_;
  bool valid_ = false;

  DType claim_limit_ = DType::float64;
  bool f_ran_at_centre_last_ = true, record_is_elsewhere_ = false, scatters_ = false;
  bool claim_is_hasty_ = false, claim_was_secured_ = false, copies_claims_ = false;
  bool f_changed_x_ = false, claim_changed_x_ = false, f_raised_ = false;
};

// While it lasts, f and the claim are those at another centre, for the same upstream weights.
class Prober::Excursion {
 public:
  Excursion(Prober& prober, Centre centre);
  Excursion(const Excursion&) = delete;
  ~Excursion() { end(); }

  explicit operator bool() const { return is_valid_; }  // whether both are finite there
  const ClaimedGradient& claim_at_x() const { return home_; }

  // The change of f from x to here that the claims of this region predict: those here, less those
  // at x.
  double gain_over_x(const Region& region) const;

 private:
  void end();

  Prober& prober_;
  ClaimedGradient home_;
  bool has_base_ = false, is_valid_ = false;
};

template <class Go, class Leave>
Prober::Values Prober::try_evaluate(Go go, Leave leave, const Values& known) {
  std::exception_ptr error;
  const auto attempt = [&]() -> Values {
    if (!go()) return std::nullopt;
    f_ran_at_centre_last_ = false;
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
    evaluate_at_centre();
  }
  return values;
}

}  // namespace gradcheck
