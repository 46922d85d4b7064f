// The policies that measure entries one at a time.
#pragma once

#include "engine/calling/stencils.hpp"
#include "engine/deciding/search.hpp"
#include "engine/reporting/builder.hpp"

namespace gradcheck {

// The ordinals that the policy chooses, ascending.
Region choose(Prober& prober, const OneByOne& policy);

// Measures those of them that lie in the part that is held, and adds the wrong ones to `evidence`.
void check_one_by_one(Inquiry& inquiry, const Region& entries, const OneByOne& policy,
                      ReportBuilder& report, Evidence& evidence);

// Calls visit(ordinal) for each entry in turn. Where f runs in parallel, the entries' first
// central differences, of size size_at(ordinal), are announced in batches.
template <class SizeAt, class Visit>
void for_each_entry(Prober& prober, const Region& entries, SizeAt size_at, Visit visit) {
  std::vector<Prober::Step> batch;
  const auto flush = [&] {
    prober.prefetch(batch, two_point);
    for (const auto& [direction, size] : std::exchange(batch, {})) visit(direction.region.front());
  };
  for (const Interval& interval : entries.intervals()) {
    for (Index ordinal = interval.begin; ordinal < interval.end; ++ordinal) {
      if (!prober.is_parallel()) {
        visit(ordinal);
        continue;
      }
      batch.emplace_back(Direction::entry(ordinal), size_at(ordinal));
      if (std::ssize(batch) == prober.batch_size()) flush();
    }
  }
  flush();
}

// Many functions have a kink or an edge at zero, so a lone entry's step stays on its own side.
inline double short_of_zero(double x, double step) {
  return x != 0 && step >= std::abs(x) ? std::abs(x) / 2 : step;
}

}  // namespace gradcheck
