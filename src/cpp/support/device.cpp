#include <gradcheck/device.hpp>

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace gradcheck {

Buffer allocate(Device* device, std::size_t bytes) {
  if (device) return device->allocate(bytes);

  // Page faults on first touch cost more than the copy that follows, unless the pages are huge.
  constexpr std::size_t huge_page = 2 << 20;
  const bool huge = bytes >= 2 * huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : alignof(std::max_align_t), bytes + 1) != 0) {
    throw std::bad_alloc();
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {memory, std::free};
}

}  // namespace gradcheck
