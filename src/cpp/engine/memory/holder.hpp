// An array that only some of several processes hold, as in a sharded model.
//
// Every process runs the same check on the same list of variables. A pass over an array is made by
// those that hold it, and one of them tells the others the sums. So all take the same decisions,
// and no entry travels but the few that are looked at alone.
#pragma once

#include "engine/memory/backend.hpp"

namespace gradcheck {

class Holder final : public Device, Backend {
 public:
  // Overwrites the bytes, in every process, with those of the one that speaks for the array.
  using Broadcast = std::function<void(std::span<std::byte>)>;

  // An array that is held here is in host memory. The memory of any other is never touched.
  Holder(bool is_here, Broadcast broadcast) : is_here_(is_here), broadcast_(std::move(broadcast)) {}

  Buffer allocate(std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void upload(void* device, const void* host, std::size_t bytes) override;
  bool adopts_host_memory() const override { return true; }
  Backend* engine_backend() override { return this; }

 private:
  void copy(const Operand& to, const Operand& from, Interval entries) override;
  bool equal(const Operand& a, const Operand& b, Interval entries) override;
  void read(const Operand& from, Interval entries, double* out) override;
  void pick(const Operand& from, std::span<const Index> ordinals, double* out) override;
  Survey survey(const Operand& values, Interval entries) override;
  Discrepancy differ(const Operand& a, const Operand& b, Allowance allowance,
                     Interval entries) override;
  void move(const MoveTask& task, Interval entries, Index bin_size,
            std::span<Motion> bins) override;

  // Every process holds the outputs of f.
  void draw(const UpstreamRule& rule, const OutputTask& task) override { host_.draw(rule, task); }
  void compare(const OutputTask& task, Index bin_size, std::span<Change> bins) override {
    host_.compare(task, bin_size, bins);
  }

  template <class T>
  T agreed(T value) {
    broadcast_(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  const bool is_here_;
  const Broadcast broadcast_;
  Backend& host_ = backend_for({});
};

}  // namespace gradcheck
