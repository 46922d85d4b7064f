// Arrays in the memory of an NVIDIA GPU. This header needs neither nvcc nor CUDA's own headers.
#pragma once

#include <gradcheck/array.hpp>
#include <gradcheck/device.hpp>

#include <optional>
#include <span>
#include <string>
#include <utility>

struct CUstream_st;

namespace gradcheck::cuda {

using Stream = CUstream_st*;  // the same type as cudaStream_t; null is the default stream

// Whether the library was built with GRADCHECK_CUDA.
bool is_built();

// Why no GPU can be used, or nothing if one can. The functions below throw std::runtime_error with
// this reason.
std::optional<std::string> why_unavailable();

// A GPU, by default the current one, that does all its work on `stream`. One GPU and one stream
// always give the same object, which lasts as long as the process.
Device& device(Stream stream = nullptr, std::optional<int> ordinal = std::nullopt);

// Describes device or managed memory, on whichever GPU holds it. Strides are in bytes, and none
// mean row-major order. Throws std::invalid_argument for host memory.
Array view(const void* data, DType dtype, Shape shape, Shape strides, Stream stream = nullptr);

template <class T>
Array view(T* data, Shape shape, Stream stream = nullptr) {
  return view(data, dtype_of<T>(), std::move(shape), {}, stream);
}

// Queues to = factor * from, between floating-point arrays of one shape and any two types. They
// must be the same entries, or not overlap.
void convert(const Array& to, const Array& from, double factor = 1);

// Queues the sums of groups of rows of `from`, which is how a sparse gradient's repeats are added
// up. Row k of `to` gets those that order[ends[k - 1]] to order[ends[k] - 1] name. The arrays are
// floats with rows of one shape, and must not overlap.
void sum_rows(const Array& to, const Array& from, std::span<const Index> order,
              std::span<const Index> ends);

// Waits for all that has been queued on the stream of a device from this header.
void synchronize(Device& device);

}  // namespace gradcheck::cuda
