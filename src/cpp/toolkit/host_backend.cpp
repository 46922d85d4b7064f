#include <numeric>
#include <vector>

#include "kernels/ops_loops.hpp"
#include "toolkit/backend.hpp"
#include "toolkit/blocks.hpp"
#include "toolkit/checks.hpp"
#include "toolkit/entries.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck::toolkit {
namespace {

using Input = Backend::Input;

template <class T>
const Loops<T>& loops() {
  return GRADCHECK_ACTIVE(loop_table);
}

Cost cost_of(Op op) {
  const bool heavy =
      op == Op::tanh || op == Op::sigmoid || op == Op::exp || op == Op::log || op == Op::xe_ll;
  return heavy ? Cost::heavy : Cost::light;
}

// One thread's way to an input, a block at a time.
template <class T>
class Reader {
 public:
  Reader(const std::optional<Entries>& entries, double number) : entries_(entries) {
    if (!entries) std::ranges::fill(buffer_, static_cast<T>(number));
  }

  const T* read(Index first, Index count) {
    return entries_ ? entries_->read(first, count, buffer_) : buffer_;
  }

 private:
  const std::optional<Entries>& entries_;
  alignas(64) Block<T> buffer_;
};

// Has produce(entries, first, count) write all of `w`, in row-major order.
template <class T, class Produce>
void fill(const Array& w, Cost cost, const Produce& produce) {
  const Entries entries(w);
  for_each_chunk(w.size(), cost, [&](Index chunk_first, Index chunk_count) {
    if (T* all = entries.adjacent<T>(chunk_first, chunk_count)) {
      return produce(all, chunk_first, chunk_count);
    }
    Block<T> buffer;
    for_each_block(chunk_first, chunk_count, [&](Index first, Index count) {
      entries.write(first, count, buffer, [&](T* block) { produce(block, first, count); });
    });
  });
}

template <class T>
void elementwise(Op op, const Array& out, Input a, Input b) {
  const auto loop = loops<T>().elementwise[static_cast<int>(op)];

  // For small arrays, setting up the general walk would take longer than the work.
  if (out.is_packed() && a.array && a.array->is_packed() && b.array && b.array->is_packed()) {
    const auto data = [](const Array& array) { return static_cast<T*>(array.data); };
    return for_each_chunk(out.size(), cost_of(op), [&](Index first, Index count) {
      loop(data(out) + first, data(*a.array) + first, data(*b.array) + first, count);
    });
  }

  const auto order = memory_order(out);
  const auto entries_of = [&](const Array* array) {
    return array ? std::optional(Entries(transposed(*array, order))) : std::nullopt;
  };
  const auto results = entries_of(&out), a_entries = entries_of(a.array);
  const bool one_input = a.array && a.array == b.array;
  const auto b_entries = entries_of(one_input ? nullptr : b.array);
  for_each_chunk(out.size(), cost_of(op), [&](Index chunk_first, Index chunk_count) {
    Reader<T> a_reader(a_entries, a.number), b_reader(b_entries, b.number);
    Block<T> buffer;
    for_each_block(chunk_first, chunk_count, [&](Index first, Index count) {
      const T* a_block = a_reader.read(first, count);
      const T* b_block = one_input ? a_block : b_reader.read(first, count);
      results->write(first, count, buffer, [&](T* block) { loop(block, a_block, b_block, count); });
    });
  });
}

template <class T>
double squarenorm(const Array& w) {
  const auto sum_of_squares = loops<T>().sum_of_squares;
  const Entries entries(in_memory_order(w));
  const Index size = w.size();
  std::vector<double> sums(chunk_count(size));
  for_each_chunk(size, Cost::light, [&](Index chunk_first, Index chunk_count) {
    double sum = 0;
    if (const T* all = entries.adjacent<T>(chunk_first, chunk_count)) {
      sum = sum_of_squares(all, chunk_count);
    } else {
      Block<T> buffer;
      for_each_block(chunk_first, chunk_count, [&](Index first, Index count) {
        sum += sum_of_squares(entries.read(first, count, buffer), count);
      });
    }
    sums[chunk_first / chunk_size(size)] = sum;
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class T>
void norm2one(const Array& w, Backend::Rows rows) {
  const auto normalize = loops<T>().normalize;
  const Index width = w.shape[1], height = rows ? std::ssize(*rows) : w.shape[0];
  const Entries entries(w);
  for_each_chunk(height * width, Cost::light, [&](Index first, Index count) {
    std::vector<T> buffer(w.strides[1] == sizeof(T) ? 0 : width);
    // A row belongs to the chunk that it starts in.
    for (Index i = (first + width - 1) / width; i * width < first + count; ++i) {
      const Index start = (rows ? (*rows)[i] : i) * width;
      T* row = entries.read(start, width, buffer.data());
      entries.write(start, width, row, [&](T* values) { normalize(values, width); });
    }
  });
}

template <class T>
void random(const Array& w, Interval<double> interval, std::uint64_t seed) {
  const Interval<T> narrowed{T(interval.low), T(interval.width), T(interval.last)};
  fill<T>(w, Cost::heavy, [&, uniform = loops<T>().uniform](T* out, Index first, Index count) {
    uniform(out, first, count, narrowed, seed);
  });
}

template <class T>
void select_elements(const Array& out, const Array& table, std::span<const Index> ids) {
  // Everything is read before anything is written, in case the two overlap.
  std::vector<T> selected(ids.size());
  const auto* origin = static_cast<const std::byte*>(table.data);
  for (Index i = 0; i < std::ssize(ids); ++i) {
    const std::byte* entry = origin + i * table.strides[0] + ids[i] * table.strides[1];
    selected[i] = *reinterpret_cast<const T*>(entry);
  }
  for (Index i = 0; i < std::ssize(ids); ++i) *reinterpret_cast<T*>(out.at(i)) += selected[i];
}

struct HostBackend final : Backend {
  void elementwise(Op op, const Array& out, Input a, Input b) const override {
    with_real_type(out.dtype, [&]<class T>(T) { toolkit::elementwise<T>(op, out, a, b); });
  }

  void assign(const Array& w, Input value) const override {
    if (value.array) {
      if (value.array->data != w.data) copy_entries(w, *value.array);
      return;
    }
    with_real_type(w.dtype, [&]<class T>(T) {
      fill<T>(in_memory_order(w), Cost::light, [&](T* out, Index, Index count) {
        std::fill_n(out, count, static_cast<T>(value.number));
      });
    });
  }

  double squarenorm(const Array& w) const override {
    return with_real_type(w.dtype, [&]<class T>(T) { return toolkit::squarenorm<T>(w); });
  }

  void norm2one(const Array& w, Rows rows) const override {
    with_real_type(w.dtype, [&]<class T>(T) { toolkit::norm2one<T>(w, rows); });
  }

  void random(const Array& w, Interval<double> interval, std::uint64_t seed) const override {
    with_real_type(w.dtype, [&]<class T>(T) { toolkit::random<T>(w, interval, seed); });
  }

  void select_elements(const Array& out, const Array& table,
                       std::span<const Index> ids) const override {
    with_real_type(out.dtype, [&]<class T>(T) { toolkit::select_elements<T>(out, table, ids); });
  }
};

}  // namespace

const Backend& host_backend() {
  static const HostBackend backend;
  return backend;
}

}  // namespace gradcheck::toolkit
