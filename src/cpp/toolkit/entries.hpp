// The entries of a strided array as one sequence, in row-major order.
#pragma once

#include <gradcheck/array.hpp>

#include <algorithm>
#include <cstring>
#include <vector>

namespace gradcheck::toolkit {

class Entries {
 public:
  explicit Entries(const Array& array);

  const Array& merged() const { return merged_; }

  // The bytes from one entry of a run to the next.
  Index step() const { return merged_.strides.back(); }

  // Calls visit(address, length) for each run of evenly spaced entries in [first, first + count).
  template <class Visit>
  void for_each_run(Index first, Index count, Visit visit) const {
    const Index width = merged_.shape.back(), height = merged_.shape.end()[-2];
    const Index step = this->step(), row_step = merged_.strides.end()[-2];
    for (const Index end = first + count; first < end;) {
      Index column = first % width;
      std::byte* row_address = merged_.at(first - column);
      for (Index row = first / width % height; row < height && first < end; ++row) {
        const Index length = std::min(width - column, end - first);
        visit(row_address + column * step, length);
        first += length;
        row_address += row_step;
        column = 0;
      }
    }
  }

  // The entries themselves if they lie next to one another, or else null.
  template <class T>
  T* adjacent(Index first, Index count) const {
    if (packed_) return static_cast<T*>(merged_.data) + first;
    const Index width = merged_.shape.back();
    if (count > 1 && (step() != sizeof(T) || first % width + count > width)) return nullptr;
    return reinterpret_cast<T*>(merged_.at(first));
  }

  // The entries themselves if they are adjacent, or else a copy of them in `buffer`.
  template <class T>
  T* read(Index first, Index count, T* buffer) const {
    if (T* entries = adjacent<T>(first, count)) return entries;
    for_each_run(first, count,
                 [next = buffer, step = step()](std::byte* run, Index length) mutable {
                   for (Index i = 0; i < length; ++i)
                     std::memcpy(next++, run + i * step, sizeof(T));
                 });
    return buffer;
  }

  // Has produce(T*) write the entries: in place if they are adjacent, or else by way of `buffer`.
  template <class T, class Produce>
  void write(Index first, Index count, T* buffer, Produce produce) const {
    if (T* entries = adjacent<T>(first, count)) return produce(entries);
    produce(buffer);
    for_each_run(first, count,
                 [next = buffer, step = step()](std::byte* run, Index length) mutable {
                   for (Index i = 0; i < length; ++i)
                     std::memcpy(run + i * step, next++, sizeof(T));
                 });
  }

 private:
  Array merged_;  // with as few axes as describe it, but two at least
  bool packed_;
};

// Copies between host arrays of one shape and dtype that do not overlap.
void copy_entries(const Array& to, const Array& from);

// The entries of an int32 or int64 array on any device. `argument` names it in the error otherwise.
std::vector<Index> read_integers(const char* argument, const Array& array);

}  // namespace gradcheck::toolkit
