#include <gradcheck/device.hpp>

#include <cstdlib>
#include <new>

#include "support/pages.hpp"

namespace gradcheck {

Buffer allocate(Device* device, std::size_t bytes) {
  if (device) return device->allocate(bytes);

  constexpr std::size_t huge_page = pages::huge_page;
  const bool huge = bytes >= 2 * huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : alignof(std::max_align_t), bytes + 1) != 0) {
    throw std::bad_alloc();
  }
  if (huge) pages::prefer_huge(static_cast<std::byte*>(memory), static_cast<Index>(bytes));
  return {memory, std::free};
}

}  // namespace gradcheck
