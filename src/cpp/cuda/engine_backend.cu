// The engine's passes on a GPU. Each has finished when it returns, so f sees what was written
// whichever stream it uses.
#include "cuda/operands.cuh"
#include "cuda/passes.cuh"

namespace gradcheck::cuda {
namespace {

GRADCHECK_DEVICE std::uint32_t bits_at(std::uint64_t key, Index ordinal) {
  return random_bits(key_at(key, ordinal), static_cast<std::uint32_t>(ordinal));
}

template <class Word>
struct Copy {
  View to, from;
  GRADCHECK_DEVICE void operator()(Index i) const { to.store(i, from.stored<Word>(i)); }
};

template <class Word>
struct CountDifferences {
  View a, b;
  GRADCHECK_DEVICE Total operator()(Index i) const {
    return {a.stored<Word>(i) != b.stored<Word>(i) ? 1. : 0.};
  }
};

// For `to` and `a` of a wider type than the other operand, which is widened exactly.
template <class Wide>
struct CopyWidened {
  View to, from;
  GRADCHECK_DEVICE void operator()(Index i) const { to.store(i, static_cast<Wide>(from.value(i))); }
};

struct CountWidenedDifferences {
  View a, b;
  GRADCHECK_DEVICE Total operator()(Index i) const {
    return {same_bits<std::uint64_t>(a.value(i)) != same_bits<std::uint64_t>(b.value(i)) ? 1. : 0.};
  }
};

struct Differ {
  View a, b;
  Allowance allowance;
  GRADCHECK_DEVICE Discrepancy operator()(Index i) const {
    return Discrepancy::of(a.value(i), b.value(i), allowance);
  }
};

struct Read {
  View from;
  double* out;
  GRADCHECK_DEVICE void operator()(Index i) const { out[i] = from.value(i); }
};

struct TakeSurvey {
  View from;
  GRADCHECK_DEVICE Survey operator()(Index i) const { return Survey::of(from.value(i)); }
};

template <class Format>
struct Move {
  MoveRule rule;
  Index first;
  View x, claim, out;
  bool widens;

  GRADCHECK_DEVICE Motion operator()(Index i) const {
    const double g = claim.value(i);
    using Storage = typename Format::Storage;
    const Storage from = widens ? static_cast<Storage>(x.value(i)) : x.stored<Storage>(i);
    const auto moved = move_entry<Format, false>(rule, from, g, bits_at(rule.step.key, first + i));
    out.store(i, moved.value);
    return Motion::of(g, moved.distance);
  }
};

// The common case: a plain step, on entries that lie next to one another and share a key.
template <class Format, bool measure>
struct PackedMove {
  using Storage = typename Format::Storage;
  struct Entry {
    Storage x, claim;
  };
  static constexpr int depth = sizeof(Storage) == 8 ? 4 : 8;

  MoveRule rule;
  std::uint64_t key;
  std::uint32_t counter;
  const Storage *x, *claim;
  Storage* out;

  GRADCHECK_DEVICE Entry load(Index i) const { return {x[i], measure ? claim[i] : Storage{}}; }

  GRADCHECK_DEVICE auto operator()(Index i, Entry entry) const {
    const double g = Format::widen(entry.claim);
    const std::uint32_t bits = random_bits(key, counter + static_cast<std::uint32_t>(i));
    const auto moved = move_entry<Format, true>(rule, entry.x, g, bits);
    out[i] = moved.value;
    if constexpr (measure) return Motion::of(g, moved.distance);
  }
};

// False, with nothing done, if the task is not the common case.
template <class Format>
bool move_packed(Job& job, const MoveTask& task, Interval entries, Index bin_size,
                 std::span<Motion> bins) {
  using Storage = typename Format::Storage;
  const auto* x = static_cast<const Storage*>(adjacent(job, task.x, entries));
  const auto* claim = static_cast<const Storage*>(adjacent(job, task.claim, entries));
  auto* out = static_cast<Storage*>(adjacent(job, task.out, entries));
  const std::uint64_t key = key_at(task.rule.step.key, entries.begin);
  const auto counter = static_cast<std::uint32_t>(entries.begin);
  if (!x || !out || !task.rule.step.is_plain() || task.rule.tangent_gain != 0 ||
      key != key_at(task.rule.step.key, entries.end - 1)) {
    return false;
  }
  if (!task.measure) {
    for_each(job, entries.size(), PackedMove<Format, false>{task.rule, key, counter, x, {}, out});
    job.wait();
    return true;
  }
  if (!claim || task.claim.array->dtype != task.x.array->dtype) return false;
  sum_into(job, bins, entries.size(), bin_size,
           PackedMove<Format, true>{task.rule, key, counter, x, claim, out});
  return true;
}

// One output, at x and along the stencil.
struct Samples {
  struct Packed {
    const void* values = nullptr;
    DType dtype = DType::float64;
    GRADCHECK_DEVICE double operator[](Index i) const { return widen(dtype, values, i); }
  };

  CompareRule rule;
  Packed base, points[max_points];

  template <int count>
  GRADCHECK_DEVICE Response response(Index i) const {
    double values[max_points];
    GRADCHECK_UNROLL
    for (int k = 0; k < max_points; ++k) values[k] = k < count ? points[k][i] : 0;
    return respond<count>(rule, base[i], values);
  }
};

Samples samples_of(const Job& job, const OutputTask& task) {
  const auto packed = [&](const Array* array) {
    return array ? Samples::Packed{data_of(job, *array), array->dtype} : Samples::Packed{};
  };
  Samples samples{task.rule, packed(task.base), {}};
  std::ranges::transform(task.points, samples.points, packed);
  return samples;
}

template <class Format>
struct Draw {
  UpstreamRule rule;
  Samples samples;
  double* upstream;

  GRADCHECK_DEVICE void operator()(Index i) const {
    const Response response =
        rule.balanced ? samples.response<max_points>(i) : samples.response<0>(i);
    upstream[i] = upstream_of<Format>(rule, samples.base[i], response, bits_at(rule.key, i));
  }
};

struct Compare {
  Samples samples;
  const double* upstream;

  GRADCHECK_DEVICE Change operator()(Index i) const {
    const bool is_long = samples.rule.stencil.points > 2;
    return Change::of(is_long ? samples.response<max_points>(i) : samples.response<2>(i),
                      upstream[i]);
  }
};

class EngineBackend final : public Backend {
 public:
  explicit EngineBackend(Gpu& gpu) : gpu_(gpu) {}

  void copy(const Operand& to, const Operand& from, Interval entries) override {
    if (entries.size() == 0 || !to.array) return;
    Job job(gpu_);
    void* target = adjacent(job, to, entries);
    const void* source = adjacent(job, from, entries);
    const bool widens = to.array->dtype != from.array->dtype;
    Views view(job, entries);
    if (widens && to.array->dtype == DType::float64) {
      for_each(job, entries.size(), CopyWidened<double>{view(to), view(from)});
    } else if (widens) {
      for_each(job, entries.size(), CopyWidened<float>{view(to), view(from)});
    } else if (target && source) {
      job.copy(target, source, entries.size() * item_size(to.array->dtype));
    } else {
      with_word(to.array->dtype, [&]<class Word>(Word) {
        for_each(job, entries.size(), Copy<Word>{view(to), view(from)});
      });
    }
    job.wait();
  }

  bool equal(const Operand& a, const Operand& b, Interval entries) override {
    if (entries.size() == 0) return true;
    Job job(gpu_);
    Views view(job, entries);
    if (a.array->dtype != b.array->dtype) {
      return sum<Total>(job, entries.size(), CountWidenedDifferences{view(a), view(b)}).value == 0;
    }
    return with_word(a.array->dtype, [&]<class Word>(Word) {
      return sum<Total>(job, entries.size(), CountDifferences<Word>{view(a), view(b)}).value == 0;
    });
  }

  void read(const Operand& from, Interval entries, double* out) override {
    if (entries.size() == 0) return;
    Job job(gpu_);
    const Read pass{Views(job, entries)(from), job.scratch<double>(entries.size())};
    for_each(job, entries.size(), pass);
    job.download(out, pass.out, entries.size() * sizeof(double));
  }

  Survey survey(const Operand& values, Interval entries) override {
    if (entries.size() == 0 || !values.array) return {};
    Job job(gpu_);
    return sum<Survey>(job, entries.size(), TakeSurvey{Views(job, entries)(values)});
  }

  Discrepancy differ(const Operand& a, const Operand& b, Allowance allowance,
                     Interval entries) override {
    if (entries.size() == 0) return {};
    Job job(gpu_);
    Views view(job, entries);
    return sum<Discrepancy>(job, entries.size(), Differ{view(a), view(b), allowance});
  }

  void draw(const UpstreamRule& rule, const OutputTask& task) override {
    Job job(gpu_);
    auto* upstream = static_cast<double*>(data_of(job, *task.upstream));
    with_format(task.base->dtype, [&]<class Format>(Format) {
      for_each(job, task.base->size(), Draw<Format>{rule, samples_of(job, task), upstream});
    });
    job.wait();
  }

  void move(const MoveTask& task, Interval entries, Index bin_size,
            std::span<Motion> bins) override {
    if (entries.size() == 0) return;
    Job job(gpu_);
    const bool widens = task.dtype != task.x.array->dtype;
    with_format(task.dtype, [&]<class Format>(Format) {
      if (!widens && move_packed<Format>(job, task, entries, bin_size, bins)) return;
      const bool needs_claim = task.measure || !task.rule.step.is_plain();
      Views view(job, entries);
      sum_into(job, bins, entries.size(), bin_size,
               Move<Format>{task.rule, entries.begin, view(task.x),
                            needs_claim ? view(task.claim) : View{}, view(task.out), widens});
    });
  }

  void compare(const OutputTask& task, Index bin_size, std::span<Change> bins) override {
    Job job(gpu_);
    const auto* upstream = static_cast<const double*>(data_of(job, *task.upstream));
    sum_into(job, bins, task.upstream->size(), bin_size, Compare{samples_of(job, task), upstream});
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::shared_ptr<Backend> make_engine_backend(Gpu& gpu) {
  return std::make_shared<EngineBackend>(gpu);
}

}  // namespace gradcheck::cuda
