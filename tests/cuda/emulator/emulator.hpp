// Two imitated GPUs, stricter than real ones. The host faults if it touches their memory, a kernel
// faults just past the end of an allocation, and queued work runs only once it is waited for.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <span>

namespace emulator {

// Fails if any word of the kernel's arguments is an address on the host or on another GPU.
cudaError_t queue_kernel(cudaStream_t stream, std::span<const std::uintptr_t> arguments,
                         std::function<void()> kernel);

}  // namespace emulator

// What tests steer it by, from C++ or through ctypes.
#pragma GCC visibility push(default)
extern "C" {

// Lets a CPU library play a GPU's: host memory then counts as managed, and work runs at once.
void emulator_share_host_memory(bool share);

std::size_t emulator_downloaded();  // bytes so far
void emulator_refuse_memory(bool refuse);
void emulator_break(bool broken);  // as after a fault in a kernel, when every call fails
}
#pragma GCC visibility pop
