#include "engine/memory/blocks.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/probe_loops.hpp"

namespace gradcheck {
namespace {

// Calls visit(address, stride, done, count) for each evenly spaced stretch of the entries.
template <class Visit>
void for_each_run(const Operand& operand, Interval entries, Visit visit) {
  const Array& array = *operand.array;
  const Index item = item_size(array.dtype);
  const bool packed = array.is_packed();
  for (Index ordinal = entries.begin; ordinal < entries.end;) {
    const Index position = operand.lattice.position(ordinal) - operand.shift;
    Index count = operand.lattice.run(ordinal, entries.end - ordinal);
    if (packed) {
      visit(static_cast<std::byte*>(array.data) + position * item, item, ordinal - entries.begin,
            count);
    } else {
      count = std::min(count, array.shape.back() - position % array.shape.back());
      visit(array.at(position), array.strides.back(), ordinal - entries.begin, count);
    }
    ordinal += count;
  }
}

template <std::size_t item>
void copy_items(std::byte* to, Index to_stride, const std::byte* from, Index from_stride,
                Index count) {
  for (Index i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, item);
}

void copy_run(std::byte* to, Index to_stride, const std::byte* from, Index from_stride, Index count,
              Index item) {
  if (to_stride == item && from_stride == item) {
    if (to != from) std::memcpy(to, from, count * item);
  } else {
    const auto copy = item == 8 ? copy_items<8> : item == 4 ? copy_items<4> : copy_items<2>;
    copy(to, to_stride, from, from_stride, count);
  }
}

// The tensors of many a checkpoint are not.
bool is_aligned(const Array& array) {
  auto bits = reinterpret_cast<std::uintptr_t>(array.data);
  for (Index stride : array.strides) bits |= static_cast<std::uintptr_t>(stride);
  return bits % item_size(array.dtype) == 0;
}

template <class Bits>
bool are_zero(const void* values, Index count) {
  Bits any = 0;
  for (Index i = 0; i < count; ++i) {
    Bits one;
    std::memcpy(&one, static_cast<const std::byte*>(values) + i * sizeof(Bits), sizeof(Bits));
    any |= one;
  }
  return static_cast<Bits>(any << 1) == 0;
}

std::byte* contiguous(const Operand& operand, Interval entries) {
  const Array& array = *operand.array;
  if (operand.lattice.run(entries.begin, entries.size()) < entries.size()) return nullptr;
  if (!is_aligned(array)) return nullptr;
  const Index position = operand.lattice.position(entries.begin) - operand.shift;
  if (array.is_packed()) {
    return static_cast<std::byte*>(array.data) + position * item_size(array.dtype);
  }
  const bool in_one_line = position % array.shape.back() + entries.size() <= array.shape.back();
  return in_one_line && array.strides.back() == item_size(array.dtype) ? array.at(position)
                                                                       : nullptr;
}

}  // namespace

const void* Block::load(const Operand& from, Interval entries) {
  if (!from.array) return nullptr;
  if (from.sparse) return load_sparse(from, entries);
  if (const void* own = contiguous(from, entries)) return own;
  const Index item = item_size(from.array->dtype);
  for_each_run(from, entries, [&](const std::byte* run, Index stride, Index done, Index count) {
    copy_run(raw_ + done * item, item, run, stride, count, item);
  });
  return raw_;
}

const void* Block::load_sparse(const Operand& from, Interval entries) {
  const Index item = item_size(from.array->dtype), length = from.sparse->run_length;
  const auto* values = static_cast<const std::byte*>(from.array->data);
  const std::span starts(static_cast<const Index*>(from.sparse->starts.data),
                         from.sparse->starts.size());
  bool any = false;
  for (Index ordinal = entries.begin; ordinal < entries.end;) {
    const Index position = from.lattice.position(ordinal);
    const Interval wanted{position, position + from.lattice.run(ordinal, entries.end - ordinal)};
    for (auto start = std::ranges::upper_bound(starts, position - length);
         start != starts.end() && *start < wanted.end; ++start) {
      if (!std::exchange(any, true)) std::memset(raw_, 0, entries.size() * item);
      const Interval shared = overlap(wanted, {*start, *start + length});
      std::memcpy(raw_ + (ordinal - entries.begin + shared.begin - position) * item,
                  values + ((start - starts.begin()) * length + shared.begin - *start) * item,
                  shared.size() * item);
    }
    ordinal += wanted.size();
  }
  return any ? raw_ : nullptr;
}

const double* Block::load_doubles(const Operand& from, Interval entries) {
  const void* stored = load(from, entries);
  if (!stored || from.array->dtype == DType::float64) return static_cast<const double*>(stored);
  GRADCHECK_ACTIVE(probe_loops)
      .widen(from.array->dtype, stored, wide_, static_cast<int>(entries.size()));
  return wide_;
}

const void* Block::load_as(DType wider, const Operand& from, Interval entries) {
  if (wider == from.array->dtype) return load(from, entries);
  const double* values = load_doubles(from, entries);
  if (wider == DType::float64) return values;
  std::copy_n(values, entries.size(), reinterpret_cast<float*>(raw_));
  return raw_;
}

bool is_zero(const Array& array, Interval entries) {
  const Index item = item_size(array.dtype);
  const auto test = item == 8   ? are_zero<std::uint64_t>
                    : item == 4 ? are_zero<std::uint32_t>
                                : are_zero<std::uint16_t>;
  Block block;
  for (Index begin = entries.begin; begin < entries.end; begin += block_size) {
    const Interval some{begin, std::min(entries.end, begin + block_size)};
    if (!test(block.load({&array}, some), some.size())) return false;
  }
  return true;
}

void* Block::prepare(const Operand& to, Interval entries) {
  std::byte* own = to.array ? contiguous(to, entries) : nullptr;
  return own ? own : raw_;
}

void Block::store(const Operand& to, Interval entries, const void* values) {
  if (!to.array) return;
  const Index item = item_size(to.array->dtype);
  for_each_run(to, entries, [&](std::byte* run, Index stride, Index done, Index count) {
    copy_run(run, stride, static_cast<const std::byte*>(values) + done * item, item, count, item);
  });
}

}  // namespace gradcheck
