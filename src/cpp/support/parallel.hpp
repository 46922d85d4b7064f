#pragma once

#include <gradcheck/array.hpp>

#include <functional>

namespace gradcheck {

// Calls task(0) ... task(count - 1) in any order on up to `threads` threads, the caller's among
// them, and rethrows the first exception. Tasks that each fill their own slot, added up in order
// afterwards, give sums that do not depend on the thread count.
void parallel_for(Index count, int threads, const std::function<void(Index)>& task);

// How many threads are worth starting for a pass over this many entries.
int threads_for(Index entries);

}  // namespace gradcheck
