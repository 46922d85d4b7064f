// The sum of x * tanh(x), with the signatures that gx.native takes.
#pragma once

#include <cstdint>

extern "C" double loss_float64(const double* x, std::int64_t n, void* data);
extern "C" float loss_float32(const float* x, std::int64_t n, void* data);
