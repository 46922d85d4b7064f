#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "emulator.hpp"

namespace {

constexpr int gpu_count = 2;
const std::size_t page = sysconf(_SC_PAGESIZE);

struct Allocation {
  char* pages;  // followed by one that is never opened
  std::size_t mapped, bytes;
  int gpu;
};

struct State {
  std::mutex mutex;
  std::map<const char*, Allocation> allocations;
  std::map<cudaStream_t, std::vector<std::function<void()>>> queues;
  std::size_t downloaded = 0;
  bool refuses_memory = false, broken = false, shares_host_memory = false;
};

State& state = *new State;  // outlives all that is freed at exit
thread_local int current_gpu = 0;

const Allocation* find(const void* address, std::size_t bytes = 0) {
  const auto* first = static_cast<const char*>(address);
  auto next = state.allocations.upper_bound(first);
  if (next == state.allocations.begin()) return nullptr;
  const auto& [start, allocation] = *--next;
  return first + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

bool is_on_current_gpu(const void* address, std::size_t bytes = 0) {
  const Allocation* allocation = find(address, bytes);
  return allocation && allocation->gpu == current_gpu;
}

bool is_foreign_address(std::uintptr_t word) {
  constexpr std::uintptr_t largest_count = std::uintptr_t{1} << 40;
  if (word < largest_count || is_on_current_gpu(reinterpret_cast<void*>(word))) return false;
  return msync(reinterpret_cast<void*>(word - word % page), page, MS_ASYNC) == 0;
}

void protect_all(int access) {
  for (const auto& [start, one] : state.allocations) mprotect(one.pages, one.mapped, access);
}

cudaError_t status() { return state.broken ? cudaErrorIllegalAddress : cudaSuccess; }

void finish(cudaStream_t stream) {
  if (state.queues[stream].empty()) return;
  protect_all(PROT_READ | PROT_WRITE);
  for (const auto& work : std::exchange(state.queues[stream], {})) work();
  protect_all(PROT_NONE);
}

cudaError_t queue(cudaStream_t stream, std::function<void()> work) {
  if (!state.broken) state.queues[stream].push_back(std::move(work));
  if (state.shares_host_memory) finish(stream);
  return status();
}

void* allocate(std::size_t bytes) {
  const std::size_t padded = (bytes + 7) / 8 * 8, mapped = (padded + page - 1) / page * page;
  void* pages = mmap(nullptr, mapped + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  mprotect(pages, mapped, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xff, mapped);  // NaN, in every format
  mprotect(pages, mapped, PROT_NONE);
  char* start = static_cast<char*>(pages) + (mapped - padded);
  state.allocations[start] = {static_cast<char*>(pages), mapped, bytes, current_gpu};
  return start;
}

}  // namespace

void emulator_share_host_memory(bool share) { state.shares_host_memory = share; }
std::size_t emulator_downloaded() { return state.downloaded; }
void emulator_refuse_memory(bool refuse) { state.refuses_memory = refuse; }
void emulator_break(bool broken) { state.broken = broken; }

cudaError_t emulator::queue_kernel(cudaStream_t stream, std::span<const std::uintptr_t> arguments,
                                   std::function<void()> kernel) {
  const std::scoped_lock lock(state.mutex);
  for (std::uintptr_t word : arguments) {
    if (!state.shares_host_memory && is_foreign_address(word)) return cudaErrorIllegalAddress;
  }
  return queue(stream, std::move(kernel));
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorIllegalAddress ? "an illegal memory access" : "an invalid argument";
}

cudaError_t cudaGetLastError() { return status(); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = gpu_count;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  current_gpu = ordinal;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  const std::scoped_lock lock(state.mutex);
  *address = state.refuses_memory ? nullptr : allocate(bytes);
  return *address ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* address) {
  const std::scoped_lock lock(state.mutex);
  const Allocation freed = state.allocations.extract(static_cast<char*>(address)).mapped();
  munmap(freed.pages, freed.mapped + page);
  return status();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::scoped_lock lock(state.mutex);
  const Allocation* allocation = find(address);
  const auto other = state.shares_host_memory ? cudaMemoryTypeManaged : cudaMemoryTypeUnregistered;
  *attributes = {allocation ? cudaMemoryTypeDevice : other, allocation ? allocation->gpu : 0};
  return status();
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::scoped_lock lock(state.mutex);
  if (state.broken) return status();
  const bool is_as_stated = is_on_current_gpu(to, bytes) == (kind != cudaMemcpyDeviceToHost) &&
                            is_on_current_gpu(from, bytes) == (kind != cudaMemcpyHostToDevice);
  if (!is_as_stated && !state.shares_host_memory) return cudaErrorInvalidValue;
  if (kind == cudaMemcpyDeviceToHost) state.downloaded += bytes;
  return queue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::scoped_lock lock(state.mutex);
  finish(stream);
  return status();
}

cudaError_t cudaDeviceSynchronize() {
  const std::scoped_lock lock(state.mutex);
  for (const auto& [stream, work] : state.queues) finish(stream);
  return status();
}
