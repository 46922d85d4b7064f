// The engine's operands as kernels see them. Entry 0 is the first of the interval that is asked
// for.
#pragma once

#include "cuda/places.cuh"
#include "engine/memory/backend.hpp"

namespace gradcheck::cuda {

GRADCHECK_DEVICE double widen(DType dtype, const void* values, Index i = 0) {
  if (!values) return 0;
  if (dtype == DType::float32) return static_cast<const float*>(values)[i];
  if (dtype == DType::float64) return static_cast<const double*>(values)[i];
  const std::uint16_t half = static_cast<const std::uint16_t*>(values)[i];
  return dtype == DType::float16 ? Float16Format::widen(half) : BFloat16Format::widen(half);
}

// Any operand: strided, restricted to a lattice, sparse or absent.
struct View {
  Places places;
  DType dtype = DType::float64;
  Lattice lattice;
  Index first = 0, shift = 0;

  const Index* starts = nullptr;
  Index runs = 0, run_length = 0;

  // Null for an entry that is not stored.
  template <class T = char>
  GRADCHECK_DEVICE T* find(Index i) const {
    if (!places.data) return nullptr;
    Index position = lattice.position(first + i) - shift;
    if (run_length > 0) {
      const Index run = runs_up_to(position) - 1;
      if (run < 0 || position - starts[run] >= run_length) return nullptr;
      position += run * run_length - starts[run];
    }
    return places.at<T>(position);
  }

  GRADCHECK_DEVICE double value(Index i) const { return widen(dtype, find(i)); }

  template <class T>
  GRADCHECK_DEVICE T stored(Index i) const {
    const T* entry = find<T>(i);
    return entry ? *entry : T{};
  }

  template <class T>
  GRADCHECK_DEVICE void store(Index i, T value) const {
    if (T* entry = find<T>(i)) *entry = value;
  }

  // How many runs start at or before a position.
  GRADCHECK_DEVICE Index runs_up_to(Index position) const {
    Index low = 0;
    for (Index high = runs; low < high;) {
      const Index middle = (low + high) >> 1;
      if (starts[middle] <= position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

inline bool is_one_run(const Operand& operand, Interval entries) {
  return operand.lattice.run(entries.begin, entries.size()) == entries.size();
}

// The first of the entries if they lie next to one another, or else null.
inline void* adjacent(const Job& job, const Operand& operand, Interval entries) {
  const Array* array = operand.array;
  if (!array || operand.sparse || !array->is_packed() || !is_one_run(operand, entries)) {
    return nullptr;
  }
  const Index position = operand.lattice.position(entries.begin) - operand.shift;
  return static_cast<char*>(data_of(job, *array)) + position * item_size(array->dtype);
}

// Makes the views of one job. The engine keeps its lists of rows and columns on the host, so the
// part of them that the entries need is sent to the GPU, once for all operands that share it.
class Views {
 public:
  Views(Job& job, Interval entries) : job_(job), entries_(entries) {}

  View operator()(const Operand& operand) {
    if (!operand.array) return {};
    View view{places_of(job_, *operand.array), operand.array->dtype};
    view.shift = operand.shift;
    if (is_one_run(operand, entries_)) {
      view.first = operand.lattice.position(entries_.begin);
    } else {
      view.first = entries_.begin;
      view.lattice = on_gpu(operand.lattice);
    }
    if (const Gradient* sparse = operand.sparse) {
      view.starts = static_cast<const Index*>(data_of(job_, sparse->starts));
      view.runs = sparse->starts.size();
      view.run_length = sparse->run_length;
    }
    return view;
  }

 private:
  Lattice on_gpu(const Lattice& lattice) {
    const Index first_row = entries_.begin / lattice.row_size();
    const Index row_count = (entries_.end - 1) / lattice.row_size() + 1;
    Lattice copy = lattice;
    copy.rows = sent(rows_, lattice.rows, first_row, row_count);
    copy.cols = sent(cols_, lattice.cols, 0, lattice.chosen_cols);
    return copy;
  }

  struct Sent {
    const Index *host = nullptr, *gpu = nullptr;
  };

  const Index* sent(Sent& last, const Index* list, Index first, Index count) {
    if (!list) return nullptr;
    if (last.host != list) last = {list, job_.send({list, static_cast<std::size_t>(count)}, first)};
    return last.gpu;
  }

  Job& job_;
  Interval entries_;
  Sent rows_, cols_;
};

}  // namespace gradcheck::cuda
