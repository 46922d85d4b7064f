// The memory that f reads: moving it, and putting it back.
#pragma once

#include <algorithm>
#include <functional>

#include "engine/memory/backend.hpp"
#include "engine/memory/lazy_copy.hpp"

namespace gradcheck {

// Of in-place arrays, this much is saved whole, so that whatever f writes there is put back.
constexpr Index guard_bytes = Index{1} << 26;

struct Leaf {
  const Variable* variable;
  Selection selection;
  Interval ordinals{};

  // From a sample of the selected entries.
  double typical = 1;          // the scale of those that are not zero
  bool widely_scaled = false;  // many are far smaller than that
  bool has_zeros = false;

  // The guarded entries are those that can be put back: the whole array, or else `held` alone.
  bool guards_all = false;
  Interval held{};  // the leaf's own ordinals in the current part
  Array saved{};    // their true values, if the leaf is perturbed in place
  Buffer storage{};
  std::shared_ptr<LazyCopy> lazy{};  // guards all of it, if its copy is made a page at a time

  // Of an in-place array that is not guarded whole, a sample: what was there at the start.
  std::vector<double> sentinels{};

  Operand origin() const;
  Operand work() const { return {&variable->work, selection.lattice()}; }
  Backend& backend() const { return backend_for(variable->work); }
};

class Workspace {
 public:
  Workspace(const Problem& problem, std::optional<Index> max_memory, std::function<void()> poll);
  Workspace(const Workspace&) = delete;

  // The scope guard: the caller's memory gets its bits back on every way out.
  ~Workspace();

  const std::vector<Leaf>& leaves() const { return leaves_; }
  std::size_t leaf_at(Index ordinal) const;
  const Leaf& leaf_of(Index ordinal) const { return leaves_[leaf_at(ordinal)]; }
  double value(Index ordinal) const;
  bool is_repeated(Index ordinal) const;  // by another entry near it in the same array
  double scale_at(Index ordinal) const {  // what an entry's steps are relative to
    return std::max(std::abs(value(ordinal)), leaf_of(ordinal).typical);
  }
  bool overlaps(const Array& array) const;  // with what f reads

  // The entries in groups that share a type and fit in memory together. Only the entries of the
  // part that is held may move.
  const std::vector<Region>& parts() const { return parts_; }
  const Region& held() const { return held_; }
  void hold(const Region& part);

  // Calls visit(leaf number, the leaf's own ordinals) for each piece of the region.
  template <class Visit>
  void for_each_piece(const Region& region, Visit visit) const {
    for (const Interval& interval : region.intervals()) {
      for (auto i = leaf_at(interval.begin);
           i < leaves_.size() && leaves_[i].ordinals.begin < interval.end; ++i) {
        const Interval shared = overlap(interval, leaves_[i].ordinals);
        if (shared.size() > 0) visit(i, shared.shifted(-leaves_[i].ordinals.begin));
      }
    }
  }

  // Runs `pass` on slices that take well under a second each, so that Ctrl-C is answered.
  template <class Pass>
  void in_slices(Interval entries, Pass pass) const {
    const Index slice_size = Index{1} << (is_on_devices_ ? 30 : 25);
    for (Index begin = entries.begin; begin < entries.end; begin += slice_size) {
      if (begin > entries.begin) poll_();
      pass(Interval{begin, std::min(entries.end, begin + slice_size)});
    }
  }

  // Whether any leaf that the region touches has this property.
  bool any(const Region& region, bool Leaf::* property) const;
  bool spans_leaves(const Region& region) const {
    return leaf_at(region.front()) != leaf_at(region.hull().end - 1);
  }

  // Two halves that part between arrays or rows where they can.
  std::pair<Region, Region> halve(const Region& region) const;

  // Puts everything outside `region` back at x. The caller then writes all of the region.
  void open(const Region& region);
  void settle() { open({}); }
  void reset();  // copies all that is guarded, moved or not

  // User code has run, and may have overwritten its input. That is looked into after the first
  // few calls and ever more rarely later; once seen, everything is copied before each call.
  void lend() { ++loans_; }

  // Settles, and looks now. True if x was found overwritten. Throws Abort if it cannot be put back.
  bool audit();
  bool is_overwritten() const { return overwritten_; }

 private:
  void guard(Index room);
  void plan_parts(std::optional<Index> max_memory);
  void copy(const Leaf& leaf, const Operand& to, const Operand& from, Interval entries) const;
  void put_back(const Region& region);

  std::vector<Leaf> leaves_;
  std::vector<Interval> addresses_;  // of the work arrays, with both ends ascending
  std::vector<Region> parts_;
  Region held_, moved_;
  bool guards_only_held_ = false, has_sentinels_ = false, is_on_devices_ = true;
  std::function<void()> poll_;
  Index loans_ = 0, audited_ = 0;
  bool overwritten_ = false;
};

}  // namespace gradcheck
