// A copy of a large array that is made a page at a time, as the pages are first touched.
//
// The memory that f reads starts inaccessible, and a fault opens a page:
//
//   Access::copy      by filling it from x, in the type of `work`
//   Access::in_place  by saving it, so that whatever is then written there can be put back
//   Access::mapped    as it is
//
// So f sees only true values, a check pays only for the pages that it uses, and those that stay
// closed are known to be unread. A system call may fail on a closed page, and not open it.
#pragma once

#include <gradcheck/problem.hpp>

#include "engine/memory/page_set.hpp"
#include "support/page_faults.hpp"
#include "support/vacant_pages.hpp"

namespace gradcheck {

// Below this, a copy takes no longer than the faults would.
constexpr Index least_lazy_bytes = Index{1} << 22;

class LazyCopy final : FaultListener {
 public:
  // The one that guards this variable's work array already, or else a new one. Null if the array
  // is small or is not laid out row by row, or the system refuses.
  static std::shared_ptr<LazyCopy> of(const Variable& variable);
  static std::shared_ptr<LazyCopy> find(const Variable& variable);

  // Whether equal checks would find the same rows on the same pages.
  static bool is_reproducible(const Variable& variable);

  explicit LazyCopy(const Variable& variable);
  LazyCopy(const LazyCopy&) = delete;
  ~LazyCopy();  // in place, it puts back what was written

  // For a time when f is not running.
  void open_rows(std::span<const Index> ascending);
  void open_all();
  bool is_whole() const;
  std::vector<Index> rows_on_open_pages() const;

  // Pages had to be opened without their copy: there was no room for it, or the system refused.
  bool is_spoilt() const { return is_spoilt_; }

  bool fails_system_calls() const { return !vacancy_.serves_system_calls(); }
  Index faults() const;  // that have opened pages

  const Array& saved() const { return saved_; }  // in place; its closed pages are not filled
  bool is_intact() const;                        // whether the open pages hold x
  void restore();

 private:
  bool resolve(const std::byte* address) override;
  void before_fork() override;
  void open(Interval pages, bool is_in_use);
  bool fill(Interval pages, bool is_in_use);
  void spoil();
  Region open_pages() const;

  // The first and the last page may be shared with other data, and are never closed.
  Interval bytes_of(Interval pages) const;  // from `base_`, and within the array
  Interval entries_of(Interval pages) const;
  Interval pages_of(Interval rows) const;
  void copy_entries(const Array& to, Interval entries) const;

  const Array x_, work_;
  const Access access_;
  const bool has_room_;
  std::byte* const base_;  // of its first page
  const Interval bytes_;
  const Index row_bytes_;
  const Interval pages_, inner_pages_;
  PageSet open_;
  pages::Vacancy vacancy_;
  Buffer shadow_;
  Array saved_;
  Index mappings_ = 0, faults_ = 0;
  bool is_closed_ = false, is_spoilt_ = false;
};

// Keeps lazy the copies of those of a problem's variables of which only some rows are checked.
class LazyCopies {
 public:
  static bool would_hold(const Variable& variable);

  LazyCopies() = default;
  explicit LazyCopies(const Problem& problem);

  void add(std::shared_ptr<LazyCopy> copy) { copies_.push_back(std::move(copy)); }
  bool are_whole() const;
  bool is_any_spoilt() const;
  void restore();

 private:
  std::vector<std::shared_ptr<LazyCopy>> copies_;
};

}  // namespace gradcheck
