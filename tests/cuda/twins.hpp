// The same array on the host and on a GPU, so that the CPU's result can judge the GPU's.
#pragma once

#include <doctest/doctest.h>

#include <gradcheck/cuda.hpp>
#include <gradcheck/transfer.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "kernels/formats.hpp"

namespace gradcheck {

inline constexpr DType float_types[] = {DType::bfloat16, DType::float16, DType::float32,
                                        DType::float64};

enum class Layout { packed, transposed, gapped, reversed };
inline constexpr Layout layouts[] = {Layout::packed, Layout::transposed, Layout::gapped,
                                     Layout::reversed};

inline void put(const Array& array, Index i, double value) {
  with_format(array.dtype, [&]<class Format>(Format) {
    *reinterpret_cast<typename Format::Storage*>(array.at(i)) = Format::narrow(value);
  });
}

inline std::vector<double> values_of(const Array& array) {
  const OwnedArray copy = copy_to(nullptr, array);
  std::vector<double> values(array.size());
  with_format(array.dtype, [&]<class Format>(Format) {
    const auto* stored = static_cast<typename Format::Storage*>(copy.array.data);
    std::transform(stored, stored + array.size(), values.begin(), Format::widen);
  });
  return values;
}

// Entries are normally distributed, with a zero now and then.
class Twins {
 public:
  Twins(DType dtype, const Shape& shape, Layout layout = Layout::packed, unsigned seed = 0) {
    const Index size = Array::packed(nullptr, dtype, shape).size();
    host_ = OwnedArray::empty(dtype, {layout == Layout::gapped ? 2 * size : size});
    std::mt19937 random(seed);
    std::normal_distribution<double> normal;
    for (Index i = 0; i < host_.array.size(); ++i) {
      put(host_.array, i, random() % 16 == 0 ? 0 : normal(random));
    }
    gpu_ = copy_to(&cuda::device(), host_.array);
    host = arranged(host_.array, shape, layout);
    gpu = arranged(gpu_.array, shape, layout);
  }

  void set(Index i, double value) {
    put(host, i, value);
    gpu.device->upload(gpu.at(i), host.at(i), item_size(host.dtype));
  }

  const Array& on(bool is_gpu) const { return is_gpu ? gpu : host; }

  // Of all the memory, so that a write into a gap shows too. Any NaN equals any other.
  bool agree(double tolerance = 0) const {
    return std::ranges::equal(values_of(host_.array), values_of(gpu_.array), [&](auto a, auto b) {
      if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
      return std::signbit(a) == std::signbit(b) &&
             (a == b || std::abs(a - b) < tolerance * std::abs(a));
    });
  }

  Array host, gpu;

 private:
  static Array arranged(const Array& flat, Shape shape, Layout layout) {
    if (layout == Layout::transposed) std::ranges::reverse(shape);
    Array array = Array::packed(flat.data, flat.dtype, shape, flat.device);
    if (layout == Layout::transposed) {
      std::ranges::reverse(array.shape);
      std::ranges::reverse(array.strides);
    } else if (layout == Layout::gapped) {
      for (Index& stride : array.strides) stride *= 2;
    } else if (layout == Layout::reversed) {
      array.data = static_cast<char*>(array.data) + (shape[0] - 1) * array.strides[0];
      array.strides[0] *= -1;
    }
    return array;
  }

  OwnedArray host_, gpu_;
};

}  // namespace gradcheck
