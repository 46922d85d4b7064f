// What has been learnt so far. It becomes the report, however the check ends.
#pragma once

#include "engine/calling/prober.hpp"
#include "engine/deciding/search.hpp"

namespace gradcheck {

// For each leaf, the error in one entry that would have been noticed, in the report's unit.
using Sensitivity = std::vector<std::pair<std::size_t, double>>;

// For a test that flags residuals above `tolerance` along the steps of this reading.
Sensitivity sensitivity(const Prober& prober, const Reading& reading, double tolerance);

class Ledger {
 public:
  explicit Ledger(const Problem& problem) : leaves_(problem.variables.size()) {}

  const Coverage& progress() const { return progress_; }
  void begin(const Prober& prober);  // once the claim is known

  void note_sensitivity(const Prober& prober, const Sensitivity& sensitivity);
  void note_agreement(const Reading& reading);
  void note_examined(const Prober& prober, const Region& region);
  void note_entry(const Prober& prober, Index ordinal, const Measurement& measurement);
  void note_wrong(const Prober& prober, const Evidence& evidence);
  void note_doubt(const Prober& prober, const Region& region, std::string reason);

  bool has_failed() const { return failed_; }
  bool has_failed(std::size_t leaf) const { return leaves_[leaf].failed; }

  Report conclude(const Prober& prober) &&;

  bool saw_signal = false;  // a zero gradient would not have passed
  bool looks_level = true;  // where there was no signal, that is because f has no slope
  Report report;

 private:
  struct LeafState {
    Coverage coverage;
    double resolution = 0;
    bool failed = false, doubted = false;
  };

  std::vector<LeafState> leaves_;
  std::vector<double> severities_;  // of report.findings
  Coverage progress_;
  bool failed_ = false;
};

}  // namespace gradcheck
