#include "toolkit/entries.hpp"

#include <gradcheck/transfer.hpp>

#include "toolkit/blocks.hpp"
#include "toolkit/checks.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck::toolkit {
namespace {

template <class Item>
void copy_items(const Array& to, const Array& from) {
  const auto order = memory_order(to);
  const Entries target(transposed(to, order)), source(transposed(from, order));
  for_each_chunk(to.size(), Cost::light, [&](Index chunk_first, Index chunk_count) {
    Block<Item> read, written;
    for_each_block(chunk_first, chunk_count, [&](Index first, Index count) {
      target.write(first, count, written, [&](Item* items) {
        std::memcpy(items, source.read(first, count, read), count * sizeof(Item));
      });
    });
  });
}

}  // namespace

Entries::Entries(const Array& array)
    : merged_{array.data, array.dtype, {1, 1}, {0, item_size(array.dtype)}, array.device},
      packed_(array.is_packed()) {
  Shape &shape = merged_.shape, &strides = merged_.strides;
  for (Index axis = 0; axis < array.ndim(); ++axis) {
    const Index extent = array.shape[axis], stride = array.strides[axis];
    if (extent == 1) continue;
    if (shape.back() == 1 || strides.back() == extent * stride) {
      shape.back() *= extent;
      strides.back() = stride;
    } else {
      shape.push_back(extent);
      strides.push_back(stride);
    }
  }
}

void copy_entries(const Array& to, const Array& from) {
  switch (item_size(to.dtype)) {
    case 2:
      return copy_items<std::uint16_t>(to, from);
    case 4:
      return copy_items<std::uint32_t>(to, from);
    default:
      return copy_items<std::uint64_t>(to, from);
  }
}

std::vector<Index> read_integers(const char* argument, const Array& array) {
  if (!is_integer(array.dtype)) {
    refuse(argument, " has dtype ", array.dtype, "; it must be int32 or int64");
  }
  const OwnedArray packed = copy_to(nullptr, array);
  const auto widen = [&](const auto* first) {
    return std::vector<Index>(first, first + array.size());
  };
  return array.dtype == DType::int32 ? widen(static_cast<std::int32_t*>(packed.array.data))
                                     : widen(static_cast<std::int64_t*>(packed.array.data));
}

}  // namespace gradcheck::toolkit
