// Learning of the first touch of a page that has been made inaccessible.
#pragma once

#include <mutex>

namespace gradcheck {

class FaultListener {
 public:
  // Makes the address accessible, if it is this listener's. It runs inside a signal handler, but
  // for an access to an array, which never comes from inside the allocator.
  virtual bool resolve(const std::byte* address) = 0;

  virtual void before_fork() = 0;

 protected:
  ~FaultListener() = default;
};

// Held while a listener runs. It is recursive, since one may touch another's pages.
std::recursive_mutex& fault_mutex();

// SIGSEGV and SIGBUS are handled while there is a listener. Other faults go to the earlier handler.
void listen_to_faults(FaultListener* listener);
void stop_listening(FaultListener* listener);

bool resolve_fault(const std::byte* address);  // false if it is no listener's

// The kernel kills the process for a fault on such a thread, and asks no handler.
bool some_thread_blocks_faults();

// A system call that reads a closed page fails without a fault. These count those that may have.
long writes_by_this_thread();

// A child's faults are resolved too, but its parent never hears of them.
long forks_so_far();

}  // namespace gradcheck
