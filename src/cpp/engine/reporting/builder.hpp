// What has been learnt so far. It becomes the report, however the check ends. Every array starts
// as inconclusive.
#pragma once

#include "engine/deciding/search.hpp"

namespace gradcheck {

class ReportBuilder {
 public:
  explicit ReportBuilder(const Prober& prober);  // once the claim is known

  void note_examined(const Prober& prober, const Region& region);
  void note_entry(const Prober& prober, const Measurement& entry);
  void note_residuals(std::vector<StepResidual> residuals);

  // For entries that have no bound yet; and for an error on top of the one that they have.
  void note_bound(const Bound& bound);
  void loosen(const Bound& bound);

  // The slope and the claim are both zero: at x, or wherever the entries are.
  void note_level(std::size_t leaf);
  void note_constant(const Prober& prober, const Region& region);

  void note_suspect(const Prober& prober, const Region& region);
  void note_doubt(const Prober& prober, const Region& region, std::string reason);
  void note_wrong(const Prober& prober, const Evidence& evidence);
  void note_out_of_evaluations(const Prober& prober);

  bool has_failed() const { return failed_; }
  bool has_failed(std::size_t leaf) const { return leaves_[leaf].failed; }
  bool has_doubt() const { return !failed_ && !report.reason.empty(); }
  bool has_doubt(std::size_t leaf) const { return leaves_[leaf].doubted; }
  bool is_earned(std::size_t leaf) const { return leaves_[leaf].bound.earned; }
  bool is_level(std::size_t leaf) const { return leaves_[leaf].level; }
  bool is_constant(std::size_t leaf) const;
  Index examined(std::size_t leaf) const { return leaves_[leaf].coverage.examined; }

  Report conclude(const Prober& prober, std::optional<double> resolution) &&;

  Report report;

 private:
  struct LeafState {
    Coverage coverage;
    Bound bound;
    Index constant = 0, unread = 0;  // entries
    bool level = false, failed = false, doubted = false;
  };

  std::vector<LeafState> leaves_;
  std::vector<double> severities_;  // of report.findings
  std::string suspect_;
  bool failed_ = false;
};

}  // namespace gradcheck
