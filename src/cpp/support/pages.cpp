#include "support/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "support/parallel.hpp"

namespace gradcheck::pages {
namespace {

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

int flags_of(Permission permission) {
  return permission == none ? PROT_NONE : permission == read ? PROT_READ : PROT_READ | PROT_WRITE;
}

Index rounded_up(Index bytes) { return (bytes + size() - 1) / size() * size(); }

// After mlockall, a mapping that is accessible from the start would be filled from the start.
Buffer map(Index bytes, int flags, int descriptor, Index offset) {
  void* address = mmap(nullptr, bytes, PROT_NONE, flags, descriptor, offset);
  if (address == MAP_FAILED) return nullptr;
  const Buffer mapping(address, [bytes](void* memory) { munmap(memory, bytes); });
  munlock(address, bytes);
  return allow(static_cast<std::byte*>(address), bytes, all) ? mapping : nullptr;
}

}  // namespace

Index size() {
  static const Index bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

std::byte* start_of(void* address) {
  return static_cast<std::byte*>(address) - reinterpret_cast<std::uintptr_t>(address) % size();
}

Index distance_to_align(const void* address, const void* like) {
  const auto difference =
      reinterpret_cast<std::uintptr_t>(like) - reinterpret_cast<std::uintptr_t>(address);
  return static_cast<Index>(difference % huge_page);
}

Buffer reserve(Index bytes, const void* like) {
  const Buffer mapping = map(bytes + huge_page, anonymous, -1, 0);
  if (!mapping) return nullptr;
  return {mapping, static_cast<std::byte*>(mapping.get()) + distance_to_align(mapping.get(), like)};
}

Buffer map_privately(int descriptor, Index offset, Index bytes) {
  const Index lead = offset % size();
  const Buffer mapping = map(lead + bytes, MAP_PRIVATE | MAP_NORESERVE, descriptor, offset - lead);
  return mapping ? Buffer(mapping, static_cast<std::byte*>(mapping.get()) + lead) : nullptr;
}

void prefer_huge([[maybe_unused]] std::byte* place, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes >= huge_page) madvise(start_of(place), bytes, MADV_HUGEPAGE);
#endif
}

bool allow(std::byte* place, Index bytes, Permission permission) {
  return mprotect(place, bytes, flags_of(permission)) == 0;
}

bool replace(std::byte* place, Index bytes, Permission permission) {
  if (mmap(place, bytes, PROT_NONE, anonymous | MAP_FIXED, -1, 0) == MAP_FAILED) return false;
  munlock(place, bytes);
  return permission == none || allow(place, bytes, permission);
}

bool drop([[maybe_unused]] std::byte* place, [[maybe_unused]] Index bytes) {
#ifdef __linux__  // elsewhere, MADV_DONTNEED keeps what was written
  std::byte* const start = start_of(place);
  const Index length = rounded_up(bytes + (place - start));
  return madvise(start, length, MADV_DONTNEED) == 0 ||
         (munlock(start, length) == 0 && madvise(start, length, MADV_DONTNEED) == 0);
#else
  return false;
#endif
}

void copy(std::byte* to, const std::byte* from, Index bytes) {
  prefer_huge(to, bytes);
  parallel_for((bytes + huge_page - 1) / huge_page, threads_for(bytes / 32), [&](Index block) {
    const Index begin = block * huge_page;
    std::memcpy(to + begin, from + begin, std::min(huge_page, bytes - begin));
  });
}

}  // namespace gradcheck::pages
