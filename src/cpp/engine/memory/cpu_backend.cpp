#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "engine/memory/backend.hpp"
#include "engine/memory/blocks.hpp"
#include "kernels/probe_loops.hpp"
#include "support/parallel.hpp"

namespace gradcheck {
namespace {

// The unit of work of a thread. It is fixed, so sums do not depend on how many threads there are.
constexpr Index chunk_size = 64 * block_size;

alignas(64) constexpr double zeros[block_size] = {};

// Blocks end at multiples of the block size, and so never cross a multiple of 2^32.
template <class Sums, class Visit>
Sums sum_blocks(Interval entries, Visit& visit) {
  Sums sums;
  for (Index begin = entries.begin; begin < entries.end;) {
    const Index end = std::min(entries.end, (begin / block_size + 1) * block_size);
    sums.add(visit(Interval{begin, end}));
    begin = end;
  }
  return sums;
}

template <class Sums, class Visit>
void sum_into_bins(Interval entries, Index bin_size, std::span<Sums> bins, Visit visit) {
  if (entries.size() == 0) return;
  if (bins.size() == 1 && entries.size() <= chunk_size) {
    return bins[0].add(sum_blocks<Sums>(entries, visit));
  }
  // A task is one chunk of a large bin, or several small bins.
  const Index chunks = (bin_size + chunk_size - 1) / chunk_size;
  const Index per_task = std::max<Index>(1, chunk_size / bin_size);
  std::vector<Sums> pieces(bins.size() * chunks);
  const Index count = std::ssize(pieces);
  parallel_for((count + per_task - 1) / per_task, threads_for(entries.size()), [&](Index task) {
    for (Index piece = task * per_task; piece < std::min(count, (task + 1) * per_task); ++piece) {
      const Index bin = entries.begin + piece / chunks * bin_size;
      const Index begin = bin + piece % chunks * chunk_size;
      const Index end = std::min({begin + chunk_size, bin + bin_size, entries.end});
      pieces[piece] = sum_blocks<Sums>({begin, end}, visit);
    }
  });
  for (Index piece = 0; piece < count; ++piece) bins[piece / chunks].add(pieces[piece]);
}

template <class Visit>
auto sum_over(Interval entries, Visit visit) {
  decltype(visit(entries)) sums;
  sum_into_bins(entries, entries.size(), std::span(&sums, 1), visit);
  return sums;
}

struct Count {
  Index value = 0;
  void add(Count other) { value += other.value; }
};

class OutputBlocks {
 public:
  OutputBlock load(const OutputTask& task, Interval entries) {
    OutputBlock block{task.base ? base_.load_doubles({task.base}, entries) : zeros, {}};
    for (int k = 0; k < max_points; ++k) {
      block.points[k] = task.points[k] == task.base
                            ? block.base
                            : points_[k].load_doubles({task.points[k]}, entries);
    }
    return block;
  }

 private:
  Block base_, points_[max_points];
};

int count(Interval block) { return static_cast<int>(block.size()); }
const ProbeLoops& loops() { return GRADCHECK_ACTIVE(probe_loops); }

class CpuBackend final : public Backend {
 public:
  void copy(const Operand& to, const Operand& from, Interval entries) override {
    if (!to.array) return;
    sum_over(entries, [&](Interval block) {
      Block source;
      Block::store(to, block, source.load_as(to.array->dtype, from, block));
      return Count{};
    });
  }

  bool equal(const Operand& a, const Operand& b, Interval entries) override {
    const auto differing = sum_over(entries, [&](Interval block) {
      Block first, second;
      return Count{std::memcmp(first.load(a, block), second.load_as(a.array->dtype, b, block),
                               block.size() * item_size(a.array->dtype)) != 0};
    });
    return differing.value == 0;
  }

  void read(const Operand& from, Interval entries, double* out) override {
    sum_over(entries, [&](Interval block) {
      Block source;
      const double* values = source.load_doubles(from, block);
      std::copy_n(values ? values : zeros, block.size(), out + (block.begin - entries.begin));
      return Count{};
    });
  }

  Survey survey(const Operand& from, Interval entries) override {
    return sum_over(entries, [&](Interval block) {
      Block source;
      const double* values = source.load_doubles(from, block);
      // Most of a table's gradient is zero, and a comparison is quicker than the sums.
      const bool blank = !values || std::memcmp(values, zeros, block.size() * sizeof(double)) == 0;
      return blank ? Survey{} : loops().survey(values, count(block));
    });
  }

  Discrepancy differ(const Operand& a, const Operand& b, Allowance allowance,
                     Interval entries) override {
    return sum_over(entries, [&](Interval block) {
      Block first, second;
      const double *one = first.load_doubles(a, block), *other = second.load_doubles(b, block);
      if (!one && !other) return Discrepancy{};
      return loops().differ(one ? one : zeros, other ? other : zeros, allowance, count(block));
    });
  }

  void draw(const UpstreamRule& rule, const OutputTask& task) override {
    sum_over({0, task.base->size()}, [&](Interval block) {
      OutputBlocks outputs;
      loops().draw(task.base->dtype, rule, task.rule, outputs.load(task, block),
                   static_cast<double*>(task.upstream->data) + block.begin, block.begin,
                   count(block));
      return Count{};
    });
  }

  void move(const MoveTask& task, Interval entries, Index bin_size,
            std::span<Motion> bins) override {
    const bool needs_claim = task.measure || !task.rule.step.is_plain();
    sum_into_bins(entries, bin_size, bins, [&](Interval block) {
      Block x, claims, out;
      const double* claim = needs_claim ? claims.load_doubles(task.claim, block) : nullptr;
      void* written = out.prepare(task.out, block);
      const Motion motion =
          loops().move(task.dtype, task.rule, x.load_as(task.dtype, task.x, block),
                       needs_claim && !claim ? zeros : claim, written, block.begin, count(block));
      Block::store(task.out, block, written);
      return motion;
    });
  }

  void compare(const OutputTask& task, Index bin_size, std::span<Change> bins) override {
    sum_into_bins({0, task.upstream->size()}, bin_size, bins, [&](Interval block) {
      OutputBlocks outputs;
      return loops().compare(task.rule, outputs.load(task, block),
                             static_cast<const double*>(task.upstream->data) + block.begin,
                             count(block));
    });
  }
};

}  // namespace

Backend& backend_for(const Array& array) {
  static CpuBackend cpu;
  if (!array.device) return cpu;
  if (Backend* own = array.device->engine_backend()) return *own;
  throw std::invalid_argument("an array is on a device that has no kernels; use exec_via_cpu");
}

}  // namespace gradcheck
