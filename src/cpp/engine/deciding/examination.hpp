// One claim against the finite differences of one function: which parts are examined how, and what
// the verdict then is.
#pragma once

#include "engine/reporting/builder.hpp"

namespace gradcheck {

class Examination {
 public:
  // The prober has drawn its claim.
  Examination(Prober& prober, const Options& options, const Tolerance& tolerance);

  // Stops where the evaluations run out.
  void run();

  // Only the fast path, which leaves nothing behind unless every array passes sharply.
  bool passes_at_once();

  Inquiry& inquiry() { return inquiry_; }
  ReportBuilder& report() { return report_; }
  const std::vector<Measurement>& first_failure() const { return first_failure_; }
  Report conclude() { return std::move(report_).conclude(prober_, options_.resolution); }
  Report conclude_in_real_type();  // and says so, if that is a narrow one

 private:
  void sweep_parts();
  void measure_entries(const OneByOne& policy);
  void judge_non_finite();
  void earn_passes(const Region& examined);
  void rule_out_closure();
  void explain_doubt();
  std::optional<std::size_t> may_read_closure() const;
  bool reject(bool complete);

  const Options& options_;
  Prober& prober_;
  Workspace& workspace_;
  Inquiry inquiry_;
  ReportBuilder report_;
  Evidence evidence_;  // not yet in the report
  std::vector<Measurement> first_failure_;
};

}  // namespace gradcheck
