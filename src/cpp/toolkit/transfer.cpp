#include <gradcheck/transfer.hpp>
#include <gradcheck/via_cpu.hpp>

#include <utility>

#include "toolkit/backend.hpp"
#include "toolkit/checks.hpp"
#include "toolkit/entries.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck {

using namespace toolkit;

namespace {

// The same entries, in the order of their addresses and each only once.
Array ascending(Array array) {
  array.data = reinterpret_cast<void*>(byte_range(array).begin);
  for (Index axis = 0; axis < array.ndim(); ++axis) {
    array.strides[axis] = std::abs(array.strides[axis]);
    if (array.strides[axis] == 0) array.shape[axis] = std::min<Index>(array.shape[axis], 1);
  }
  return in_memory_order(array);
}

// Fills in the copies of those arrays that are on `device`.
void download_from(Device* device, std::span<const Array> arrays, std::span<OwnedArray> copies) {
  std::vector<std::size_t> members;
  std::vector<ByteRange> ranges;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].device != device) continue;
    copies[i].array.device = nullptr;
    if (arrays[i].size() == 0) continue;
    members.push_back(i);
    ranges.push_back(byte_range(arrays[i]));
  }

  const std::vector<ByteRange> blocks = enclosing_blocks(ranges);
  for (std::size_t m = 0; m < members.size(); ++m) {
    const auto [begin, end] = blocks[m];
    // Starting from an aligned address keeps every dtype in the block aligned.
    const std::uintptr_t origin = begin - begin % sizeof(double);
    const std::size_t first = std::ranges::find(blocks, begin, &ByteRange::begin) - blocks.begin();
    OwnedArray& copy = copies[members[m]];
    copy.memory = first == m ? allocate(nullptr, end - origin) : copies[members[first]].memory;
    const auto on_host = [&](std::uintptr_t address) {
      return static_cast<std::byte*>(copy.memory.get()) + (address - origin);
    };
    if (first == m) device->download(on_host(begin), reinterpret_cast<void*>(begin), end - begin);
    copy.array.data = on_host(reinterpret_cast<std::uintptr_t>(copy.array.data));
  }
}

}  // namespace

OwnedArray OwnedArray::empty(DType dtype, Shape shape, Device* device) {
  Array array = Array::packed(nullptr, dtype, std::move(shape), device);
  Buffer memory = allocate(device, array.size() * item_size(dtype));
  array.data = memory.get();
  return {std::move(array), std::move(memory)};
}

OwnedArray copy_to(Device* device, const Array& source) {
  if (device && device == source.device && device->toolkit_backend()) {
    OwnedArray copy = OwnedArray::empty(source.dtype, source.shape, device);
    device->toolkit_backend()->assign(copy.array, {&source, 0});
    return copy;
  }
  OwnedArray on_host = OwnedArray::empty(source.dtype, source.shape);
  copy_entries(on_host.array, download(source).array);
  if (!device) return on_host;
  OwnedArray on_device = OwnedArray::empty(source.dtype, source.shape, device);
  upload(on_device.array, on_host.array);
  return on_device;
}

std::vector<OwnedArray> download(std::span<const Array> arrays) {
  std::vector<OwnedArray> copies;
  for (const Array& array : arrays) copies.push_back({array, nullptr});
  for (const OwnedArray& copy : copies) {
    if (copy.array.device) download_from(copy.array.device, arrays, copies);
  }
  return copies;
}

OwnedArray download(const Array& array) { return download(std::span(&array, 1)).front(); }

void upload(const Array& array, const Array& host_copy) {
  if (host_copy.device || host_copy.dtype != array.dtype || host_copy.shape != array.shape ||
      host_copy.strides != array.strides) {
    refuse("host_copy must be a host array with the dtype, shape and strides of array");
  }
  if (!array.device) {
    if (array.data != host_copy.data) copy_entries(array, host_copy);
    return;
  }
  const Array target = ascending(array);
  const Entries entries(target);
  const Index item = item_size(array.dtype);
  const auto send = [&](std::byte* address, Index count) {
    const Index offset = address - static_cast<std::byte*>(array.data);
    array.device->upload(address, static_cast<std::byte*>(host_copy.data) + offset, count * item);
  };
  entries.for_each_run(0, target.size(), [&](std::byte* run, Index length) {
    if (entries.step() == item) return send(run, length);
    for (Index i = 0; i < length; ++i) send(run + i * entries.step(), 1);
  });
}

namespace detail {

void HostCall::add(const Array& array, bool written) {
  arrays_.push_back(array);
  written_.push_back(written);
}

void HostCall::copy_in() {
  copies_ = download(arrays_);
  for (const OwnedArray& copy : copies_) views_.push_back(copy.array);
}

void HostCall::copy_back() const {
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    if (written_[i]) upload(arrays_[i], copies_[i].array);
  }
}

}  // namespace detail
}  // namespace gradcheck
