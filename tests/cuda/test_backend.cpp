// Each of the engine's passes on a GPU, against the same pass on the CPU.
#include <array>
#include <bit>

#include "engine/calling/stencils.hpp"
#include "engine/memory/backend.hpp"
#include "twins.hpp"

namespace gradcheck {
namespace {

const Shape shape{41, 3, 101};  // two blocks' worth, the second not full
constexpr Index size = 41 * 3 * 101;
constexpr Index rows[] = {0, 3, 4, 17, 40}, cols[] = {1, 2, 50, 100};

struct Choice {
  Lattice lattice;
  Interval entries;
};

const Choice choices[] = {
    {{}, {0, size}},
    {{}, {7, size - 5}},
    {{rows, nullptr, 3, 101, 101}, {400, 5 * 303}},
    {{rows, nullptr, 3, 101, 101}, {310, 400}},
    {{nullptr, cols, 3, 101, 4}, {1, 41 * 12}},
    {{rows, cols, 3, 101, 4}, {0, 5 * 12}},
};

// Sums are structs of doubles, which the two add in different orders.
template <class Sums>
void require_close(const std::vector<Sums>& gpu, const std::vector<Sums>& cpu) {
  using Fields = std::array<double, sizeof(Sums) / sizeof(double)>;
  for (std::size_t bin = 0; bin < cpu.size(); ++bin) {
    const auto a = std::bit_cast<Fields>(gpu[bin]), b = std::bit_cast<Fields>(cpu[bin]);
    for (std::size_t k = 0; k < a.size(); ++k) {
      if (a[k] != b[k]) REQUIRE(a[k] == doctest::Approx(b[k]).epsilon(1e-9).scale(1e-6));
    }
  }
}

// Calls pass(is_gpu, bins) for both.
template <class Sums, class Pass>
void require_same_sums(Index count, Index bin_size, Pass pass) {
  std::vector<Sums> gpu((count + bin_size - 1) / bin_size), cpu = gpu;
  pass(true, gpu);
  pass(false, cpu);
  require_close(gpu, cpu);
}

Backend& backend(bool is_gpu) {
  return is_gpu ? *cuda::device().engine_backend() : backend_for({});
}

MoveRule plain_rule() { return {{.key = 99, .size = 0.05}, 1, -1}; }

void require_same_move(const MoveRule& rule, const Twins& x, const Twins& claim, const Twins& out,
                       const Choice& choice, Index bin_size) {
  require_same_sums<Motion>(choice.entries.size(), bin_size, [&](bool is_gpu, auto& bins) {
    const auto operand = [&](const Twins& of) { return Operand{&of.on(is_gpu), choice.lattice}; };
    backend(is_gpu).move({rule, operand(x), operand(claim), operand(out)}, choice.entries, bin_size,
                         bins);
  });
  REQUIRE(out.agree());
}

TEST_CASE("a move writes the CPU's bits in every type, layout and lattice") {
  for (DType dtype : float_types) {
    for (Layout layout : layouts) {
      const Twins x(dtype, shape, layout, 1), claim(dtype, shape, Layout::packed, 2);
      const Twins out(dtype, shape, layout, 3);
      for (const Choice& choice : choices) {
        require_same_move(plain_rule(), x, claim, out, choice, choice.entries.size());
      }
    }
  }
}

TEST_CASE("aimed, partial and tangent steps equal the CPU's, also with a wider claim") {
  Twins x(DType::float32, shape, Layout::packed, 1);
  x.set(5, INFINITY);
  x.set(6, NAN);
  const Twins claim(DType::float64, shape, Layout::packed, 2), out(DType::float32, shape);
  std::vector<MoveRule> rules(9, plain_rule());
  rules[1].step.aim = Aim::claim;
  rules[1].step.claim_gain = 0.5;
  rules[2].step.aim = Aim::scale;
  rules[3].step.aim = Aim::inward;
  rules[4].step.subset = Subset::zeros;
  rules[5].step.subset = Subset::unclaimed;
  rules[6].step.relative = true;
  rules[7].step.density = 0.25;
  rules[8].tangent_gain = 16;
  for (const MoveRule& rule : rules) require_same_move(rule, x, claim, out, choices[0], size);
}

TEST_CASE("bins of any size get the CPU's sums") {
  const Twins x(DType::float32, {30000}), claim(DType::float32, {30000}, Layout::packed, 1);
  const Twins out(DType::float32, {30000});
  for (Index bin_size : {100, 2048, 8193, 29000, 50000}) {
    require_same_move(plain_rule(), x, claim, out, {{}, {3, 30000}}, bin_size);
  }
}

TEST_CASE("a move that is not measured, or not written, does its other half") {
  for (DType dtype : float_types) {
    const Twins x(dtype, shape), claim(dtype, shape, Layout::packed, 1), out(dtype, shape);
    require_same_sums<Motion>(size, size, [&](bool is_gpu, auto& bins) {
      Motion unused;
      const Operand from{&x.on(is_gpu)}, g{&claim.on(is_gpu)};
      backend(is_gpu).move({plain_rule(), from, g, {&out.on(is_gpu)}, false}, {0, size}, size,
                           {&unused, 1});
      backend(is_gpu).move({plain_rule(), from, g, {}}, {0, size}, size, bins);
    });
    CHECK(out.agree());
    CHECK(values_of(out.gpu) != values_of(x.gpu));
  }
}

TEST_CASE("ordinals beyond 32 bits draw the CPU's steps") {
  const Twins x(DType::float32, {size}), claim(DType::float32, {size}), out(DType::float32, {size});
  constexpr Index boundary = Index{1} << 32;
  for (Index first : {boundary / 2 - 100, boundary - 100, 5 * boundary + 1}) {
    require_same_sums<Motion>(size, size, [&](bool is_gpu, auto& bins) {
      const auto operand = [&](const Twins& of) { return Operand{&of.on(is_gpu), {}, first}; };
      backend(is_gpu).move({plain_rule(), operand(x), operand(claim), operand(out)},
                           {first, first + size}, size, bins);
    });
    CHECK(out.agree());
  }
}

TEST_CASE("a sparse claim reads as on the CPU") {
  std::vector<Index> starts{303, 909, 1212, 40 * 303};
  const Twins values(DType::float32, {4, 303});
  const Array host_starts = Array::packed(starts.data(), DType::int64, {4});
  const OwnedArray gpu_starts = copy_to(&cuda::device(), host_starts);
  const Gradient on_gpu{values.gpu, gpu_starts.array, 303}, on_host{values.host, host_starts, 303};
  for (const auto& [lattice, entries] : choices) {
    std::vector<double> found(entries.size()), expected(entries.size());
    backend(true).read(Operand::of(on_gpu, lattice), entries, found.data());
    backend(false).read(Operand::of(on_host, lattice), entries, expected.data());
    CHECK(found == expected);
    CHECK(std::ranges::count(found, 0.) < std::ssize(found));
  }
}

TEST_CASE("copy, equal and survey agree with the CPU") {
  for (DType dtype : float_types) {
    for (Layout layout : layouts) {
      Twins from(dtype, shape, layout, 1);
      from.set(3 * 303 + 2, NAN);
      for (const Choice& choice : choices) {
        Twins to(dtype, shape, Layout::packed, 2);
        const Interval entries = choice.entries;
        require_same_sums<Survey>(1, 1, [&](bool is_gpu, auto& sums) {
          const Operand a{&to.on(is_gpu), choice.lattice}, b{&from.on(is_gpu), choice.lattice};
          CHECK(!backend(is_gpu).equal(a, b, entries));
          backend(is_gpu).copy(a, b, entries);
          CHECK(backend(is_gpu).equal(a, b, entries));
          sums[0] = backend(is_gpu).survey(b, entries);
        });
        REQUIRE(to.agree());
        to.set(choice.lattice.position(entries.end - 1), 77);
        CHECK(
            !backend(true).equal({&to.gpu, choice.lattice}, {&from.gpu, choice.lattice}, entries));
      }
    }
  }
}

TEST_CASE("a wider copy is made, moved and compared as on the CPU") {
  for (DType dtype : float_types) {
    const Twins x(dtype, shape, Layout::packed, 1), claim(DType::float64, shape, Layout::packed, 2);
    for (const Choice& choice : choices) {
      const Twins wide(DType::float64, shape, Layout::packed, 3);
      require_same_sums<Discrepancy>(1, 1, [&](bool is_gpu, auto& sums) {
        const auto operand = [&](const Twins& of) {
          return Operand{&of.on(is_gpu), choice.lattice};
        };
        sums[0] = backend(is_gpu).differ(operand(x), operand(wide), {0.01, 0.1}, choice.entries);
        backend(is_gpu).copy(operand(wide), operand(x), choice.entries);
        CHECK(backend(is_gpu).equal(operand(wide), operand(x), choice.entries));
      });
      REQUIRE(wide.agree());
      require_same_move(plain_rule(), x, claim, wide, choice, size);
    }
  }
}

TEST_CASE("upstream weights and changes of outputs equal the CPU's") {
  for (DType dtype : float_types) {
    std::vector<Twins> samples;
    for (unsigned k = 0; k <= max_points; ++k) {
      samples.emplace_back(dtype, Shape{size}, Layout::packed, k);
    }
    samples[0].set(9, INFINITY);
    const Twins upstream(DType::float64, {size});
    for (const Stencil& stencil : {two_point, central}) {
      const UpstreamRule rule{
          .key = 5, .mean = 0.5, .balanced = stencil.points > 2, .swing = 3, .boost = 16};
      require_same_sums<Change>(size, 9000, [&](bool is_gpu, auto& bins) {
        OutputTask task{{stencil, 1e-3, 1e-5}, &samples[0].on(is_gpu), {}, &upstream.on(is_gpu)};
        for (int k = 0; k < max_points; ++k) {
          task.points[k] = k < stencil.points ? &samples[k + 1].on(is_gpu) : task.base;
        }
        backend(is_gpu).draw(rule, task);
        backend(is_gpu).compare(task, 9000, bins);
      });
      CHECK(upstream.agree());
    }
  }
}

TEST_CASE("a sum has the same bits every time") {
  const Twins x(DType::float32, {300000});
  const auto survey = [&] { return backend(true).survey({&x.gpu}, {0, x.gpu.size()}).sum; };
  const double first = survey();
  for (int run = 0; run < 5; ++run) CHECK(survey() == first);
}

}  // namespace
}  // namespace gradcheck
