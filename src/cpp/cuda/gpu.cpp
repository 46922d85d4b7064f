#include "cuda/gpu.hpp"

#include <algorithm>
#include <new>
#include <stdexcept>

namespace gradcheck::cuda {
namespace {

class OutOfGpuMemory final : public std::bad_alloc {
  const char* what() const noexcept override {
    return "the GPU is out of memory; check in place and set max_memory, or check fewer rows";
  }
};

void wait_for(Stream stream) { require(cudaStreamSynchronize(stream), "finish its work"); }

void transfer(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, Stream stream) {
  if (bytes > 0) require(cudaMemcpyAsync(to, from, bytes, kind, stream), "copy memory");
}

}  // namespace

void require(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it, or the caller's next check of a launch would find it
  if (status == cudaErrorMemoryAllocation) throw OutOfGpuMemory();
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " +
                           cudaGetErrorString(status));
}

CurrentGpu::CurrentGpu(int ordinal) : ordinal_(ordinal) {
  require(cudaGetDevice(&previous_), "name the current GPU");
  if (previous_ != ordinal_) require(cudaSetDevice(ordinal_), "select a GPU");
}

CurrentGpu::~CurrentGpu() {
  if (previous_ != ordinal_) cudaSetDevice(previous_);
}

Gpu::Gpu(int ordinal, Stream stream)
    : ordinal_(ordinal),
      stream_(stream),
      engine_(make_engine_backend(*this)),
      toolkit_(make_toolkit_backend(*this)) {}

Buffer Gpu::allocate(std::size_t bytes) {
  const CurrentGpu current(ordinal_);
  void* memory = nullptr;
  // An array without data stands for zero, so even an empty one needs an address.
  require(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)), "allocate memory");
  return {memory, [ordinal = ordinal_](void* freed) noexcept {
            try {
              const CurrentGpu owner(ordinal);
              // Queued work may still use it, and the caller's stream may be gone by now.
              cudaDeviceSynchronize();
              cudaFree(freed);
            } catch (const std::exception&) {
              // The driver has shut down, and taken the memory with it.
            }
          }};
}

void Gpu::download(void* host, const void* device, std::size_t bytes) {
  const CurrentGpu current(ordinal_);
  transfer(host, device, bytes, cudaMemcpyDeviceToHost, stream_);
  wait_for(stream_);
}

void Gpu::upload(void* device, const void* host, std::size_t bytes) {
  const CurrentGpu current(ordinal_);
  transfer(device, host, bytes, cudaMemcpyHostToDevice, stream_);
  wait_for(stream_);
}

Job::~Job() {
  // The next job reuses the scratch memory, and this handle names another stream in each thread.
  if (scratch_used_ > 0 && stream() == cudaStreamPerThread) cudaStreamSynchronize(stream());
}

void* Job::scratch_bytes(std::size_t bytes) {
  constexpr std::size_t least = 1 << 16;
  if (scratch_used_ == gpu_.scratch_.size()) gpu_.scratch_.emplace_back();
  Gpu::Scratch& scratch = gpu_.scratch_[scratch_used_++];
  if (!scratch.memory || scratch.bytes < bytes) {
    const std::size_t grown = std::max({bytes, least, scratch.bytes + scratch.bytes / 2});
    scratch = {gpu_.allocate(grown), grown};
  }
  return scratch.memory.get();
}

const Index* Job::send(std::span<const Index> list, Index first) {
  Index* copy = scratch<Index>(std::ssize(list));
  gpu_.upload(copy + first, list.data() + first, list.subspan(first).size_bytes());
  return copy;
}

void Job::copy(void* to, const void* from, std::size_t bytes) {
  if (to != from) transfer(to, from, bytes, cudaMemcpyDeviceToDevice, stream());
}

void Job::download(void* host, const void* device, std::size_t bytes) {
  gpu_.download(host, device, bytes);
}

void Job::wait() { wait_for(stream()); }

}  // namespace gradcheck::cuda
