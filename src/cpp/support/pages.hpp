// The system calls that manage pages of memory. Those that can be refused return false.
#pragma once

#include <gradcheck/array.hpp>
#include <gradcheck/device.hpp>

namespace gradcheck::pages {

#if defined(__linux__) && !defined(__SANITIZE_THREAD__)
constexpr bool can_close = true;
#else
constexpr bool can_close = false;  // it takes mremap
#endif

constexpr Index huge_page = 2 << 20;

enum Permission { none, read, all };

Index size();
std::byte* start_of(void* address);
Index distance_to_align(const void* address, const void* like);  // within a huge page

// Zeros that take memory only once they are written, placed as `like` is within a huge page. With a
// descriptor, a private mapping of that file.
Buffer reserve(Index bytes, const void* like = nullptr);
Buffer map_privately(int descriptor, Index offset, Index bytes);

// Page faults on first touch cost more than the copy that follows, unless the pages are huge.
void prefer_huge(std::byte* place, Index bytes);

bool allow(std::byte* place, Index bytes, Permission permission);
bool replace(std::byte* place, Index bytes, Permission permission);  // with zeros

// Makes a private mapping show its file again.
bool drop(std::byte* place, Index bytes);

void copy(std::byte* to, const std::byte* from, Index bytes);  // on several threads, if it pays

}  // namespace gradcheck::pages
