#include "engine/memory/workspace.hpp"

#include <array>
#include <cstring>
#include <numbers>
#include <stdexcept>

#include "engine/reporting/text.hpp"
#include "support/pages.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck {
namespace {

// Saving an array this small costs nothing, so all of it is guarded whatever was selected.
constexpr Index small_array = 1 << 16;

// Enough entries to place their median within a tenth or so.
constexpr Index sample_size = 128;

// Audits come after 1, 5, 21 ... calls, so their cost vanishes beside that of the calls.
constexpr Index audit_spacing = 4;

// The entries that are watched in an array that is too large to guard.
constexpr Index sentinel_count = 64;

void measure_scale(Leaf& leaf) {
  const Operand x =
      leaf.lazy ? leaf.origin() : Operand{&leaf.variable->x, leaf.selection.lattice()};
  const Index size = leaf.selection.size(), count = std::min(size, sample_size);
  std::array<double, sample_size> sample;
  if (size == count) {
    leaf.backend().read(x, {0, size}, sample.data());
  } else {
    std::array<Index, sample_size> ordinals;
    for (Index i = 0; i < count; ++i) ordinals[i] = static_cast<Index>(derive_key(0, i) % size);
    leaf.backend().pick(x, ordinals, sample.data());
  }
  auto end = sample.begin();
  for (double value : std::span(sample.data(), count)) {
    leaf.has_zeros |= value == 0;
    if (value != 0 && is_finite(value)) *end++ = std::abs(value);
  }
  if (end == sample.begin()) return;
  const auto median = sample.begin() + (end - sample.begin()) / 2;
  std::nth_element(sample.begin(), median, end);
  leaf.typical = 1.5 * *median;  // the root mean square, if they are normally distributed
  const auto far_smaller =
      std::count_if(sample.begin(), median, [&](double value) { return value < *median / 32; });
  leaf.widely_scaled = far_smaller * 10 >= end - sample.begin();
}

Interval addresses_of(const Array& array) {
  const auto [begin, end] = toolkit::byte_range(array);
  return begin < end ? Interval{static_cast<Index>(begin), static_cast<Index>(end)} : Interval{};
}

// The mapping then shows its file again, and takes no memory.
bool drop_pages(const Array& mapped) {
  const Interval range = addresses_of(mapped);
  return pages::drop(reinterpret_cast<std::byte*>(range.begin), range.size());
}

void put_back_mapped(const Leaf& leaf) {
  const Variable& variable = *leaf.variable;
  if (drop_pages(variable.work)) return;
  constexpr Index block = 1 << 12;  // so that no page is made private for nothing
  for (Index begin = 0; begin < variable.x.size(); begin += block) {
    const Interval entries{begin, std::min(begin + block, variable.x.size())};
    if (!leaf.backend().equal({&variable.work}, {&variable.x}, entries))
      leaf.backend().copy({&variable.work}, {&variable.x}, entries);
  }
}

void adopt_lazy_copy(Leaf& leaf) {
  if (leaf.variable->access != Access::mapped) leaf.lazy = LazyCopy::find(*leaf.variable);
  if (!leaf.lazy) return;
  leaf.selection.is_whole() ? leaf.lazy->open_all() : leaf.lazy->open_rows(leaf.selection.rows());
  leaf.guards_all = true;
  leaf.saved = leaf.lazy->saved();
}

// The memory that it takes to hold each selected row of a leaf. A mapping becomes private a page at
// a time, so there the gaps between rows and columns count too.
class RowCosts {
 public:
  explicit RowCosts(const Leaf& leaf) : lattice_(leaf.selection.lattice()) {
    const Array& x = leaf.variable->x;
    if (leaf.guards_all) return;
    pitch_ = most_ = lattice_.row_size() * item_size(x.dtype);
    if (leaf.variable->access != Access::mapped || x.shape.empty()) return;
    const Index page = pages::size();
    Array row = x;
    row.shape.front() = 1;
    most_ = std::min(addresses_of(row).size() + page, lattice_.row_size() * page);
    pitch_ = addresses_of(x).size() / x.shape.front();
  }

  Index operator()(Index rank) const {
    const Index gap = !lattice_.rows ? 1
                      : rank == 0    ? lattice_.rows[0] + 1
                                     : lattice_.rows[rank] - lattice_.rows[rank - 1];
    return std::min(most_, gap * pitch_);
  }

  // How many of the rows in `ranks` fit in `room`, which is reduced by what they take.
  Index fit(Interval ranks, Index& room) const {
    if (!lattice_.rows) {
      const Index each = (*this)(0),
                  count = each ? std::min(ranks.size(), room / each) : ranks.size();
      room -= count * each;
      return count;
    }
    Index rank = ranks.begin;
    for (; rank < ranks.end && (*this)(rank) <= room; ++rank) room -= (*this)(rank);
    return rank - ranks.begin;
  }

 private:
  Lattice lattice_;
  Index pitch_ = 0, most_ = 0;
};

void make_room(Leaf& leaf, Index size) {
  const Array& x = leaf.variable->x;
  leaf.storage = allocate(x.device, size * item_size(x.dtype));
  leaf.saved = Array::packed(leaf.storage.get(), x.dtype, {size}, x.device);
}

// Multiples of the golden ratio spread evenly, and fall in step with no axis.
std::vector<double> read_sentinels(const Leaf& leaf) {
  const Array& work = leaf.variable->work;
  std::array<Index, sentinel_count> positions;
  for (Index i = 0; i < sentinel_count; ++i)
    positions[i] = static_cast<Index>(std::fmod(i * std::numbers::phi, 1) * work.size());
  std::vector<double> values(sentinel_count);
  leaf.backend().pick({&work}, positions, values.data());
  return values;
}

// To be called when all that is guarded has been put back.
void refuse_damage(const Leaf& leaf) {
  const std::vector<double> now = read_sentinels(leaf);
  Index changed = 0;
  for (Index i = 0; i < sentinel_count; ++i) {
    changed += std::memcmp(&now[i], &leaf.sentinels[i], sizeof(double)) != 0;
  }
  if (changed == 0) return;
  throw Abort{std::make_exception_ptr(
      std::runtime_error("f or the claim overwrote " + leaf.variable->name +
                         " outside the entries that are being checked: " + count(changed) + " of " +
                         count(sentinel_count) +
                         " sampled entries changed. It is too large to "
                         "be saved whole, so they stay changed. Make f work on a copy of it."))};
}

// Only a GPU that has faulted fails here. Its memory is lost, and all later calls say so.
template <class Pass>
void unless_faulted(Pass pass) noexcept {
  try {
    pass();
  } catch (const std::runtime_error&) {
  }
}

// Gives the held entries their bits back, and lets go of them.
void release(Leaf& leaf) noexcept {
  if (leaf.variable->access == Access::in_place) {
    unless_faulted([&] { leaf.backend().copy(leaf.work(), leaf.origin(), leaf.held); });
  } else if (leaf.variable->access == Access::mapped && leaf.held.size() > 0) {
    put_back_mapped(leaf);
    drop_pages(leaf.variable->x);
  }
  leaf.held = {};
  if (!leaf.guards_all) leaf.storage.reset();
}

struct Guarded {
  Operand work, origin;
  Interval entries;
};

Guarded guarded(const Leaf& leaf) {
  if (!leaf.guards_all) return {leaf.work(), leaf.origin(), leaf.held};
  return {{&leaf.variable->work}, {leaf.origin().array}, {0, leaf.variable->x.size()}};
}

}  // namespace

Operand Leaf::origin() const {
  if (variable->access != Access::in_place) return {&variable->x, selection.lattice()};
  return guards_all ? Operand{&saved, selection.lattice()} : Operand{&saved, {}, held.begin};
}

Workspace::Workspace(const Problem& problem, std::optional<Index> max_memory,
                     std::function<void()> poll)
    : poll_(std::move(poll)) {
  leaves_.reserve(problem.variables.size());
  Index total = 0;
  for (const Variable& variable : problem.variables) {
    Leaf& leaf = leaves_.emplace_back(Leaf{&variable, Selection(variable)});
    leaf.ordinals = {total, total + leaf.selection.size()};
    total = leaf.ordinals.end;
    adopt_lazy_copy(leaf);
    measure_scale(leaf);
    is_on_devices_ &= variable.work.device || variable.work.size() <= small_array;
    addresses_.push_back(addresses_of(variable.work));
  }
  std::ranges::sort(addresses_, {}, &Interval::begin);
  for (std::size_t i = 1; i < addresses_.size(); ++i) {
    addresses_[i].end = std::max(addresses_[i].end, addresses_[i - 1].end);
  }
  for (Leaf& leaf : leaves_) {
    const Variable& variable = *leaf.variable;
    if (variable.access != Access::copy || leaf.lazy) continue;
    if (!variable.has_room) throw std::runtime_error("there is no room to copy " + variable.name);
    copy(leaf, {&variable.work}, {&variable.x}, {0, variable.x.size()});
    leaf.guards_all = true;
  }
  guard(problem.count_outside ? guard_bytes : 0);  // otherwise no cost may follow an array's size
  plan_parts(max_memory);
}

Workspace::~Workspace() {
  for (Leaf& leaf : leaves_) {
    if (leaf.lazy) continue;  // its owner puts it back
    const bool is_saved_whole = leaf.variable->access == Access::in_place && leaf.guards_all;
    const bool has_rest = is_saved_whole && leaf.held.size() < leaf.variable->x.size();
    release(leaf);
    if (!has_rest) continue;
    // Pages that were not written may be shared, as after a fork, and are best left so.
    const Guarded all = guarded(leaf);
    unless_faulted([&] {
      if (!leaf.backend().equal(all.work, all.origin, all.entries))
        leaf.backend().copy(all.work, all.origin, all.entries);
    });
  }
}

void Workspace::guard(Index room) {
  const auto save_whole = [&](Leaf& leaf) {
    const Array& x = leaf.variable->x;
    make_room(leaf, x.size());
    copy(leaf, {&leaf.saved}, {&x}, {0, x.size()});
    leaf.guards_all = true;
  };
  std::vector<Leaf*> large;
  for (Leaf& leaf : leaves_) {
    if (leaf.variable->access != Access::in_place || leaf.lazy) continue;
    leaf.variable->x.size() > small_array ? large.push_back(&leaf) : save_whole(leaf);
  }
  // An array that is checked whole is saved anyway while its part is held.
  std::ranges::stable_sort(large, {}, [](const Leaf* leaf) {
    return std::pair(leaf->selection.is_whole(), leaf->variable->x.size());
  });
  for (Leaf* leaf : large) {
    const Array& x = leaf->variable->x;
    if (x.size() > room / item_size(x.dtype)) {
      leaf->sentinels = read_sentinels(*leaf);
    } else {
      room -= x.size() * item_size(x.dtype);
      save_whole(*leaf);
    }
  }
}

void Workspace::plan_parts(std::optional<Index> max_memory) {
  const Index capacity = max_memory.value_or(INT64_MAX);
  for (DType dtype : {DType::float64, DType::float32, DType::float16, DType::bfloat16}) {
    Region part;
    Index room = capacity;
    for (const Leaf& leaf : leaves_) {
      if (leaf.variable->work.dtype != dtype) continue;
      const RowCosts costs(leaf);
      const Index row = leaf.selection.lattice().row_size(), size = leaf.selection.size();
      for (Index done = 0; done < size;) {
        Index taken = done % row ? 0 : row * costs.fit({done / row, size / row}, room);
        if (taken == 0 && part.empty()) {  // a row that is larger than a part
          const Index each = (costs(done / row) + row - 1) / row;
          taken = std::min(row - done % row, std::max<Index>(1, room / each));
        }
        part.append(Interval{done, done + taken}.shifted(leaf.ordinals.begin));
        done += taken;
        if (done == size && taken >= row) break;
        parts_.push_back(std::exchange(part, {}));
        room = capacity;
      }
    }
    if (!part.empty()) parts_.push_back(std::move(part));
  }
}

void Workspace::copy(const Leaf& leaf, const Operand& to, const Operand& from,
                     Interval entries) const {
  in_slices(entries, [&](Interval slice) { leaf.backend().copy(to, from, slice); });
}

void Workspace::hold(const Region& part) {
  if (part == held_) return;
  if (!held_.empty()) {
    if (has_sentinels_) audit();  // or else damage would be saved as the truth
    for_each_piece(std::exchange(moved_, {}), [&](std::size_t i, Interval entries) {
      const Leaf& leaf = leaves_[i];
      if (leaf.variable->access == Access::copy) copy(leaf, leaf.work(), leaf.origin(), entries);
    });
    std::ranges::for_each(leaves_, release);
  }
  held_ = part;
  for_each_piece(part, [&](std::size_t i, Interval entries) {
    Leaf& leaf = leaves_[i];
    if (leaf.variable->access == Access::in_place && !leaf.guards_all) {
      make_room(leaf, entries.size());
      copy(leaf, {&leaf.saved, {}, entries.begin}, leaf.work(), entries);
    }
    leaf.held = entries;  // only now, or an interrupt would restore from a half-made copy
  });
  has_sentinels_ = std::ranges::any_of(leaves_, [](const Leaf& leaf) {
    return !leaf.sentinels.empty() && leaf.held.size() < leaf.variable->x.size();
  });
  guards_only_held_ = std::ranges::all_of(leaves_, [](const Leaf& leaf) {
    const bool resets_all = leaf.guards_all || (leaf.variable->access == Access::mapped);
    return !resets_all || leaf.held.size() == leaf.variable->x.size();
  });
}

std::size_t Workspace::leaf_at(Index ordinal) const {
  const auto end_of = [](const Leaf& leaf) { return leaf.ordinals.end; };
  return std::ranges::upper_bound(leaves_, ordinal, {}, end_of) - leaves_.begin();
}

double Workspace::value(Index ordinal) const {
  const Leaf& leaf = leaf_of(ordinal);
  const Index own = ordinal - leaf.ordinals.begin;
  double value = 0;
  leaf.backend().read(leaf.origin(), {own, own + 1}, &value);
  return value;
}

bool Workspace::is_repeated(Index ordinal) const {
  const Leaf& leaf = leaf_of(ordinal);
  const Index reach = leaf.variable->x.device ? 64 : 4096;  // little may cross from a GPU
  const Index own = ordinal - leaf.ordinals.begin;
  const Interval around{std::max(leaf.held.begin, own - reach),
                        std::min(leaf.held.end, own + reach)};
  std::vector<double> values(std::max<Index>(around.size(), 0));
  if (!values.empty()) leaf.backend().read(leaf.origin(), around, values.data());
  return std::ranges::count(values, value(ordinal)) > 1;
}

bool Workspace::any(const Region& region, bool Leaf::* property) const {
  bool found = false;
  for_each_piece(region, [&](std::size_t i, Interval) { found |= leaves_[i].*property; });
  return found;
}

bool Workspace::overlaps(const Array& array) const {
  const Interval range = addresses_of(array);
  const auto next = std::ranges::upper_bound(addresses_, range.begin, {}, &Interval::end);
  return next != addresses_.end() && next->begin < range.end;
}

std::pair<Region, Region> Workspace::halve(const Region& region) const {
  const Interval hull = region.hull();
  const Index middle = region.nth(region.size() / 2);
  const Leaf& leaf = leaf_of(middle);
  const Index row = leaf.selection.lattice().row_size();
  const Index row_start = middle - (middle - leaf.ordinals.begin) % row;
  for (Index cut : {leaf.ordinals.begin, leaf.ordinals.end, row_start, row_start + row}) {
    if (cut > hull.begin && cut < hull.end) return region.split_at(cut);
  }
  return region.split_at(middle);
}

void Workspace::put_back(const Region& region) {
  for_each_piece(region, [&](std::size_t i, Interval entries) {
    copy(leaves_[i], leaves_[i].work(), leaves_[i].origin(), entries);
  });
}

void Workspace::reset() {
  for (const Leaf& leaf : leaves_) {
    const auto [work, origin, entries] = guarded(leaf);
    if (leaf.variable->access == Access::mapped) {
      put_back_mapped(leaf);
    } else if (leaf.lazy) {
      leaf.lazy->restore();
    } else {
      copy(leaf, work, origin, entries);
    }
  }
}

void Workspace::open(const Region& region) {
  const bool is_first_and_cheap = audited_ == 0 && leaves_.back().ordinals.end <= small_array;
  if ((has_sentinels_ || is_first_and_cheap) && loans_ > audited_ * audit_spacing) audit();
  const bool rewrites_everything = guards_only_held_ && region == held_;
  if (!rewrites_everything) {
    if (overwritten_) {
      reset();
    } else if (loans_ > audited_ * audit_spacing) {
      audit();
    } else if (region != moved_) {
      put_back(moved_.without(region));
    }
  }
  moved_ = region;
}

bool Workspace::audit() {
  // Where everything had moved, putting it back hides what f wrote, and the audit is still due.
  const bool is_blind = guards_only_held_ && !has_sentinels_ && !moved_.empty() && moved_ == held_;
  put_back(std::exchange(moved_, {}));
  if (is_blind) return false;
  if (std::exchange(audited_, loans_) == loans_ && !overwritten_) return false;
  bool intact = true;
  for (const Leaf& leaf : leaves_) {
    if (leaf.lazy) {
      intact = intact && leaf.lazy->is_intact();
      continue;
    }
    const Guarded all = guarded(leaf);
    in_slices(all.entries, [&](Interval slice) {
      intact = intact && leaf.backend().equal(all.work, all.origin, slice);
    });
  }
  if (!intact) reset();
  overwritten_ |= !intact;
  for (const Leaf& leaf : leaves_) {
    if (!leaf.sentinels.empty()) refuse_damage(leaf);
  }
  return !intact;
}

}  // namespace gradcheck
