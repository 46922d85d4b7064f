#include "engine/memory/lazy_copy.hpp"

#include <algorithm>
#include <cstring>

#include "engine/memory/backend.hpp"
#include "support/pages.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck {
namespace {

// The allocator gives an array of this size pages of its own, and so always the same offset in one.
constexpr Index own_pages_bytes = Index{1} << 25;

// Each run of open pages is a mapping, and so is each gap. Linux allows a process 65,530.
constexpr Index most_runs = 24'000, few_runs = 1'000;
Index runs_in_process = 0;

std::vector<std::weak_ptr<LazyCopy>> copies;

Interval addresses_of(const Array& array) {
  const auto [begin, end] = toolkit::byte_range(array);
  return {static_cast<Index>(begin), static_cast<Index>(end)};
}

Index row_bytes(Array array) {
  array.shape.front() = 1;
  return addresses_of(array).size();
}

bool is_suited(const Variable& variable) {
  const Array& work = variable.work;
  if (!pages::can_close || !variable.may_be_lazy || work.device ||
      work.size() < least_lazy_bytes / item_size(variable.x.dtype))
    return false;
  if (variable.access == Access::copy) return work.is_packed();
  return (variable.access == Access::mapped || variable.has_room) &&
         work.strides.front() >= row_bytes(work) &&
         std::ranges::all_of(work.strides, [](Index stride) { return stride >= 0; });
}

}  // namespace

std::shared_ptr<LazyCopy> LazyCopy::find(const Variable& variable) {
  if (!is_suited(variable)) return nullptr;
  const std::lock_guard lock(fault_mutex());
  std::erase_if(copies, [](const auto& copy) { return copy.expired(); });
  for (const auto& known : copies) {
    const std::shared_ptr<LazyCopy> copy = known.lock();
    if (copy && copy->work_.data == variable.work.data) return copy;
  }
  return nullptr;
}

std::shared_ptr<LazyCopy> LazyCopy::of(const Variable& variable) {
  if (!is_suited(variable)) return nullptr;
  const std::lock_guard lock(fault_mutex());
  if (std::shared_ptr<LazyCopy> known = find(variable)) return known;
  // Views of one array may have pages in common, which only one of them can guard. And the thread
  // that would fill x, if that is a copy too, cannot do so while this one is being filled.
  const auto is_near = [&](const std::weak_ptr<LazyCopy>& known) {
    const std::shared_ptr<LazyCopy> other = known.lock();
    const auto holds = [&](const Array& array) {
      return overlap(addresses_of(other->work_), addresses_of(array)).size() > 0;
    };
    return other && (holds(variable.work) || (other->access_ == Access::copy && holds(variable.x)));
  };
  if (std::ranges::any_of(copies, is_near)) return nullptr;
  const auto copy = std::make_shared<LazyCopy>(variable);
  if (!copy->is_closed_) return nullptr;
  copies.push_back(copy);
  return copy;
}

bool LazyCopy::is_reproducible(const Variable& variable) {
  if (!is_suited(variable)) return false;
  const Interval addresses = addresses_of(variable.work);
  return variable.access != Access::copy || addresses.begin % pages::size() == 0 ||
         addresses.size() >= own_pages_bytes;
}

LazyCopy::LazyCopy(const Variable& variable)
    : x_(variable.x),
      work_(variable.work),
      access_(variable.access),
      has_room_(variable.has_room),
      base_(pages::start_of(work_.data)),
      bytes_(addresses_of(work_).shifted(-reinterpret_cast<Index>(base_))),
      row_bytes_(row_bytes(work_)),
      pages_{0, (bytes_.end + pages::size() - 1) / pages::size()},
      inner_pages_{bytes_.begin > 0, bytes_.end / pages::size()},
      open_(pages_.end) {
  if (access_ == Access::in_place) {
    shadow_ = pages::reserve(bytes_.end, base_);
    if (!shadow_) return;
    saved_ = work_;
    saved_.data = static_cast<std::byte*>(shadow_.get()) + bytes_.begin;
  }
  const Region edges = Region(pages_).without(inner_pages_);
  for (const Interval& edge : edges.intervals()) {
    const Interval bytes = bytes_of(edge);
    if (access_ == Access::copy) copy_entries(work_, entries_of(edge));
    if (shadow_)
      std::memcpy(static_cast<std::byte*>(shadow_.get()) + bytes.begin, base_ + bytes.begin,
                  bytes.size());
    open_.add(edge);
  }
  if (access_ != Access::copy && some_thread_blocks_faults()) return;
  listen_to_faults(this);
  const Interval bytes = bytes_of(inner_pages_);
  is_closed_ = access_ == Access::copy
                   ? vacancy_.begin(base_ + bytes.begin, bytes.size())
                   : pages::allow(base_ + bytes.begin, bytes.size(), pages::none);
  if (access_ == Access::copy && !vacancy_.uses_userfaultfd() && some_thread_blocks_faults())
    is_closed_ = false;
  if (!is_closed_) spoil();
}

LazyCopy::~LazyCopy() {
  if (shadow_) restore();
  const std::lock_guard lock(fault_mutex());
  // One mapping again. The few of a copy that was filled in a pass may stay, with its values.
  if (is_closed_ && (!is_whole() || (access_ == Access::copy && mappings_ > few_runs))) spoil();
  vacancy_.end();
  runs_in_process -= mappings_;
  stop_listening(this);
}

void LazyCopy::spoil() {
  const Interval bytes = bytes_of(inner_pages_);
  (access_ == Access::copy ? pages::replace : pages::allow)(base_ + bytes.begin, bytes.size(),
                                                            pages::all);
  is_spoilt_ = access_ != Access::mapped;
  if (access_ == Access::mapped) open_.add(pages_);
}

bool LazyCopy::resolve(const std::byte* address) {
  const Index page = (address - base_) / pages::size();
  if (address < base_ || page < inner_pages_.begin || page >= inner_pages_.end) return false;
  if (open_.missing({page, page + 1}).empty()) return true;
  open(open_.neighbourhood(page), true);
  ++faults_;
  return true;
}

void LazyCopy::before_fork() {
  if (vacancy_.uses_userfaultfd()) open(pages_, true);
}

void LazyCopy::open(Interval pages, bool is_in_use) {
  if (is_spoilt_) return;
  const bool takes_mappings = !vacancy_.uses_userfaultfd();
  if (takes_mappings && runs_in_process >= most_runs) pages = pages_;
  if (open_.is_whole()) return;
  if (pages == pages_ && (access_ == Access::mapped || !has_room_)) return spoil();
  const Region gaps = open_.missing(pages);
  for (const Interval& gap : gaps.intervals()) {
    if (!fill(gap, is_in_use)) return spoil();
    open_.add(gap);
    mappings_ += takes_mappings;
    runs_in_process += takes_mappings;
  }
}

// Another thread of f must never find the page accessible before its copy is made.
bool LazyCopy::fill(Interval pages, bool is_in_use) {
  const Interval bytes = bytes_of(pages);
  std::byte* const place = base_ + bytes.begin;
  if (access_ == Access::copy) {
    return vacancy_.fill(place, bytes.size(), [&](std::byte* fresh) {
      Array to = work_;
      to.data = fresh + (bytes_.begin - bytes.begin);
      copy_entries(to, entries_of(pages));
    });
  }
  const bool is_saved_first = shadow_ && is_in_use;
  if (!pages::allow(place, bytes.size(), is_saved_first ? pages::read : pages::all)) return false;
  if (shadow_)
    pages::copy(static_cast<std::byte*>(shadow_.get()) + bytes.begin, place, bytes.size());
  return !is_saved_first || pages::allow(place, bytes.size(), pages::all);
}

// If x is guarded itself, a thread that helped would wait for the lock that this one holds.
void LazyCopy::copy_entries(const Array& to, Interval entries) const {
  constexpr Index for_one_thread = 1 << 16;
  const auto guards_x = [&](const std::weak_ptr<LazyCopy>& known) {
    const std::shared_ptr<LazyCopy> other = known.lock();
    return other && !other->is_whole() &&
           overlap(addresses_of(other->work_), addresses_of(x_)).size() > 0;
  };
  const bool is_alone = entries.size() <= for_one_thread || std::ranges::any_of(copies, guards_x);
  const Index step = is_alone ? for_one_thread : entries.size();
  for (Index begin = entries.begin; begin < entries.end; begin += step)
    backend_for(to).copy({&to}, {&x_}, {begin, std::min(begin + step, entries.end)});
}

void LazyCopy::open_rows(std::span<const Index> ascending) {
  const std::lock_guard lock(fault_mutex());
  Region wanted;
  for (Index row : ascending) {
    const Interval pages = pages_of({row, row + 1});
    wanted.append({std::max(pages.begin, wanted.hull().end), pages.end});
  }
  if (2 * wanted.size() > pages_.size() && has_room_) return open(pages_, false);
  for (const Interval& pages : wanted.intervals()) open(pages, false);
}

void LazyCopy::open_all() {
  const std::lock_guard lock(fault_mutex());
  open(pages_, false);
}

Region LazyCopy::open_pages() const {
  const std::lock_guard lock(fault_mutex());
  return open_.runs();
}

Index LazyCopy::faults() const {
  const std::lock_guard lock(fault_mutex());
  return faults_;
}

bool LazyCopy::is_whole() const {
  const std::lock_guard lock(fault_mutex());
  return open_.is_whole();
}

std::vector<Index> LazyCopy::rows_on_open_pages() const {
  const Index pitch = work_.strides.front(), length = row_bytes_;
  const Region runs = open_pages();
  std::vector<Index> rows;
  for (const Interval& run : runs.intervals()) {
    const Interval bytes = bytes_of(run).shifted(-bytes_.begin);
    const Index first = std::max<Index>(0, bytes.begin - length + pitch) / pitch;
    for (Index row = std::max(first, rows.empty() ? 0 : rows.back() + 1); row * pitch < bytes.end;)
      rows.push_back(row++);
  }
  return rows;
}

bool LazyCopy::is_intact() const {
  const Region runs = open_pages();
  return std::ranges::all_of(runs.intervals(), [&](Interval pages) {
    const Interval bytes = bytes_of(pages);
    return shadow_ ? std::memcmp(static_cast<std::byte*>(shadow_.get()) + bytes.begin,
                                 base_ + bytes.begin, bytes.size()) == 0
                   : backend_for(work_).equal({&work_}, {&x_}, entries_of(pages));
  });
}

void LazyCopy::restore() {
  if (access_ == Access::mapped) return;  // its workspace drops the pages
  const Region runs = open_pages();
  for (const Interval& pages : runs.intervals()) {
    const Interval bytes = bytes_of(pages);
    if (!shadow_) {
      backend_for(work_).copy({&work_}, {&x_}, entries_of(pages));
      continue;
    }
    // Pages that were not written may be shared, as after a fork, and are best left so.
    const std::byte* saved = static_cast<std::byte*>(shadow_.get()) + bytes.begin;
    if (std::memcmp(saved, base_ + bytes.begin, bytes.size()) != 0)
      pages::copy(base_ + bytes.begin, saved, bytes.size());
  }
}

Interval LazyCopy::bytes_of(Interval pages) const {
  return overlap({pages.begin * pages::size(), pages.end * pages::size()}, bytes_);
}

Interval LazyCopy::entries_of(Interval pages) const {
  const Interval bytes = bytes_of(pages).shifted(-bytes_.begin);
  return {bytes.begin / item_size(work_.dtype), bytes.end / item_size(work_.dtype)};
}

Interval LazyCopy::pages_of(Interval rows) const {
  const Index pitch = work_.strides.front();
  const Index begin = bytes_.begin + rows.begin * pitch;
  const Index end = bytes_.begin + (rows.end - 1) * pitch + row_bytes_;
  return {begin / pages::size(), (end + pages::size() - 1) / pages::size()};
}

bool LazyCopies::would_hold(const Variable& variable) {
  return variable.access == Access::copy && (variable.rows || !variable.checked) &&
         is_suited(variable);
}

LazyCopies::LazyCopies(const Problem& problem) {
  for (const Variable& variable : problem.variables) {
    if (auto copy = would_hold(variable) ? LazyCopy::of(variable) : nullptr) add(std::move(copy));
  }
}

bool LazyCopies::are_whole() const { return std::ranges::all_of(copies_, &LazyCopy::is_whole); }

bool LazyCopies::is_any_spoilt() const {
  return std::ranges::any_of(copies_, &LazyCopy::is_spoilt);
}

void LazyCopies::restore() { std::ranges::for_each(copies_, &LazyCopy::restore); }

}  // namespace gradcheck
