#include "kernels/probe_loops.hpp"

// OpenMP's reductions (the pragma alone, no runtime) take plain variables and not struct members,
// hence the sums that are spelled out below.

namespace gradcheck::GRADCHECK_ISA {
namespace {

void widen(DType dtype, const void* from, double* to, int count) {
  with_format(dtype, [=]<class Format>(Format) {
    const auto* stored = static_cast<const typename Format::Storage*>(from);
#pragma omp simd
    for (int i = 0; i < count; ++i) to[i] = Format::widen(stored[i]);
  });
}

Survey survey(const double* values, int count) {
  double squares = 0, sum = 0, magnitudes = 0, nonzero = 0, non_finite = 0, largest = 0;
#pragma omp simd reduction(+ : squares, sum, magnitudes, nonzero, non_finite) \
    reduction(max : largest)
  for (int i = 0; i < count; ++i) {
    const Survey one = Survey::of(values[i]);
    squares += one.squares;
    sum += one.sum;
    magnitudes += one.magnitudes;
    nonzero += one.nonzero;
    non_finite += one.non_finite;
    largest = larger(largest, one.largest);
  }
  return {squares, sum, magnitudes, nonzero, non_finite, largest};
}

Discrepancy differ(const double* a, const double* b, Allowance allowance, int count) {
  double aa = 0, ab = 0, bb = 0, squares = 0, largest = 0, worst = 0;
#pragma omp simd reduction(+ : aa, ab, bb, squares) reduction(max : largest, worst)
  for (int i = 0; i < count; ++i) {
    const Discrepancy one = Discrepancy::of(a[i], b[i], allowance);
    aa += one.aa;
    ab += one.ab;
    bb += one.bb;
    squares += one.squares;
    largest = larger(largest, one.largest);
    worst = larger(worst, one.worst);
  }
  return {aa, ab, bb, squares, largest, worst};
}

// Two short loops keep their values in registers, where one long one does not.
template <class Format, bool plain, bool with_claim>
Motion move_block(const MoveRule rule, const void* from, const double* claim, void* to, Index first,
                  int count) {
  const auto* x = static_cast<const typename Format::Storage*>(from);
  auto* out = static_cast<typename Format::Storage*>(to);
  const std::uint64_t key = key_at(rule.step.key, first);
  const auto counter = static_cast<std::uint32_t>(first);
  alignas(64) typename Format::Real distances[block_size];
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const auto moved =
        move_entry<Format, plain>(rule, x[i], plain ? 0 : claim[i], random_bits(key, counter + i));
    out[i] = moved.value;
    if constexpr (with_claim) distances[i] = moved.distance;
  }
  if constexpr (!with_claim) return {};

  double claimed = 0, claimed_squares = 0, squares = 0, shortest = HUGE_VAL;
#pragma omp simd reduction(+ : claimed, claimed_squares, squares) reduction(min : shortest)
  for (int i = 0; i < count; ++i) {
    const Motion one = Motion::of(claim[i], distances[i]);
    claimed += one.claimed;
    claimed_squares += one.claimed_squares;
    squares += one.squares;
    shortest = smaller(shortest, one.shortest);
  }
  return {claimed, claimed_squares, squares, shortest};
}

Motion move(DType dtype, const MoveRule& rule, const void* x, const double* claim, void* out,
            Index first, int count) {
  return with_format(dtype, [&]<class Format>(Format) {
    const bool plain = rule.step.is_plain() && rule.tangent_gain == 0;
    const auto loop = !plain  ? move_block<Format, false, true>
                      : claim ? move_block<Format, true, true>
                              : move_block<Format, true, false>;
    return loop(rule, x, claim, out, first, count);
  });
}

// One output at each point. A local array would be kept in memory, lane by lane.
struct Across {
  const OutputBlock& block;
  int i;
  GRADCHECK_INLINE double operator[](int point) const { return block.points[point][i]; }
};

template <int points>
GRADCHECK_INLINE Response respond_at(const CompareRule& rule, const OutputBlock& block, int i) {
  return respond<points>(rule, block.base[i], Across{block, i});
}

template <int points>
Change compare_block(const CompareRule rule, const OutputBlock block, const double* upstream,
                     int count) {
  double slope = 0, bend = 0, gap = 0, bend_squares = 0, gap_squares = 0, gap_magnitudes = 0;
  double swing_squares = 0, kink = 0, kink_squares = 0, moved = 0, rounding_squares = 0;
  double at_x_squares = 0, resting = 0;
#pragma omp simd reduction(+ : slope, bend, gap, bend_squares, gap_squares, gap_magnitudes) \
    reduction(+ : swing_squares, kink, kink_squares, moved, rounding_squares, at_x_squares) \
    reduction(max : resting)
  for (int i = 0; i < count; ++i) {
    const Change one = Change::of(respond_at<points>(rule, block, i), upstream[i]);
    slope += one.slope;
    swing_squares += one.swing_squares;
    moved += one.moved;
    rounding_squares += one.rounding_squares;
    at_x_squares += one.rounding_at_x_squares;
    resting = larger(resting, one.resting);
    if constexpr (points == max_points) {
      bend += one.bend;
      gap += one.gap;
      bend_squares += one.bend_squares;
      gap_squares += one.gap_squares;
      gap_magnitudes += one.gap_magnitudes;
      kink += one.kink;
      kink_squares += one.kink_squares;
    }
  }
  return {slope, bend,         gap,   bend_squares,     gap_squares,  gap_magnitudes, swing_squares,
          kink,  kink_squares, moved, rounding_squares, at_x_squares, resting};
}

Change compare(const CompareRule& rule, const OutputBlock& block, const double* upstream,
               int count) {
  const auto loop = rule.stencil.points > 2 ? compare_block<max_points> : compare_block<2>;
  return loop(rule, block, upstream, count);
}

template <class Format, int points>
void draw_block(const UpstreamRule rule, const CompareRule compare, const OutputBlock block,
                double* upstream, Index first, int count) {
  const std::uint64_t key = key_at(rule.key, first);
  const auto counter = static_cast<std::uint32_t>(first);
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    upstream[i] = upstream_of<Format>(rule, block.base[i], respond_at<points>(compare, block, i),
                                      random_bits(key, counter + i));
  }
}

void draw(DType dtype, const UpstreamRule& rule, const CompareRule& compare,
          const OutputBlock& block, double* upstream, Index first, int count) {
  with_format(dtype, [&]<class Format>(Format) {
    const auto loop = !rule.balanced               ? draw_block<Format, 0>
                      : compare.stencil.points > 2 ? draw_block<Format, max_points>
                                                   : draw_block<Format, 2>;
    loop(rule, compare, block, upstream, first, count);
  });
}

}  // namespace

const ProbeLoops probe_loops{widen, survey, differ, move, compare, draw};

}  // namespace gradcheck::GRADCHECK_ISA
