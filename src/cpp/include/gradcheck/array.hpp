// A non-owning description of n-dimensional memory: the one array type of the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

namespace gradcheck {

class Device;

using Index = std::int64_t;
using Shape = std::vector<Index>;

enum class DType { bfloat16, float16, float32, float64, int32, int64 };

constexpr Index item_size(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
    case DType::float16:
      return 2;
    case DType::float32:
    case DType::int32:
      return 4;
    default:
      return 8;
  }
}

template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::float32;
  } else {
    static_assert(std::is_integral_v<U> && std::is_signed_v<U> && sizeof(U) >= 4,
                  "gradcheck arrays hold float, double, or 32- or 64-bit signed integers");
    return sizeof(U) == 4 ? DType::int32 : DType::int64;
  }
}

struct Array {
  void* data = nullptr;  // the entry whose indices are all zero
  DType dtype = DType::float64;
  Shape shape;
  Shape strides;             // in bytes; may be negative or zero
  Device* device = nullptr;  // null for host memory

  // Entries that follow one another in row-major order.
  static Array packed(void* data, DType dtype, Shape shape, Device* device = nullptr);

  Index ndim() const { return static_cast<Index>(shape.size()); }
  Index size() const;
  bool is_packed() const;

  // The address of the entry at this row-major position.
  std::byte* at(Index flat) const;
};

const char* name(DType dtype);
std::string to_string(const Shape& shape);  // as NumPy prints it: "(3, 4)", "(3,)"

}  // namespace gradcheck
