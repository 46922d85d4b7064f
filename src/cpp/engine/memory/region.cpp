#include "engine/memory/region.hpp"

#include <algorithm>

namespace gradcheck {

Interval overlap(Interval a, Interval b) {
  return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
}

void Region::append(Interval interval) {
  if (interval.size() == 0) return;
  size_ += interval.size();
  if (!intervals_.empty() && intervals_.back().end == interval.begin) {
    intervals_.back().end = interval.end;
  } else {
    intervals_.push_back(interval);
  }
}

Index Region::nth(Index position) const {
  for (const Interval& interval : intervals_) {
    if (position < interval.size()) return interval.begin + position;
    position -= interval.size();
  }
  return hull().end;
}

Region Region::within(Interval bounds) const {
  Region result;
  for (const Interval& interval : intervals_) result.append(overlap(interval, bounds));
  return result;
}

Region Region::without(const Region& other) const {
  Region result;
  auto hole = other.intervals_.begin();
  for (Interval rest : intervals_) {
    for (; hole != other.intervals_.end() && hole->begin < rest.end; ++hole) {
      result.append({rest.begin, hole->begin});
      rest.begin = std::max(rest.begin, hole->end);
      if (hole->end > rest.end) break;  // it may reach into the next interval too
    }
    result.append(rest);
  }
  return result;
}

std::pair<Region, Region> Region::split_at(Index ordinal) const {
  return {within({hull().begin, ordinal}), within({ordinal, hull().end})};
}

}  // namespace gradcheck
