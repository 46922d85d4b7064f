// One GPU and one of its streams.
#pragma once

#include <gradcheck/cuda.hpp>

#include <cuda_runtime_api.h>

#include <mutex>
#include <span>
#include <vector>

namespace gradcheck::cuda {

// Throws std::bad_alloc for a lack of memory, and std::runtime_error for any other error.
void require(cudaError_t status, const char* action);

class Gpu final : public Device {
 public:
  Gpu(int ordinal, Stream stream);

  Buffer allocate(std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void upload(void* device, const void* host, std::size_t bytes) override;
  Backend* engine_backend() override { return engine_.get(); }
  const toolkit::Backend* toolkit_backend() override { return toolkit_.get(); }

 private:
  friend class Job;
  struct Scratch {
    Buffer memory;
    std::size_t bytes = 0;
  };

  const int ordinal_;
  const Stream stream_;
  const std::shared_ptr<Backend> engine_;
  const std::shared_ptr<const toolkit::Backend> toolkit_;
  std::mutex mutex_;
  std::vector<Scratch> scratch_;
};

// `argument` names it in the error if it is no Gpu.
Gpu& gpu_of(const char* argument, Device* device);

std::shared_ptr<Backend> make_engine_backend(Gpu& gpu);
std::shared_ptr<const toolkit::Backend> make_toolkit_backend(Gpu& gpu);

// Makes a GPU the calling thread's current one, and then gives the caller's back.
class CurrentGpu {
 public:
  explicit CurrentGpu(int ordinal);
  CurrentGpu(const CurrentGpu&) = delete;
  ~CurrentGpu();

 private:
  int ordinal_, previous_ = 0;
};

// The use of a GPU's stream and scratch memory for the length of one call of a backend.
class Job {
 public:
  explicit Job(Gpu& gpu) : gpu_(gpu), lock_(gpu.mutex_), current_(gpu.ordinal_) {}
  ~Job();

  Stream stream() const { return gpu_.stream_; }
  bool reaches(const Array& array) const { return array.device == &gpu_; }

  // Each call gives other memory. It is kept for later jobs and never shrinks, so putting an array
  // back needs no more than saving it did, and cannot fail for lack of memory.
  template <class T>
  T* scratch(Index count) {
    return static_cast<T*>(scratch_bytes(count * sizeof(T)));
  }

  // A list on the GPU, of which only the places from `first` on are filled in.
  const Index* send(std::span<const Index> list, Index first = 0);

  void copy(void* to, const void* from, std::size_t bytes);  // only queued
  void download(void* host, const void* device, std::size_t bytes);
  void wait();

 private:
  void* scratch_bytes(std::size_t bytes);

  Gpu& gpu_;
  std::scoped_lock<std::mutex> lock_;
  CurrentGpu current_;
  std::size_t scratch_used_ = 0;
};

}  // namespace gradcheck::cuda
