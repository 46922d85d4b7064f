#pragma once

#include <gradcheck/array.hpp>

#include <optional>
#include <variant>

namespace gradcheck {

// Every entry, in groups: a handful of evaluations whatever the size.
struct Sweep {};

// Entries measured one at a time, for two evaluations each where the claim is right.
struct OneByOne {
  enum class Choice { sample, largest, all };
  Choice choice = Choice::all;
  Index count = 0;
  std::optional<double> step;  // fixes the step of the measurement; it never crosses zero
  double atol = 0;             // an absolute difference that is always allowed
};

using Policy = std::variant<Sweep, OneByOne>;

inline OneByOne sample(Index count) { return {OneByOne::Choice::sample, count, {}, 0}; }
inline OneByOne largest(Index count) { return {OneByOne::Choice::largest, count, {}, 0}; }
inline OneByOne exhaustive() { return {}; }

struct Options {
  Policy policy = Sweep{};
  std::optional<double> rtol{};  // the claim's own allowed error; by default set by its precision
  std::uint64_t seed = 0;
  std::optional<Index> max_evals{};
  std::optional<Index> max_memory{};   // bytes that may be saved or made private at one time
  int workers = 1;                     // threads that call f at once, each with its own copy of x
  std::optional<double> resolution{};  // to be reached, or else the verdict is inconclusive
};

}  // namespace gradcheck
