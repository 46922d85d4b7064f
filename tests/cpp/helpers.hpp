#pragma once

#include <gradcheck/device.hpp>
#include <gradcheck/transfer.hpp>

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <vector>

namespace gradcheck {

template <class T>
Array view(std::vector<T>& values, Shape shape = {}) {
  if (shape.empty()) shape = {std::ssize(values)};
  return Array::packed(values.data(), dtype_of<T>(), shape);
}

template <class T>
std::vector<T> values_of(const Array& array) {
  const OwnedArray packed = copy_to(nullptr, array);
  const T* first = static_cast<const T*>(packed.array.data);
  return {first, first + array.size()};
}

// Like a GPU, it hands out addresses that the host cannot touch, and refuses copies out of bounds.
class FakeDevice : public Device {
 public:
  Buffer allocate(std::size_t bytes) override {
    void* address = mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    contents_[static_cast<std::byte*>(address)].resize(bytes);
    return {address, [this, bytes](void* freed) {
              contents_.erase(static_cast<std::byte*>(freed));
              munmap(freed, bytes + 1);
            }};
  }

  void download(void* host, const void* device, std::size_t bytes) override {
    std::memcpy(host, find(device, bytes), bytes);
    downloaded += bytes;
  }

  void upload(void* device, const void* host, std::size_t bytes) override {
    std::memcpy(find(device, bytes), host, bytes);
    uploaded += bytes;
    ++uploads;
  }

  void reset_counts() { downloaded = uploaded = uploads = 0; }

  std::size_t downloaded = 0, uploaded = 0, uploads = 0;

 private:
  std::byte* find(const void* device, std::size_t bytes) {
    const auto* address = static_cast<const std::byte*>(device);
    for (auto& [start, content] : contents_) {
      if (start <= address && address + bytes <= start + content.size()) {
        return content.data() + (address - start);
      }
    }
    throw std::out_of_range("a copy reaches outside the device's allocations");
  }

  std::map<const std::byte*, std::vector<std::byte>> contents_;
};

}  // namespace gradcheck
