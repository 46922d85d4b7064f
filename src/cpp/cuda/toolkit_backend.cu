// gradcheck::ops on a GPU. As with any kernel, the work is queued on the stream and not waited for.
#include <bit>
#include <utility>

#include "cuda/passes.cuh"
#include "cuda/places.cuh"
#include "toolkit/backend.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck::cuda {
namespace {

using toolkit::Op;
using toolkit::with_real_type;
using Input = toolkit::Backend::Input;

// An array, or else a number.
template <class T>
struct Source {
  Places places;
  T number;
  GRADCHECK_DEVICE T operator[](Index i) const { return places.data ? *places.at<T>(i) : number; }
};

// Gives arrays their axes in the order in which the output's lie in memory, so that neighbouring
// threads write neighbouring addresses.
class Aligned {
 public:
  Aligned(const Job& job, const Array& out) : job_(job), order_(toolkit::memory_order(out)) {}

  Places places(const Array& array) const {
    return places_of(job_, toolkit::transposed(array, order_));
  }

  template <class T>
  Source<T> source(Input input) const {
    return input.array ? Source<T>{places(*input.array), 0}
                       : Source<T>{{}, static_cast<T>(input.number)};
  }

 private:
  const Job& job_;
  std::vector<std::size_t> order_;
};

// All threads take the same branch, so one kernel for all operations costs next to nothing.
template <class T, int... ops>
GRADCHECK_DEVICE T evaluate(Op op, T a, T b, std::integer_sequence<int, ops...>) {
  T result = 0;
  (void)((op == Op{ops} && (result = toolkit::evaluate<Op{ops}>(a, b), true)) || ...);
  return result;
}

template <class T>
struct Elementwise {
  struct Inputs {
    T a, b;
  };
  static constexpr int depth = 4;

  Op op;
  Places out;
  Source<T> a, b;

  GRADCHECK_DEVICE Inputs load(Index i) const { return {a[i], b[i]}; }
  GRADCHECK_DEVICE void operator()(Index i, Inputs in) const {
    *out.at<T>(i) = evaluate(op, in.a, in.b, std::make_integer_sequence<int, toolkit::op_count>{});
  }
};

template <class T>
struct Assign {
  static constexpr int depth = 4;

  Places out;
  Source<T> value;

  GRADCHECK_DEVICE T load(Index i) const { return value[i]; }
  GRADCHECK_DEVICE void operator()(Index i, T loaded) const { *out.at<T>(i) = loaded; }
};

template <class T>
struct Square {
  static constexpr int depth = 4;

  Places w;

  GRADCHECK_DEVICE double load(Index i) const { return *w.at<T>(i); }
  GRADCHECK_DEVICE Total operator()(Index, double value) const { return {value * value}; }
};

template <class T>
struct Random {
  Places w;
  toolkit::Interval<T> interval;
  std::uint64_t seed;

  GRADCHECK_DEVICE void operator()(Index i) const {
    constexpr int words = sizeof(T) / sizeof(std::uint32_t);
    const std::uint64_t key = toolkit::random_page_key(seed, i / toolkit::random_page_size);
    const auto counter = static_cast<std::uint32_t>(i % toolkit::random_page_size * words);
    elementary::Bits<T> bits = random_bits(key, counter);
    if constexpr (words == 2) bits |= std::uint64_t{random_bits(key, counter + 1)} << 32;
    *w.at<T>(i) = toolkit::uniform(interval, bits);
  }
};

template <class T>
struct Matrix {
  char* data;
  Index row_stride, column_stride;

  Matrix(const Job& job, const Array& array)
      : data(static_cast<char*>(data_of(job, array))),
        row_stride(array.strides[0]),
        column_stride(array.strides[1]) {}

  GRADCHECK_DEVICE T& operator()(Index row, Index column) const {
    return *reinterpret_cast<T*>(data + row * row_stride + column * column_stride);
  }
};

// A team of threads for each row.
template <class T>
struct NormalizeKernel {
  using Shrink = toolkit::RowShrink<T>;

  // The sum of squares as it is, and after each round of shrinking.
  struct Sums {
    double after[Shrink::rounds + 1] = {};
    GRADCHECK_DEVICE void add(const Sums& other) {
      for (int round = 0; round <= Shrink::rounds; ++round) after[round] += other.after[round];
    }
  };
  using Shared = Sums[block_threads];

  Matrix<T> w;
  const Index* rows;
  Index height, width;
  int team;

  template <class Visit>
  GRADCHECK_DEVICE void for_own_entries(Block block, int thread, Visit visit) const {
    const Index i = block.index * (block_threads / team) + thread / team;
    if (i >= height) return;
    const Index row = rows ? rows[i] : i;
    for (Index column = thread % team; column < width; column += team) visit(w(row, column));
  }

  GRADCHECK_DEVICE void operator()(Block block, Shared& shared) const {
    block.each([&](int thread) {
      Sums sums;
      for_own_entries(block, thread, [&](T value) {
        for (double& sum : sums.after) {
          sum += static_cast<double>(value) * value;
          value *= Shrink::factor;
        }
      });
      shared[thread] = sums;
    });
    add_up(block, shared, team);
    block.each([&](int thread) {
      const Sums& sums = shared[thread - thread % team];
      int rounds = 0;
      while (rounds < Shrink::rounds && sums.after[rounds] > Shrink::largest_sum) ++rounds;
      const auto scale = static_cast<T>(toolkit::row_scale(sums.after[rounds]));
      for_own_entries(block, thread, [&](T& entry) {
        T value = entry;
        for (int round = 0; round < rounds; ++round) value *= Shrink::factor;
        entry = value * scale;
      });
    });
  }
};

template <class T>
struct Select {
  Matrix<T> table;
  const Index* ids;
  T* selected;
  GRADCHECK_DEVICE void operator()(Index i) const { selected[i] = table(i, ids[i]); }
};

template <class T>
struct AddTo {
  Places out;
  const T* values;
  GRADCHECK_DEVICE void operator()(Index i) const { *out.at<T>(i) += values[i]; }
};

class ToolkitBackend final : public toolkit::Backend {
 public:
  explicit ToolkitBackend(Gpu& gpu) : gpu_(gpu) {}

  void elementwise(Op op, const Array& out, Input a, Input b) const override {
    Job job(gpu_);
    const Aligned aligned(job, out);
    with_real_type(out.dtype, [&]<class T>(T) {
      for_each(job, out.size(),
               Elementwise<T>{op, aligned.places(out), aligned.source<T>(a), aligned.source<T>(b)});
    });
  }

  // An array is copied bit for bit, whatever its type.
  void assign(const Array& w, Input value) const override {
    Job job(gpu_);
    const Aligned aligned(job, w);
    const auto assign_as = [&]<class T>(T) {
      for_each(job, w.size(), Assign<T>{aligned.places(w), aligned.source<T>(value)});
    };
    value.array ? with_word(w.dtype, assign_as) : with_real_type(w.dtype, assign_as);
  }

  double squarenorm(const Array& w) const override {
    Job job(gpu_);
    return with_real_type(w.dtype, [&]<class T>(T) {
      return sum<Total>(job, w.size(), Square<T>{Aligned(job, w).places(w)}).value;
    });
  }

  void norm2one(const Array& w, Rows rows) const override {
    constexpr Index entries_per_thread = 4;
    const Index width = w.shape[1], height = rows ? std::ssize(*rows) : w.shape[0];
    if (width == 0 || height == 0) return;
    const auto wanted = std::min<Index>(divide_up(width, entries_per_thread), block_threads);
    const auto team = static_cast<int>(std::bit_ceil(static_cast<unsigned>(wanted)));
    Job job(gpu_);
    const Index* listed = rows ? job.send(*rows) : nullptr;
    with_real_type(w.dtype, [&]<class T>(T) {
      launch(job, divide_up(height, block_threads / team),
             NormalizeKernel<T>{{job, w}, listed, height, width, team});
    });
  }

  void random(const Array& w, toolkit::Interval<double> interval,
              std::uint64_t seed) const override {
    Job job(gpu_);
    with_real_type(w.dtype, [&]<class T>(T) {
      const toolkit::Interval<T> narrowed{T(interval.low), T(interval.width), T(interval.last)};
      for_each(job, w.size(), Random<T>{places_of(job, w), narrowed, seed});
    });
  }

  void select_elements(const Array& out, const Array& table,
                       std::span<const Index> ids) const override {
    Job job(gpu_);
    with_real_type(out.dtype, [&]<class T>(T) {
      // Everything is read before anything is written, in case the two overlap.
      const Select<T> select{{job, table}, job.send(ids), job.scratch<T>(std::ssize(ids))};
      for_each(job, std::ssize(ids), select);
      for_each(job, std::ssize(ids), AddTo<T>{places_of(job, out), select.selected});
    });
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::shared_ptr<const toolkit::Backend> make_toolkit_backend(Gpu& gpu) {
  return std::make_shared<ToolkitBackend>(gpu);
}

}  // namespace gradcheck::cuda
