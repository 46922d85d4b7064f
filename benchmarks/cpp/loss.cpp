#include "loss.hpp"

#include <cmath>

template <class T>
static T loss(const T* x, std::int64_t n) {
  double total = 0;
  for (std::int64_t i = 0; i < n; ++i) total += x[i] * std::tanh(x[i]);
  return static_cast<T>(total);
}

double loss_float64(const double* x, std::int64_t n, void*) { return loss(x, n); }
float loss_float32(const float* x, std::int64_t n, void*) { return loss(x, n); }
