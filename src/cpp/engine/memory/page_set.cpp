#include "engine/memory/page_set.hpp"

#include <algorithm>

namespace gradcheck {
namespace {

// A block is made of this many smaller ones, and is opened once this many of them are.
constexpr Index fan_out = 16, enough = 4;

}  // namespace

Region PageSet::runs() const {
  Region region;
  for (const auto& [begin, end] : runs_) region.append({begin, end});
  return region;
}

Region PageSet::missing(Interval pages) const {
  pages = overlap(pages, all_);
  Region gaps;
  auto run = runs_.upper_bound(pages.begin);
  if (run != runs_.begin()) --run;
  for (; run != runs_.end() && run->first < pages.end; ++run) {
    gaps.append({pages.begin, run->first});
    pages.begin = std::max(pages.begin, run->second);
  }
  gaps.append(pages);
  return gaps;
}

void PageSet::add(Interval pages) {
  count_ += missing(pages).size();
  auto run = runs_.upper_bound(pages.begin);
  if (run != runs_.begin() && std::prev(run)->second >= pages.begin) --run;
  for (; run != runs_.end() && run->first <= pages.end; run = runs_.erase(run))
    pages = {std::min(pages.begin, run->first), std::max(pages.end, run->second)};
  runs_[pages.begin] = pages.end;
}

Interval PageSet::neighbourhood(Index page) const {
  Interval block{page, page + 1};
  for (Index size = 1; size < all_.end; size *= fan_out) {
    const Index first = page - page % (size * fan_out);
    Index full = 1;  // the one that holds the page
    for (Index begin = first; begin < std::min(first + size * fan_out, all_.end); begin += size)
      full += begin != block.begin && missing({begin, begin + size}).empty();
    if (full < enough) break;
    block = overlap({first, first + size * fan_out}, all_);
  }
  return 2 * (count_ + missing(block).size()) > all_.end ? all_ : block;
}

}  // namespace gradcheck
