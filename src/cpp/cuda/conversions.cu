// Putting upstream gradients and claims in the form that is needed, without leaving the GPU.
#include "cuda/operands.cuh"
#include "cuda/passes.cuh"

namespace gradcheck::cuda {
namespace {

using toolkit::refuse;

// Rounds what `Source` computes into an array.
template <class Format, class Source>
struct Store {
  View to;
  Source source;

  GRADCHECK_DEVICE void operator()(Index i) const {
    // A GPU's own NaN has every bit set, and would round up to the next bfloat16, which is -0.
    const double value = source(i);
    const bool is_half_nan = sizeof(typename Format::Storage) == 2 && value != value;
    to.store(i, is_half_nan ? typename Format::Storage(0x7fff) : Format::narrow(value));
  }
};

View whole(Job& job, const char* argument, const Array& array) {
  if (toolkit::is_integer(array.dtype)) {
    refuse(argument, " has dtype ", array.dtype, "; it must hold floats");
  }
  return Views(job, {0, array.size()})({&array});
}

template <class Source>
void store(Job& job, const Array& to, const Source& source) {
  with_format(to.dtype, [&]<class Format>(Format) {
    for_each(job, to.size(), Store<Format, Source>{whole(job, "to", to), source});
  });
}

struct Scaled {
  View from;
  double factor;
  GRADCHECK_DEVICE double operator()(Index i) const { return factor * from.value(i); }
};

struct RowSums {
  View from;
  const Index *order, *ends;
  Index width;

  GRADCHECK_DEVICE double operator()(Index i) const {
    const Index row = i / width, column = i % width;
    double sum = 0;
    for (Index k = row > 0 ? ends[row - 1] : 0; k < ends[row]; ++k) {
      sum += from.value(order[k] * width + column);
    }
    return sum;
  }
};

}  // namespace

void convert(const Array& to, const Array& from, double factor) {
  if (to.shape != from.shape) refuse("to has shape ", to.shape, " but from has shape ", from.shape);
  Job job(gpu_of("to", to.device));
  store(job, to, Scaled{whole(job, "from", from), factor});
}

void sum_rows(const Array& to, const Array& from, std::span<const Index> order,
              std::span<const Index> ends) {
  if (to.ndim() == 0 || to.ndim() != from.ndim() || to.shape[0] != std::ssize(ends) ||
      !std::equal(to.shape.begin() + 1, to.shape.end(), from.shape.begin() + 1)) {
    refuse("to has shape ", to.shape, " and from has shape ", from.shape, "; to must have ",
           ends.size(), " rows, shaped like those of from");
  }
  const auto lie_below = [](std::span<const Index> list, Index limit) {
    return std::ranges::all_of(list, [=](Index i) { return i >= 0 && i < limit; });
  };
  if (!lie_below(order, from.shape[0]) || !lie_below(ends, std::ssize(order) + 1)) {
    refuse<std::out_of_range>("order must name rows of from, and ends must name places in order");
  }
  if (to.size() == 0) return;
  Job job(gpu_of("to", to.device));
  const Index width = to.size() / to.shape[0];
  store(job, to, RowSums{whole(job, "from", from), job.send(order), job.send(ends), width});
}

}  // namespace gradcheck::cuda
