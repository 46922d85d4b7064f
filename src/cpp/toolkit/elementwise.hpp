// The elementwise kernels of gradcheck::ops as one function, for callers that choose at run time.
#pragma once

#include <gradcheck/ops.hpp>

#include "kernels/formulas.hpp"

namespace gradcheck::toolkit {

struct Signature {
  const char *name, *first, *second = nullptr;
};

// In the order of Op.
inline constexpr Signature signatures[op_count] = {
    {"tanh", "a"},         {"dtanh", "y"},      {"sigmoid", "a"},       {"dsigmoid", "y"},
    {"relu", "a"},         {"drelu", "a"},      {"exp", "a"},           {"log", "a"},
    {"square", "a"},       {"sqrt", "a"},       {"clip", "a", "limit"}, {"inv_sqrt", "a", "b"},
    {"dropout", "p", "r"}, {"xe_ll", "a", "b"}, {"xe_dx", "a", "b"},
};

// An operation of one input takes it as both `a` and `b`.
void apply(Op op, const Array& out, const ops::Operand& a, const ops::Operand& b);

// The shape that two inputs broadcast to.
Shape result_shape(Op op, const Shape& a, const Shape& b);

}  // namespace gradcheck::toolkit
