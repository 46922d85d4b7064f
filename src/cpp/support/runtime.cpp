#include <gradcheck/runtime.hpp>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

#include "kernels/isa.hpp"

namespace gradcheck {
namespace {

constexpr const char* isa_names[] = {"baseline", "avx2", "avx512"};

int available_cpus() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

Isa best_isa() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    return Isa::avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Isa::avx2;
#endif
  return Isa::baseline;
}

struct Settings {
  std::atomic<int> threads = available_cpus();
  std::atomic<Isa> isa = best_isa();
};

Settings& settings() {
  static Settings instance;
  return instance;
}

}  // namespace

int num_threads() { return settings().threads; }

void set_num_threads(int count) {
  if (count < 1) {
    throw std::invalid_argument("the thread count is " + std::to_string(count) +
                                "; it must be at least 1");
  }
  settings().threads = count;
}

Isa active_isa() { return settings().isa; }

std::vector<std::string> instruction_sets() {
  return {isa_names, isa_names + static_cast<int>(best_isa()) + 1};
}

std::string instruction_set() { return isa_names[static_cast<int>(active_isa())]; }

void set_instruction_set(const std::string& name) {
  const auto names = instruction_sets();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw std::invalid_argument("this CPU has no instruction set '" + name + "'; its best is '" +
                                names.back() + "'");
  }
  settings().isa = static_cast<Isa>(found - names.begin());
}

}  // namespace gradcheck
