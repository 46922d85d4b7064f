#include "engine/memory/holder.hpp"

#include <cstring>

namespace gradcheck {

Buffer Holder::allocate(std::size_t bytes) {
  return gradcheck::allocate(nullptr, is_here_ ? bytes : 0);
}

void Holder::download(void* host, const void* device, std::size_t bytes) {
  if (is_here_) std::memcpy(host, device, bytes);
  broadcast_({static_cast<std::byte*>(host), bytes});
}

void Holder::upload(void* device, const void* host, std::size_t bytes) {
  if (is_here_) std::memcpy(device, host, bytes);
}

void Holder::copy(const Operand& to, const Operand& from, Interval entries) {
  if (is_here_) host_.copy(to, from, entries);
}

bool Holder::equal(const Operand& a, const Operand& b, Interval entries) {
  return agreed(is_here_ && host_.equal(a, b, entries));
}

void Holder::read(const Operand& from, Interval entries, double* out) {
  if (is_here_) host_.read(from, entries, out);
  broadcast_(std::as_writable_bytes(std::span(out, entries.size())));
}

void Holder::pick(const Operand& from, std::span<const Index> ordinals, double* out) {
  if (is_here_) host_.pick(from, ordinals, out);
  broadcast_(std::as_writable_bytes(std::span(out, ordinals.size())));
}

Survey Holder::survey(const Operand& values, Interval entries) {
  return agreed(is_here_ ? host_.survey(values, entries) : Survey{});
}

Discrepancy Holder::differ(const Operand& a, const Operand& b, Allowance allowance,
                           Interval entries) {
  return agreed(is_here_ ? host_.differ(a, b, allowance, entries) : Discrepancy{});
}

void Holder::move(const MoveTask& task, Interval entries, Index bin_size, std::span<Motion> bins) {
  if (is_here_) host_.move(task, entries, bin_size, bins);
  broadcast_(std::as_writable_bytes(bins));
}

}  // namespace gradcheck
