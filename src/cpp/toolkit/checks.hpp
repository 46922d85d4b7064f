// Saying what is wrong with an argument.
#pragma once

#include <gradcheck/array.hpp>

#include <charconv>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace gradcheck::toolkit {

inline std::string text(const std::string& words) { return words; }
inline std::string text(const Shape& shape) { return to_string(shape); }
inline std::string text(DType dtype) { return name(dtype); }

// The shortest digits that give the number back.
template <class Number>
  requires std::is_arithmetic_v<Number>
std::string text(Number number) {
  char digits[48];
  return {digits, std::to_chars(digits, digits + sizeof digits, number).ptr};
}

template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  throw Error((text(parts) + ...));
}

constexpr bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }
constexpr bool is_real(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }

// Calls body(T{}) with the C++ type of a float32 or float64 array.
template <class Body>
auto with_real_type(DType dtype, const Body& body) {
  return dtype == DType::float32 ? body(float{}) : body(double{});
}

}  // namespace gradcheck::toolkit
