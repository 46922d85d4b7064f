#include "support/page_faults.hpp"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <utility>
#include <vector>

namespace gradcheck {
namespace {

std::vector<FaultListener*> listeners;
struct sigaction earlier_segv, earlier_bus;
std::atomic<long> forks = 0;

struct sigaction& earlier_for(int signal) { return signal == SIGSEGV ? earlier_segv : earlier_bus; }

void pass_on(int signal, siginfo_t* info, void* context) {
  const struct sigaction& earlier = earlier_for(signal);
  if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(signal, info, context);
  if (earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN)
    return earlier.sa_handler(signal);
  ::signal(signal, SIG_DFL);
  raise(signal);
}

void on_fault(int signal, siginfo_t* info, void* context) {
  // A later handler, such as Python's faulthandler, passes a signal on by raising it. The access
  // is then made again, and comes here with its address.
  if (info->si_code <= 0 && info->si_pid == getpid()) return;
  const int error = errno;
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  bool is_resolved = false;
  if (info->si_code > 0) {
    const std::lock_guard lock(fault_mutex());
    // Its listener may have just left, and made it accessible. So it gets a second try.
    static const std::byte* unknown = nullptr;
    is_resolved = resolve_fault(address) || std::exchange(unknown, address) != address;
  }
  errno = error;
  if (!is_resolved) pass_on(signal, info, context);
}

// From a file of /proc, whose lines are of the form "key: number".
unsigned long long field_of(const std::filesystem::path& path, std::string_view key, int base) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return std::stoull(line.substr(key.size()), nullptr, base);
  }
  return 0;
}

void prepare_for_forks() {
  static std::once_flag once;
  std::call_once(once, [] {
    const auto before = [] {
      fault_mutex().lock();
      ++forks;
      std::ranges::for_each(listeners, &FaultListener::before_fork);
    };
    // The child's thread has another id, and so could not unlock it.
    const auto in_child = [] { new (&fault_mutex()) std::recursive_mutex; };
    pthread_atfork(before, [] { fault_mutex().unlock(); }, in_child);
  });
}

}  // namespace

std::recursive_mutex& fault_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

void listen_to_faults(FaultListener* listener) {
  prepare_for_forks();
  const std::lock_guard lock(fault_mutex());
  listeners.push_back(listener);
  struct sigaction ours{}, current{};
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  for (int signal : {SIGSEGV, SIGBUS}) {
    sigaction(signal, &ours, &current);
    if (current.sa_sigaction != on_fault) earlier_for(signal) = current;
  }
}

void stop_listening(FaultListener* listener) {
  const std::lock_guard lock(fault_mutex());
  std::erase(listeners, listener);
  if (!listeners.empty()) return;
  for (int signal : {SIGSEGV, SIGBUS}) {
    struct sigaction current{};
    sigaction(signal, nullptr, &current);
    if (current.sa_sigaction == on_fault) sigaction(signal, &earlier_for(signal), nullptr);
  }
}

bool resolve_fault(const std::byte* address) {
  const std::lock_guard lock(fault_mutex());
  return std::ranges::any_of(listeners, [&](FaultListener* one) { return one->resolve(address); });
}

bool some_thread_blocks_faults() {
  // The C library blocks signal 32 too, and only for the moment in which a thread starts or ends.
  constexpr unsigned long long faults = 1ULL << (SIGSEGV - 1), passing = 1ULL << 31;
  std::error_code no_proc;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", no_proc)) {
    const auto blocked = field_of(task.path() / "status", "SigBlk:", 16);
    if ((blocked & faults) && !(blocked & passing)) return true;
  }
  return false;
}

long writes_by_this_thread() {
  return static_cast<long>(field_of("/proc/thread-self/io", "syscw:", 10));
}

long forks_so_far() { return forks; }

}  // namespace gradcheck
