// Moving arrays between the host and a device.
#pragma once

#include <gradcheck/array.hpp>
#include <gradcheck/device.hpp>

#include <span>
#include <vector>

namespace gradcheck {

// An array, and the memory that keeps it valid.
struct OwnedArray {
  Array array;
  Buffer memory;

  // Packed and uninitialised.
  static OwnedArray empty(DType dtype, Shape shape, Device* device = nullptr);
};

// A packed copy on `device`, or on the host if that is null.
OwnedArray copy_to(Device* device, const Array& source);

// Host copies of device arrays, with the same strides. Arrays that share memory on the device share
// it on the host too. Host arrays stand for themselves.
std::vector<OwnedArray> download(std::span<const Array> arrays);
OwnedArray download(const Array& array);

// Writes a copy made by download() back. Only the array's own entries are written, not the gaps
// between them.
void upload(const Array& array, const Array& host_copy);

}  // namespace gradcheck
