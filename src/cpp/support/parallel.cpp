#include "support/parallel.hpp"

#include <gradcheck/runtime.hpp>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

namespace gradcheck {

int threads_for(Index entries) {
  // Starting a thread takes about as long as a pass over this many entries.
  constexpr Index entries_per_thread = 1 << 16;
  return static_cast<int>(std::clamp<Index>(entries / entries_per_thread, 1, num_threads()));
}

// Threads live for one call. A pool would not survive fork(), which data loaders rely on.
void parallel_for(Index count, int threads, const std::function<void(Index)>& task) {
  if (threads <= 1 || count <= 1) {
    for (Index i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<Index> next = 0;
  std::exception_ptr error;
  std::once_flag failed;
  const auto work = [&] {
    try {
      for (Index i = next++; i < count; i = next++) task(i);
    } catch (...) {
      std::call_once(failed, [&] { error = std::current_exception(); });
      next = count;
    }
  };
  std::vector<std::thread> others;
  try {
    for (Index i = 1; i < std::min<Index>(threads, count); ++i) others.emplace_back(work);
  } catch (const std::system_error&) {
    // Out of threads: those that did start share the work.
  }
  work();
  for (auto& thread : others) thread.join();
  if (error) std::rethrow_exception(error);
}

}  // namespace gradcheck
