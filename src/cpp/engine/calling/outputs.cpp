#include "engine/calling/outputs.hpp"

#include <gradcheck/transfer.hpp>

#include <algorithm>
#include <stdexcept>

#include "engine/memory/precision.hpp"

namespace gradcheck {
namespace {

// Rounding errors are uniform within half a unit in the last place, which is 0.5 to 1 epsilon.
constexpr double rounding_spread = 0.25;

Interval all_of(const Array& array) { return {0, array.size()}; }

}  // namespace

Array Outputs::allocate_like(const Array& array, DType dtype) {
  storage_.push_back(allocate(array.device, array.size() * item_size(dtype)));
  return Array::packed(storage_.back().get(), dtype, array.shape, array.device);
}

bool Outputs::fits(std::span<const Array> values) const {
  return std::ranges::equal(values, base_, {}, &Array::shape, &Array::shape);
}

void Outputs::keep(std::vector<Array>& slot, std::span<const Array> values) {
  slot.resize(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    // An f may return a number from the host on one branch, and from a device on another.
    Device* const home = &slot == &base_ ? values[i].device : base_[i].device;
    const auto moved = values[i].device == home ? OwnedArray{} : copy_to(home, values[i]);
    const Array& value = moved.memory ? moved.array : values[i];
    if (!slot[i].data || slot[i].dtype != value.dtype) slot[i] = allocate_like(value, value.dtype);
    backend_for(value).copy({&slot[i]}, {&value}, all_of(value));
  }
}

void Outputs::keep_base(std::span<const Array> values) {
  keep(base_, values);
  for (const Array& output : base_) {
    size_ += output.size();
    upstream_.push_back(allocate_like(output, DType::float64));
  }
}

bool Outputs::keep_point(int point, std::span<const Array> values) {
  if (!fits(values)) return false;
  keep(points_[point], values);
  return true;
}

bool Outputs::equal_base(std::span<const Array> values) const {
  return fits(values) && std::ranges::equal(values, base_, [](const Array& a, const Array& b) {
           return a.dtype == b.dtype && a.device == b.device &&
                  backend_for(a).equal({&a}, {&b}, all_of(a));
         });
}

DType Outputs::dtype() const {
  DType dtype = DType::float64;
  for (const Array& output : base_) dtype = coarser(dtype, output.dtype);
  return dtype;
}

Survey Outputs::survey() const {
  Survey sums;
  for (const Array& output : base_) sums.add(backend_for(output).survey({&output}, all_of(output)));
  return sums;
}

OutputTask Outputs::task(std::size_t output, const Stencil& stencil) const {
  const Precision precision = precision_of(base_[output].dtype);
  OutputTask task{{stencil, rounding_spread * precision.epsilon, precision.tiny}, &base_[output]};
  for (int k = 0; k < max_points; ++k) {
    task.points[k] = k < stencil.points ? &points_[k][output] : task.base;
  }
  task.upstream = &upstream_[output];
  return task;
}

bool Outputs::replace_base(std::span<const Array> values) {
  if (!fits(values)) return false;
  keep(spare_base_, values);
  std::swap(base_, spare_base_);
  return true;
}

void Outputs::copy_upstream(const Outputs& other) { keep(upstream_, other.upstream_); }

void Outputs::draw(UpstreamRule rule, const Stencil& stencil) {
  for (std::size_t i = 0; i < base_.size(); ++i) {
    rule.key = derive_key(rule.key, i);
    backend_for(base_[i]).draw(rule, task(i, stencil));
  }
}

Change Outputs::compare(const Stencil& stencil) const {
  Change change;
  for (std::size_t i = 0; i < base_.size(); ++i) {
    backend_for(base_[i]).compare(task(i, stencil), base_[i].size(), {&change, 1});
  }
  return change;
}

std::vector<Change> Outputs::compare(const Stencil& stencil, Index units, Index group) const {
  std::vector<Change> bins((units + group - 1) / group);
  for (std::size_t i = 0; i < base_.size(); ++i) {
    backend_for(base_[i]).compare(task(i, stencil), base_[i].size() / units * group, bins);
  }
  return bins;
}

bool Outputs::divides_into(Index units) const {
  return std::ranges::all_of(base_,
                             [&](const Array& output) { return output.size() % units == 0; });
}

Change Outputs::weigh(std::span<const Array> values) {
  if (!fits(values)) {
    throw std::invalid_argument("jvp must return arrays shaped like the outputs of f");
  }
  keep(weighed_, values);
  Change sums;
  for (std::size_t i = 0; i < base_.size(); ++i) {
    // Without a base, the one point's difference from it is the value itself.
    const OutputTask sum{{{1, {}, {1}}}, nullptr, {&weighed_[i]}, &upstream_[i]};
    backend_for(base_[i]).compare(sum, base_[i].size(), {&sums, 1});
  }
  return sums;
}

}  // namespace gradcheck
