// Checks the arguments of gradcheck::ops and hands the work to a backend.
#include <gradcheck/ops.hpp>
#include <gradcheck/transfer.hpp>

#include <algorithm>
#include <cmath>
#include <optional>

#include "toolkit/backend.hpp"
#include "toolkit/checks.hpp"
#include "toolkit/elementwise.hpp"
#include "toolkit/entries.hpp"
#include "toolkit/layout.hpp"

namespace gradcheck::toolkit {
namespace {

using ops::Operand;

// The one place where an array's device chooses the code that runs.
const Backend& backend_for(const char* argument, const Array& array) {
  if (!is_real(array.dtype)) {
    refuse(argument, " has dtype ", array.dtype, "; it must be float32 or float64");
  }
  if (!array.device) return host_backend();
  if (const Backend* own = array.device->toolkit_backend()) return *own;
  refuse(argument, " is on a device that has no kernels; call this through exec_via_cpu");
}

const Backend& backend_for_output(const char* argument, const Array& array) {
  if (may_overlap_itself(array)) {
    refuse(argument, " cannot be written: its strides ", array.strides, " make entries overlap");
  }
  return backend_for(argument, array);
}

void require_alike(const char* argument, const Array& array, const Array& out) {
  if (array.dtype != out.dtype) {
    refuse(argument, " has dtype ", array.dtype, " but the output has dtype ", out.dtype);
  }
  if (array.device != out.device) refuse(argument, " and the output are on different devices");
}

void require_matrix(const char* argument, const Array& array) {
  if (array.ndim() != 2) refuse(argument, " has shape ", array.shape, "; it must be a matrix");
}

void require_within(const char* argument, std::span<const Index> indices, Index count,
                    const char* things) {
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= count) {
      refuse<std::out_of_range>(argument, "[", i, "] is ", indices[i], ", but there are ", count,
                                things);
    }
  }
}

void require_no_negative_limit(const Operand& limit) {
  const auto require = [](double value) {
    if (value < 0) refuse("limit is ", value, "; it must not be negative");
  };
  if (!limit.array) return require(limit.number);
  const OwnedArray limits = copy_to(nullptr, *limit.array);
  with_real_type(limits.array.dtype, [&]<class T>(T) {
    std::for_each_n(static_cast<const T*>(limits.array.data), limits.array.size(), require);
  });
}

// An operand as a backend takes it: broadcast, and copied if writing `out` could change it early.
class PreparedInput {
 public:
  PreparedInput(const char* argument, const Operand& operand, const Array& out)
      : input{operand.array, operand.number} {
    if (!operand.array) return;
    const Array& array = *operand.array;
    require_alike(argument, array, out);
    if (!broadcasts_to(array.shape, out.shape)) {
      refuse(argument, " has shape ", array.shape, ", which does not broadcast to the shape ",
             out.shape, " of out");
    }
    const bool is_out =
        array.data == out.data && array.shape == out.shape && array.strides == out.strides;
    if (!is_out && may_overlap(array, out)) {
      copy_ = copy_to(array.device, array);
      input.array = &copy_->array;
    }
    if (array.shape != out.shape) input.array = &view_.emplace(broadcast(*input.array, out.shape));
  }
  PreparedInput(const PreparedInput&) = delete;

  Backend::Input input;

 private:
  std::optional<OwnedArray> copy_;
  std::optional<Array> view_;
};

}  // namespace

void apply(Op op, const Array& out, const Operand& a, const Operand& b) {
  const Signature& signature = signatures[static_cast<int>(op)];
  const Backend& backend = backend_for_output("out", out);
  const PreparedInput first(signature.first, a, out);
  if (!signature.second) return backend.elementwise(op, out, first.input, first.input);
  const PreparedInput second(signature.second, b, out);
  if (op == Op::clip) require_no_negative_limit(b);
  backend.elementwise(op, out, first.input, second.input);
}

Shape result_shape(Op op, const Shape& a, const Shape& b) {
  Shape shape = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  std::transform(shorter.rbegin(), shorter.rend(), shape.rbegin(), shape.rbegin(),
                 [](Index other, Index extent) { return extent == 1 ? other : extent; });
  if (!broadcasts_to(shorter, shape)) {
    const Signature& signature = signatures[static_cast<int>(op)];
    refuse(signature.first, " has shape ", a, " and ", signature.second, " has shape ", b,
           ", which do not broadcast together");
  }
  return shape;
}

}  // namespace gradcheck::toolkit

namespace gradcheck::ops {

using namespace toolkit;

void tanh(Array out, const Operand& a) { apply(Op::tanh, out, a, a); }
void dtanh(Array out, const Operand& y) { apply(Op::dtanh, out, y, y); }
void sigmoid(Array out, const Operand& a) { apply(Op::sigmoid, out, a, a); }
void dsigmoid(Array out, const Operand& y) { apply(Op::dsigmoid, out, y, y); }
void relu(Array out, const Operand& a) { apply(Op::relu, out, a, a); }
void drelu(Array out, const Operand& a) { apply(Op::drelu, out, a, a); }
void exp(Array out, const Operand& a) { apply(Op::exp, out, a, a); }
void log(Array out, const Operand& a) { apply(Op::log, out, a, a); }
void square(Array out, const Operand& a) { apply(Op::square, out, a, a); }
void sqrt(Array out, const Operand& a) { apply(Op::sqrt, out, a, a); }
void clip(Array out, const Operand& a, const Operand& limit) { apply(Op::clip, out, a, limit); }
void inv_sqrt(Array out, const Operand& a, const Operand& b) { apply(Op::inv_sqrt, out, a, b); }
void dropout(Array out, const Operand& p, const Operand& r) { apply(Op::dropout, out, p, r); }
void xe_ll(Array out, const Operand& a, const Operand& b) { apply(Op::xe_ll, out, a, b); }
void xe_dx(Array out, const Operand& a, const Operand& b) { apply(Op::xe_dx, out, a, b); }

double squarenorm(const Array& w) { return backend_for("w", w).squarenorm(w); }

void norm2one(Array w) {
  require_matrix("w", w);
  backend_for_output("w", w).norm2one(w, std::nullopt);
}

void norm2one(Array w, Index row) { norm2one(std::move(w), std::span(&row, 1)); }

void norm2one(Array w, std::span<const Index> rows) {
  require_matrix("w", w);
  require_within("rows", rows, w.shape[0], " rows in w");
  std::vector<Index> distinct(rows.begin(), rows.end());
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  backend_for_output("w", w).norm2one(w, distinct);
}

void random(Array w, double low, double high, std::uint64_t seed) {
  const auto& backend = backend_for_output("w", w);
  const auto interval = with_real_type(w.dtype, [&]<class T>(T) {
    const T from = T(low), to = T(high);
    return Interval<double>{from, to - from, std::nextafter(to, from)};
  });
  if (low > high) refuse("low is ", low, " and high is ", high, ", so the interval is empty");
  if (!std::isfinite(interval.width)) {
    refuse("low is ", low, " and high is ", high, "; their difference must be finite in ", w.dtype);
  }
  backend.random(w, interval, seed);
}

void assign(Array w, const Operand& value) {
  const auto& backend = backend_for_output("w", w);
  if (value.array && value.array->ndim() > 0 && value.array->shape != w.shape) {
    refuse("value has shape ", value.array->shape, " but w has shape ", w.shape);
  }
  backend.assign(w, PreparedInput("value", value, w).input);
}

void assign(std::span<const Array> ws, double value) {
  for (std::size_t i = 0; i < ws.size(); ++i) {
    backend_for_output(("w[" + text(i) + "]").c_str(), ws[i]);  // before the first is written
  }
  for (const Array& w : ws) assign(w, value);
}

void select_elements(Array out, const Array& table, const Array& ids) {
  const auto& backend = backend_for_output("out", out);
  require_matrix("table", table);
  require_alike("table", table, out);
  const Shape vector{table.shape[0]}, column{table.shape[0], 1};
  if (out.shape != vector && out.shape != column) {
    refuse("out has shape ", out.shape, " but table has ", vector[0], " rows");
  }
  if (ids.shape != vector) {
    refuse("ids has shape ", ids.shape, " but table has ", vector[0], " rows");
  }
  const std::vector<Index> columns = read_integers("ids", ids);
  require_within("ids", columns, table.shape[1], " columns in table");
  backend.select_elements({out.data, out.dtype, vector, {out.strides[0]}, out.device}, table,
                          columns);
}

}  // namespace gradcheck::ops
