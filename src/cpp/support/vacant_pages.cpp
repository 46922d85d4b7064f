#include "support/vacant_pages.hpp"

#include "support/page_faults.hpp"
#include "support/pages.hpp"

#ifdef __linux__
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <atomic>
#include <memory>
#include <thread>
#include <utility>

namespace gradcheck::pages {
namespace {

std::atomic<bool> may_use_userfaultfd = true;

}  // namespace

void allow_userfaultfd(bool is_allowed) { may_use_userfaultfd = is_allowed; }

#ifdef __linux__

namespace {

uffdio_range range_of(const std::byte* place, Index bytes) {
  return {reinterpret_cast<std::uintptr_t>(place), static_cast<std::uint64_t>(bytes)};
}

constexpr int user_mode_only = 1;  // which needs no privilege

int register_range(std::byte* place, Index bytes, int mode) {
  const auto descriptor = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | mode));
  if (descriptor < 0) return -1;
  uffdio_api api{.api = UFFD_API};
  uffdio_register request{.range = range_of(place, bytes), .mode = UFFDIO_REGISTER_MODE_MISSING};
  if (ioctl(descriptor, UFFDIO_API, &api) == 0 && ioctl(descriptor, UFFDIO_REGISTER, &request) == 0)
    return descriptor;
  close(descriptor);
  return -1;
}

// Nobody waits for this thread, since it may itself be waiting for the lock on faults.
void serve(int descriptor, int stop) {
  for (pollfd events[] = {{descriptor, POLLIN}, {stop, POLLIN}}; !events[1].revents;) {
    uffd_msg fault;
    if (poll(events, 2, -1) < 0 || ::read(descriptor, &fault, sizeof fault) < 0) continue;
    const std::byte* page = start_of(reinterpret_cast<void*>(fault.arg.pagefault.address));
    resolve_fault(page);
    uffdio_range range = range_of(page, size());
    ioctl(descriptor, UFFDIO_WAKE, &range);
  }
  close(descriptor);
  close(stop);
}

bool copy_in(int descriptor, std::byte* place, const std::byte* values, Index bytes) {
  const uffdio_range to = range_of(place, bytes);
  uffdio_copy request{.dst = to.start, .src = range_of(values, bytes).start, .len = to.len};
  return ioctl(descriptor, UFFDIO_COPY, &request) == 0;
}

bool move_in(std::byte* place, Index bytes, const std::function<void(std::byte*)>& write) {
  const Index spare = bytes < huge_page ? 0 : huge_page;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (spare ? 0 : MAP_POPULATE);
  void* mapping = mmap(nullptr, bytes + spare, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapping == MAP_FAILED) return false;
  const Index lead = spare ? distance_to_align(mapping, place) : 0;
  std::byte* const fresh = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  if (spare > lead) munmap(fresh + bytes, spare - lead);
  prefer_huge(fresh, bytes);
  write(fresh);
  if (mremap(fresh, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) != MAP_FAILED) return true;
  munmap(fresh, bytes);
  return false;
}

}  // namespace

bool Vacancy::begin(std::byte* place, Index bytes) {
  if (!replace(place, bytes, all)) return false;
  place_ = place;
  bytes_ = bytes;
  if (may_use_userfaultfd && (stop_ = eventfd(0, EFD_CLOEXEC)) >= 0) {
    descriptor_ = register_range(place, bytes, 0);
    serves_system_calls_ = uses_userfaultfd();
    if (!uses_userfaultfd()) descriptor_ = register_range(place, bytes, user_mode_only);
    if (!uses_userfaultfd()) close(stop_);
  }
  if (!uses_userfaultfd()) return allow(place, bytes, none);
  process_ = getpid();
  std::thread(serve, descriptor_, stop_).detach();
  return true;
}

bool Vacancy::fill(std::byte* place, Index bytes,
                   const std::function<void(std::byte*)>& write) const {
  if (!uses_userfaultfd() || bytes >= huge_page) return move_in(place, bytes, write);
  const auto values = std::make_unique_for_overwrite<std::byte[]>(bytes);
  write(values.get());
  return copy_in(descriptor_, place, values.get(), bytes);
}

void Vacancy::end() {
  if (!uses_userfaultfd() || process_ != getpid()) return;  // a child's descriptor is its parent's
  uffdio_range range = range_of(place_, bytes_);
  ioctl(std::exchange(descriptor_, -1), UFFDIO_UNREGISTER, &range);
  eventfd_write(stop_, 1);
}

#else

bool Vacancy::begin(std::byte*, Index) { return false; }
bool Vacancy::fill(std::byte*, Index, const std::function<void(std::byte*)>&) const {
  return false;
}
void Vacancy::end() {}

#endif

}  // namespace gradcheck::pages
