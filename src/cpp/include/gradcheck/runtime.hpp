// How the kernels use the CPU. No result depends on these settings.
#pragma once

#include <string>
#include <vector>

namespace gradcheck {

// Defaults to the number of CPUs that this process may run on.
int num_threads();
void set_num_threads(int count);

// Those of "baseline", "avx2" and "avx512" that this CPU has. The last one is the default.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void set_instruction_set(const std::string& name);

}  // namespace gradcheck
