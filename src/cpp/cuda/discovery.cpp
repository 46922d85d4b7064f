// gradcheck/cuda.hpp: finding GPUs, and the one that holds an address.
#include <gradcheck/cuda.hpp>

#include <algorithm>
#include <cstdint>
#include <map>

#include "cuda/gpu.hpp"
#include "toolkit/checks.hpp"

namespace gradcheck::cuda {
namespace {

using toolkit::refuse;

struct Census {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
};

// Taken on first use: starting the driver takes time, and rules out a later fork.
const Census& census() {
  static const Census taken;
  return taken;
}

void require_a_gpu() {
  if (const auto reason = why_unavailable()) throw std::runtime_error(*reason);
}

int gpu_holding(const void* data) {
  cudaPointerAttributes attributes{};
  require(cudaPointerGetAttributes(&attributes, data), "look up an address");
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
    refuse("data is not in the memory of a GPU; pass a pointer from cudaMalloc or the like");
  }
  return attributes.device;
}

}  // namespace

bool is_built() { return true; }

std::optional<std::string> why_unavailable() {
  if (census().status == cudaErrorInsufficientDriver) {
    return "there is no NVIDIA driver, or it is older than the CUDA that gradcheck was built with";
  }
  if (census().status != cudaSuccess) {
    return std::string("CUDA cannot start: ") + cudaGetErrorString(census().status);
  }
  if (census().count == 0) return "there is no NVIDIA GPU";
  return std::nullopt;
}

Device& device(Stream stream, std::optional<int> ordinal) {
  require_a_gpu();
  if (!ordinal) require(cudaGetDevice(&ordinal.emplace()), "name the current GPU");
  if (*ordinal < 0 || *ordinal >= census().count) {
    refuse<std::out_of_range>("ordinal is ", *ordinal, ", but there are ", census().count, " GPUs");
  }
  // Never destroyed, since CUDA may shut down before static objects do.
  static auto& gpus = *new std::map<std::pair<int, Stream>, Gpu>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return gpus.try_emplace({*ordinal, stream}, *ordinal, stream).first->second;
}

Array view(const void* data, DType dtype, Shape shape, Shape strides, Stream stream) {
  require_a_gpu();
  if (std::ranges::any_of(shape, [](Index extent) { return extent < 0; })) {
    refuse("shape is ", shape, "; no extent may be negative");
  }
  if (!strides.empty() && strides.size() != shape.size()) {
    refuse("strides is ", strides, " but shape is ", shape, "; give one stride for each axis");
  }
  Array array = Array::packed(const_cast<void*>(data), dtype, std::move(shape));
  if (!strides.empty()) array.strides = std::move(strides);

  // A GPU cannot read an entry that is not aligned, and trying ends the whole process's use of it.
  const Index item = item_size(dtype);
  if (reinterpret_cast<std::uintptr_t>(data) % item != 0 ||
      std::ranges::any_of(array.strides, [&](Index stride) { return stride % item != 0; })) {
    refuse("the address and the strides ", array.strides, " of an array of ", dtype,
           " on a GPU must be multiples of ", item, " bytes");
  }
  const bool is_nowhere = !data && array.size() == 0;
  array.device = &device(stream, is_nowhere ? std::nullopt : std::optional(gpu_holding(data)));
  return array;
}

Gpu& gpu_of(const char* argument, Device* device) {
  auto* gpu = dynamic_cast<Gpu*>(device);
  if (!gpu) refuse(argument, " does not come from gradcheck::cuda::device or view");
  return *gpu;
}

void synchronize(Device& device) { Job(gpu_of("device", &device)).wait(); }

}  // namespace gradcheck::cuda
