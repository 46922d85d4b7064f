// The pages of an array that have been opened.
#pragma once

#include <map>

#include "engine/memory/region.hpp"

namespace gradcheck {

class PageSet {
 public:
  explicit PageSet(Index pages) : all_{0, pages} {}

  Region runs() const;
  Region missing(Interval pages) const;
  void add(Interval pages);
  bool is_whole() const { return count_ == all_.end; }

  // A block around a page that is worth opening with it, since so much of that is open. That makes
  // a pass over the array cost few faults. What is opened in the end does not depend on the order
  // of the faults, and so not on how the threads of f take turns.
  Interval neighbourhood(Index page) const;

 private:
  Interval all_;
  std::map<Index, Index> runs_;  // from its beginning to its end
  Index count_ = 0;
};

}  // namespace gradcheck
