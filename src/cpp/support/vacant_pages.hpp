// Memory whose pages fault until they are filled, each in one step.
//
// Linux's userfaultfd does that without a signal, and without a mapping for each run of pages. A
// thread of ours serves the faults, and with privilege also those of system calls. Containers often
// forbid it, and then the pages are made inaccessible and replaced.
#pragma once

#include <gradcheck/array.hpp>

#include <functional>

namespace gradcheck::pages {

class Vacancy {
 public:
  bool begin(std::byte* place, Index bytes);

  // With what `write` puts into other memory of that size.
  bool fill(std::byte* place, Index bytes, const std::function<void(std::byte*)>& write) const;

  void end();  // once all are filled or replaced

  // Otherwise each fill makes a mapping, and the pages are vacant in a forked child too.
  bool uses_userfaultfd() const { return descriptor_ >= 0; }
  bool serves_system_calls() const { return serves_system_calls_; }

 private:
  int descriptor_ = -1, stop_ = -1, process_ = 0;
  bool serves_system_calls_ = false;
  std::byte* place_ = nullptr;
  Index bytes_ = 0;
};

void allow_userfaultfd(bool is_allowed);  // for tests of the other way

}  // namespace gradcheck::pages
