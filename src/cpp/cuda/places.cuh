// Where the entries of a strided array lie, in a form that a kernel can take by value.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/launch.cuh"
#include "toolkit/checks.hpp"
#include "toolkit/entries.hpp"

namespace gradcheck::cuda {

struct Places {
  static constexpr int most_axes = 16;

  char* data = nullptr;
  int axes = 0;
  Index shape[most_axes] = {}, strides[most_axes] = {};

  // The entry at a row-major position. With one axis, as packed arrays have, nothing is divided.
  template <class T = char>
  GRADCHECK_DEVICE T* at(Index position) const {
    char* address = data;
    GRADCHECK_KEEP_LOOP
    for (int axis = axes - 1; axis > 0; --axis) {
      const Index outer = position / shape[axis];
      address += (position - outer * shape[axis]) * strides[axis];
      position = outer;
    }
    return reinterpret_cast<T*>(address + position * strides[0]);
  }
};

inline void* data_of(const Job& job, const Array& array) {
  if (!job.reaches(array)) {
    toolkit::refuse("arrays that are used together must be on one GPU and one stream");
  }
  return array.data;
}

inline Places places_of(const Job& job, const Array& array) {
  const toolkit::Entries entries(array);
  const Array& merged = entries.merged();
  Places places{static_cast<char*>(data_of(job, array))};
  for (Index axis = 0; axis < merged.ndim(); ++axis) {
    if (merged.shape[axis] == 1) continue;
    if (places.axes == Places::most_axes) {
      toolkit::refuse("an array on a GPU has more than ", Places::most_axes,
                      " axes that are out of order in memory; pass a contiguous copy");
    }
    places.shape[places.axes] = merged.shape[axis];
    places.strides[places.axes++] = merged.strides[axis];
  }
  return places;
}

// Calls body(Word{}) with the unsigned type that has the size of an entry.
template <class Body>
auto with_word(DType dtype, const Body& body) {
  const Index item = item_size(dtype);
  return item == 2   ? body(std::uint16_t{})
         : item == 4 ? body(std::uint32_t{})
                     : body(std::uint64_t{});
}

}  // namespace gradcheck::cuda
