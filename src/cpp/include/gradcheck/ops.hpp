// Math kernels for hand-written forward and backward passes, in float32 and float64.
//
// Arrays may have any strides. Inputs are broadcast to the shape of `out`, have its dtype, and may
// overlap it. NaN in gives NaN out. Bad arguments throw std::invalid_argument, and bad indices
// std::out_of_range, before anything is written.
//
// A parameter is const unless it is written, which is how exec_via_cpu tells the two apart.
#pragma once

#include <gradcheck/array.hpp>

#include <cstdint>
#include <span>

namespace gradcheck::ops {

// An array, which must outlive this, or a number.
struct Operand {
  Operand(const Array& values) : array(&values) {}
  Operand(double value) : number(value) {}

  const Array* array = nullptr;
  double number = 0;
};

void tanh(Array out, const Operand& a);
void dtanh(Array out, const Operand& y);  // (1 - y)(1 + y), from the output y
void sigmoid(Array out, const Operand& a);
void dsigmoid(Array out, const Operand& y);  // (1 - y) y, from the output y
void relu(Array out, const Operand& a);
void drelu(Array out, const Operand& a);
void exp(Array out, const Operand& a);
void log(Array out, const Operand& a);
void square(Array out, const Operand& a);
void sqrt(Array out, const Operand& a);

// a, held within +-limit
void clip(Array out, const Operand& a, const Operand& limit = 10.0);
// a / (sqrt(b) + 1e-4)
void inv_sqrt(Array out, const Operand& a, const Operand& b);
// 0 if p > r, else 1 / (1 - p)
void dropout(Array out, const Operand& p, const Operand& r);
// log(a + 1e-10) if b > 0.5, else log(1 - a + 1e-10)
void xe_ll(Array out, const Operand& a, const Operand& b);
// (b - a) / (a (1 - a) + 1e-6), which is only roughly the derivative of xe_ll
void xe_dx(Array out, const Operand& a, const Operand& b);

// The sum of squares, accumulated in double.
double squarenorm(const Array& w);

// Divides rows of a matrix by sqrt(1e-6 + their sum of squares): all, one, or those listed. A row
// that is listed twice is divided once.
void norm2one(Array w);
void norm2one(Array w, Index row);
void norm2one(Array w, std::span<const Index> rows);

// Fills `w` from [low, high). An entry depends on the seed and on its row-major position alone.
void random(Array w, double low = 0, double high = 1, std::uint64_t seed = 0);

// Copies an array of the same shape into `w`, or fills `w`, or each of several, with a number.
void assign(Array w, const Operand& value);
void assign(std::span<const Array> ws, double value);

// out[i] += table[i, ids[i]], where `out` has the shape (n,) or (n, 1).
void select_elements(Array out, const Array& table, const Array& ids);

}  // namespace gradcheck::ops
