#include "engine/calling/rows_read.hpp"

#include <stdexcept>

#include "engine/memory/blocks.hpp"
#include "engine/memory/lazy_copy.hpp"
#include "support/parallel.hpp"

namespace gradcheck {
namespace {

using Rows = std::vector<Index>;

// Claims that bring new rows, before all rows are taken.
constexpr int most_restarts = 3;

struct ClaimHasMoreRows {};

Rows merged(const Rows& a, const Rows& b) {
  Rows both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

Index row_length(const Array& x) { return x.size() / x.shape.front(); }

// As far as a sample shows, which spares a pass over it.
bool is_mostly_claimed(const Gradient& claim, const Array& x) {
  if (!claim.values.data) return false;
  if (claim.run_length > 0) return 2 * claim.values.size() > x.size();
  if (claim.values.device) return true;
  constexpr Index samples = 64;
  Index claimed = 0;
  for (Index k = 0; k < samples; ++k) {
    const auto row = static_cast<Index>(derive_key(1, k) % x.shape.front());
    claimed += !is_zero(claim.values, {row * row_length(x), (row + 1) * row_length(x)});
  }
  return 2 * claimed > samples;
}

Rows stored_rows(const Gradient& claim, Index length) {
  Rows rows;
  if (claim.run_length == 0 || claim.starts.device) return rows;
  for (Index start : std::span(static_cast<const Index*>(claim.starts.data), claim.starts.size())) {
    const Index first = std::max(start / length, rows.empty() ? 0 : rows.back() + 1);
    for (Index row = first; row * length < start + claim.run_length;) rows.push_back(row++);
  }
  return rows;
}

Rows nonzero_rows(const Array& claim, Index count, Index length) {
  const auto is_blank = [&](Index begin, Index end) {
    return is_zero(claim, {begin * length, end * length});
  };
  const Index block = std::max<Index>(1, block_size / length), task = 256 * block;
  std::vector<Rows> found((count + task - 1) / task);
  parallel_for(std::ssize(found), threads_for(claim.size()), [&](Index k) {
    for (Index begin = k * task; begin < std::min(count, (k + 1) * task); begin += block) {
      const Index end = std::min(count, begin + block);
      if (is_blank(begin, end)) continue;
      for (Index row = begin; row < end; ++row) {
        if (!is_blank(row, row + 1)) found[k].push_back(row);
      }
    }
  });
  Rows rows;
  for (const Rows& some : found) rows.insert(rows.end(), some.begin(), some.end());
  return rows;
}

// Nothing stands for all.
std::optional<Rows> claimed_rows(const Gradient& claim, const Array& x) {
  if (!claim.values.data) return Rows{};
  if (claim.values.device || is_mostly_claimed(claim, x)) return std::nullopt;
  return claim.run_length > 0 ? stored_rows(claim, row_length(x))
                              : nonzero_rows(claim.values, x.shape.front(), row_length(x));
}

// The model, with the call of f that found the rows standing for the engine's first.
class Reading final : public Model {
 public:
  Reading(const Problem& problem, Model& model, const Options& options, Budget& budget)
      : given_(problem),
        problem_(problem),
        model_(model),
        options_(options),
        budget_(budget),
        lazy_(problem) {}

  Report run(const std::vector<std::size_t>& tables,
             const std::function<Report(const Problem&, Model&)>& examine) {
    try {
      find_rows(tables);
      for (int restarts = 0;; ++restarts) {
        if (restarts == most_restarts) take_all_rows();
        if (!tables_.empty()) model_.restrict(problem_.variables);
        try {
          const Report report = examine(problem_, *this);
          if (lazy_.is_any_spoilt()) break;
          if (report.status == Status::fail || !take_rows_read_later()) return report;
          lazy_.restore();
        } catch (const ClaimHasMoreRows&) {
          lazy_.restore();
        }
      }
    } catch (const std::logic_error&) {
      throw;
    } catch (const std::exception&) {
      if (lazy_.are_whole()) throw;  // otherwise it may be a system call's, on a closed page
    }
    model_.restrict(given_.variables);
    tables_.clear();
    lazy_ = {};
    return examine(given_, model_);
  }

  std::span<const Array> evaluate() override {
    const Index before = faults();
    const std::span<const Array> outputs = model_.evaluate();
    has_read_more_ |= faults() > before;
    return outputs;
  }

  std::span<const Array> evaluate_at_x() override {
    if (std::exchange(has_first_, false)) return first_.outputs;
    const std::span<const Array> outputs = model_.evaluate_at_x();
    learn();
    return outputs;
  }

  std::vector<Gradient> pull_back(std::span<const Array> upstream, bool scatter) override {
    const auto early = std::exchange(early_claim_, std::nullopt);
    std::vector<Gradient> claim = early ? *early : model_.pull_back(upstream, scatter);
    learn();
    if (problem_.claim == Claim::given) return claim;  // its rows were opened at the start
    bool has_more = false;
    for (const auto& [i, copy] : tables_) {
      const Variable& table = problem_.variables[i];
      if (!table.rows) continue;
      const std::optional<Rows> rows = claimed_rows(claim[i], table.x);
      if (rows && std::ranges::includes(*table.rows, *rows)) continue;
      has_more = true;
      select(i, rows ? std::optional(merged(*table.rows, *rows)) : std::nullopt);
    }
    if (has_more) throw ClaimHasMoreRows{};
    return claim;
  }

  void poll(const Coverage& so_far) override { model_.poll(so_far); }
  Evaluation replicate(std::span<Variable> variables) override {
    return model_.replicate(variables);
  }
  Evaluator* evaluator() override { return model_.evaluator(); }
  std::optional<Counterpart> widened(DType dtype) override { return model_.widened(dtype); }
  std::optional<Counterpart> reference(std::optional<DType> dtype) override {
    return model_.reference(dtype);
  }
  std::span<const Array> push_forward() override { return model_.push_forward(); }

 private:
  void find_rows(const std::vector<std::size_t>& candidates) {
    if (problem_.claim == Claim::given && !candidates.empty())
      early_claim_ = model_.pull_back({}, false);
    for (std::size_t i : candidates) {
      const Variable& table = problem_.variables[i];
      const Gradient claim = early_claim_ ? (*early_claim_)[i] : Gradient{};
      const auto copy = is_mostly_claimed(claim, table.x) ? nullptr : LazyCopy::of(table);
      if (!copy) continue;
      lazy_.add(tables_[i] = copy);
      // With the first row, no selection is empty.
      const std::optional<Rows> rows = claimed_rows(claim, table.x);
      rows ? copy->open_rows(merged(*rows, {0})) : copy->open_all();
    }
    if (tables_.empty()) return;
    const long forks = forks_so_far(), writes = writes_by_this_thread();
    evaluate_first();
    const bool has_written = writes_by_this_thread() != writes;
    for (const auto& [i, copy] : tables_) {
      const bool may_have_failed = has_written && copy->fails_system_calls();
      if (may_have_failed) has_first_ = false;
      const bool is_known = forks_so_far() == forks && !may_have_failed && !copy->is_whole();
      select(i, is_known ? std::optional(copy->rows_on_open_pages()) : std::nullopt);
    }
    if (has_first_) --budget_.spent;  // the engine counts it
  }

  void evaluate_first() {
    Problem others = problem_;
    others.variables.clear();
    for (std::size_t i = 0; i < problem_.variables.size(); ++i) {
      if (!tables_.contains(i)) others.variables.push_back(problem_.variables[i]);
    }
    Workspace workspace(others, options_.max_memory, [&] { model_.poll(budget_.progress); });
    if (!workspace.parts().empty()) workspace.hold(workspace.parts().front());
    workspace.lend();
    ++budget_.spent;
    first_ = Outcome::copy_of(model_.evaluate_at_x());  // a view is read only now
    learn();
    // A backward pass is to meet x as f has left it, but the next workspace starts afresh.
    has_first_ = !workspace.audit();
    if (!has_first_) lazy_.restore();
  }

  void select(std::size_t i, std::optional<Rows> rows) {
    Variable& table = problem_.variables[i];
    if (rows && 2 * std::ssize(*rows) > table.x.shape.front()) rows.reset();
    table.is_unread_elsewhere = rows.has_value();
    table.rows = std::move(rows);
    if (!table.rows || table.access == Access::mapped) tables_.at(i)->open_all();
  }

  Index faults() const {
    Index total = 0;
    for (const auto& [i, copy] : tables_) total += copy->faults();
    return total;
  }

  // The first call may have been answered from a cache, and have read less than the probes.
  bool take_rows_read_later() {
    if (!std::exchange(has_read_more_, false)) return false;
    for (const auto& [i, copy] : tables_) {
      if (problem_.variables[i].rows) select(i, copy->rows_on_open_pages());
    }
    return true;
  }

  void take_all_rows() {
    for (const auto& [i, copy] : tables_) select(i, std::nullopt);
  }

  void learn() {
    problem_.reads_argument = given_.reads_argument;
    problem_.inner_precision = given_.inner_precision;
  }

  const Problem& given_;
  Problem problem_;
  Model& model_;
  const Options& options_;
  Budget& budget_;
  LazyCopies lazy_;
  std::map<std::size_t, std::shared_ptr<LazyCopy>> tables_;  // whose rows are found
  std::optional<std::vector<Gradient>> early_claim_;
  Outcome first_;
  bool has_first_ = false, has_read_more_ = false;
};

}  // namespace

Report on_rows_read(const Problem& problem, Model& model, const Options& options, Budget& budget,
                    const std::function<Report(const Problem&, Model&)>& examine) {
  const bool may_restrict = std::holds_alternative<Sweep>(options.policy) &&
                            problem.claim != Claim::jvp && problem.reference == Reference::none;
  std::vector<std::size_t> tables;
  for (std::size_t i = 0; may_restrict && i < problem.variables.size(); ++i) {
    const Variable& one = problem.variables[i];
    if (one.checked && !one.rows && !one.cols && LazyCopy::is_reproducible(one))
      tables.push_back(i);
  }
  if (tables.empty() && std::ranges::none_of(problem.variables, LazyCopies::would_hold))
    return examine(problem, model);
  return Reading(problem, model, options, budget).run(tables, examine);
}

}  // namespace gradcheck
