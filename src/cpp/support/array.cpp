#include <gradcheck/array.hpp>

#include <utility>

namespace gradcheck {

Array Array::packed(void* data, DType dtype, Shape shape, Device* device) {
  Shape strides(shape.size());
  Index stride = item_size(dtype);
  for (auto axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return {data, dtype, std::move(shape), std::move(strides), device};
}

Index Array::size() const {
  Index size = 1;
  for (Index extent : shape) size *= extent;
  return size;
}

bool Array::is_packed() const {
  Index stride = item_size(dtype);
  for (auto axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

std::byte* Array::at(Index flat) const {
  auto* address = static_cast<std::byte*>(data);
  if (shape.empty()) return address;
  for (auto axis = shape.size(); axis-- > 1;) {
    address += flat % shape[axis] * strides[axis];
    flat /= shape[axis];
  }
  return address + flat * strides[0];
}

const char* name(DType dtype) {
  constexpr const char* names[] = {"bfloat16", "float16", "float32", "float64", "int32", "int64"};
  return names[static_cast<int>(dtype)];
}

std::string to_string(const Shape& shape) {
  std::string text = "(";
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(shape[axis]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace gradcheck
