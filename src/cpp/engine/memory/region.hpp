// Sets of entries. The selected entries of all variables are numbered in one sequence, and the
// engine speaks of them by these ordinals alone.
#pragma once

#include <gradcheck/array.hpp>

#include <utility>

namespace gradcheck {

struct Interval {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end > begin ? end - begin : 0; }
  Interval shifted(Index by) const { return {begin + by, end + by}; }
  bool operator==(const Interval&) const = default;
};

Interval overlap(Interval a, Interval b);

class Region {
 public:
  Region() = default;
  Region(Interval interval) { append(interval); }
  static Region entry(Index ordinal) { return Interval{ordinal, ordinal + 1}; }

  // `interval` must not lie before what is already there.
  void append(Interval interval);

  const std::vector<Interval>& intervals() const { return intervals_; }
  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Index front() const { return intervals_.front().begin; }
  Interval hull() const { return empty() ? Interval{} : Interval{front(), intervals_.back().end}; }
  Index nth(Index position) const;

  Region within(Interval bounds) const;
  Region without(const Region& other) const;
  std::pair<Region, Region> split_at(Index ordinal) const;

  bool operator==(const Region&) const = default;

 private:
  std::vector<Interval> intervals_;
  Index size_ = 0;
};

}  // namespace gradcheck
