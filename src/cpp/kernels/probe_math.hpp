// What a probe does to one entry of x and to one output of f. Backends only loop and add.
#pragma once

#include <cfloat>
#include <cmath>
#include <type_traits>

#include "kernels/formats.hpp"
#include "kernels/random.hpp"

namespace gradcheck {

template <class T>
GRADCHECK_INLINE T larger(T a, std::type_identity_t<T> b) {
  return a > b ? a : b;
}
template <class T>
GRADCHECK_INLINE T smaller(T a, std::type_identity_t<T> b) {
  return a < b ? a : b;
}
GRADCHECK_INLINE bool is_finite(double a) { return fabs(a) <= DBL_MAX; }

GRADCHECK_INLINE double magnitude_of(double a) { return fabs(a); }
GRADCHECK_INLINE float magnitude_of(float a) { return fabsf(a); }
GRADCHECK_INLINE double signed_like(double a, double b) { return copysign(a, b); }
GRADCHECK_INLINE float signed_like(float a, float b) { return copysignf(a, b); }

// In +-[0.75, 1.25). Far from zero, so that every entry counts; spread out, so that two equal
// errors cannot cancel.
GRADCHECK_INLINE float random_weight(std::uint32_t bits) {
  const float size = same_bits<float>((bits & 0x803fffffu) | 0x3f800000u);
  return size - same_bits<float>((bits & 0x80000000u) | 0x3e800000u);
}

// The key under which the entry at `position` draws its bits.
GRADCHECK_INLINE std::uint64_t key_at(std::uint64_t key, Index position) {
  return derive_key(key, static_cast<std::uint64_t>(position) >> 32);
}

enum class Aim : std::int32_t {
  random,
  up,       // all by the same amount
  claim,    // along the claim: shows wrong factors
  scale,    // along x itself: shows the dropped term of a norm, and keeps ties
  inward,   // towards zero, and up from it: for a domain that ends at x
  outward,  // the opposite
};

enum class Subset : std::int32_t { all, zeros, nonzeros, unclaimed };

struct StepRule {
  std::uint64_t key = 0;
  Aim aim = Aim::random;
  Subset subset = Subset::all;
  bool relative = false;  // steps follow |x| even below `typical`
  double size = 0;        // the step as a fraction of the entry's scale
  double typical = 1;     // the scale of entries that are smaller than this
  double claim_gain = 0;  // claims of 1 / claim_gain and above get a full step
  double density = 1;     // the fraction of entries that move

  bool operator==(const StepRule&) const = default;

  // The common case, which has its own faster loop.
  GRADCHECK_INLINE bool is_plain() const {
    return aim == Aim::random && subset == Subset::all && !relative && density >= 1;
  }
};

template <class Format, bool plain, class Real = typename Format::Real>
GRADCHECK_INLINE Real step_of(const StepRule& rule, typename Format::Real x,
                              typename Format::Real gained_claim, std::uint32_t bits) {
  const Real magnitude = magnitude_of(x);
  Real weight = random_weight(bits), scale = larger(magnitude, Real(rule.typical));
  if constexpr (!plain) {
    // The choices are factors of 0 and 1, since a loop with so many branches is not vectorised.
    const auto is = [](auto choice, auto option) {
      return Real(1 << int(choice) >> int(option) & 1);
    };
    const Real away = x > 0 ? 1 : -1, claim = larger(smaller(gained_claim, 1), -1);
    const Real sideways = is(rule.aim, Aim::outward) - is(rule.aim, Aim::inward);
    weight = is(rule.aim, Aim::random) * weight + is(rule.aim, Aim::up) +
             is(rule.aim, Aim::claim) * claim +
             (is(rule.aim, Aim::scale) + sideways * magnitude_of(weight)) * away;
    const Real least_scale = is(rule.relative, false) * Real(rule.typical);
    scale = x == 0 ? scale : larger(magnitude, least_scale);

    const Real if_zero = 1 - is(rule.subset, Subset::nonzeros),
               if_not = 1 - is(rule.subset, Subset::zeros);
    const Real if_claimed = 1 - is(rule.subset, Subset::unclaimed);
    const Real lot = Real(static_cast<std::int32_t>(bits * 0x9e3779b1u >> 8)) * Real(0x1p-24);
    weight *= (x == 0 ? if_zero : if_not) * (gained_claim != 0 ? if_claimed : 1);
    weight = lot < Real(rule.density) ? weight : 0;
  }
  // A whole number of units in the last place, so that its multiples lie evenly around x.
  const Real start = signed_like(magnitude, weight);
  const Real step = rounded<Format>(start + weight * Real(rule.size) * scale) - start;
  return step - step == 0 ? step : 0;  // an entry that is not finite stays as it is
}

// Writes x + multiple * step, and measures from x + reference * step.
struct MoveRule {
  StepRule step;
  double multiple = 1;
  double reference = 0;
  double tangent_gain = 0;  // if not zero, the distance times this is written instead
};

template <class Format>
struct Moved {
  typename Format::Storage value;
  typename Format::Real distance;  // as it really is after rounding
};

template <class Format, bool plain>
GRADCHECK_INLINE Moved<Format> move_entry(const MoveRule& rule, typename Format::Storage stored,
                                          double claim, std::uint32_t bits) {
  using Real = typename Format::Real;
  const Real x = Format::widen(stored);
  const Real step = step_of<Format, plain>(rule.step, x, Real(claim * rule.step.claim_gain), bits);
  const Real point = x + Real(rule.multiple) * step;
  const auto moved = Format::narrow(point);
  const Real difference = Format::widen(moved) - rounded<Format>(x + Real(rule.reference) * step);
  const Real distance = step == 0 ? 0 : difference;
  if constexpr (!plain) {
    const Real tangent = distance * Real(rule.tangent_gain);
    // The gain alone decides, but a choice that is the same in every lane is not vectorised.
    const bool is_tangent = larger(magnitude_of(tangent), Real(rule.tangent_gain)) > 0;
    return {Format::narrow(is_tangent ? tangent : point), distance};
  }
  return {moved, distance};
}

// Sums over the entries that moved, of claim g and distance d.
struct Motion {
  double claimed = 0;          // g d
  double claimed_squares = 0;  // (g d)^2
  double squares = 0;          // d^2
  double shortest = HUGE_VAL;  // least non-zero |d|

  GRADCHECK_INLINE static Motion of(double claim, double distance) {
    const double claimed = claim * distance;
    return {claimed, claimed * claimed, distance * distance,
            distance == 0 ? HUGE_VAL : fabs(distance)};
  }
  GRADCHECK_INLINE void add(const Motion& other) {
    claimed += other.claimed;
    claimed_squares += other.claimed_squares;
    squares += other.squares;
    shortest = smaller(shortest, other.shortest);
  }
};

// Sums over an array's finite values, and a count of the others.
struct Survey {
  double squares = 0;
  double sum = 0;
  double magnitudes = 0;
  double nonzero = 0;
  double non_finite = 0;
  double largest = 0;

  GRADCHECK_INLINE static Survey of(double value) {
    const double finite = is_finite(value) ? value : 0;
    return {
        finite * finite, finite, fabs(finite), finite != 0 ? 1. : 0., is_finite(value) ? 0. : 1.,
        fabs(finite)};
  }
  GRADCHECK_INLINE void add(const Survey& other) {
    squares += other.squares;
    sum += other.sum;
    magnitudes += other.magnitudes;
    nonzero += other.nonzero;
    non_finite += other.non_finite;
    largest = larger(largest, other.largest);
  }
};

// An entry of value g may be off by relative * |g| + absolute.
struct Allowance {
  double relative = 0;
  double absolute = 0;

  GRADCHECK_INLINE double at(double value) const { return relative * fabs(value) + absolute; }
};

// Sums over the entries of two gradients: a claim a, and the truth b.
struct Discrepancy {
  double aa = 0, ab = 0, bb = 0;
  double squares = 0;  // (a - b)^2
  double largest = 0;  // |a - b|
  double worst = 0;    // the same in allowances; infinite where either is not finite

  GRADCHECK_INLINE static Discrepancy of(double a, double b, Allowance allowance) {
    const double off = is_finite(a - b) ? fabs(a - b) : HUGE_VAL;
    const double excess = off / (allowance.at(b) + DBL_MIN);
    return {a * a, a * b, b * b, off * off, off, excess == excess ? excess : HUGE_VAL};
  }
  GRADCHECK_INLINE void add(const Discrepancy& other) {
    aa += other.aa;
    ab += other.ab;
    bb += other.bb;
    squares += other.squares;
    largest = larger(largest, other.largest);
    worst = larger(worst, other.worst);
  }
};

constexpr int max_points = 4;

// Weights on an output's differences from its value at x, at up to four points along a step.
struct Stencil {
  int points = 0;
  double multiples[max_points] = {};
  double slope[max_points] = {};  // the change over two steps
  double bend[max_points] = {};   // zero for a parabola: truncation error, and noise
  double gap[max_points] = {};    // zero for a cubic: the gap of a kink, and noise
};

struct CompareRule {
  Stencil stencil;
  double rounding = 0;  // the spread of an output's rounding error, relative to the output
  double tiny = 0;      // outputs below this are rounded as coarsely as it is
};

// One output along one step.
struct Response {
  double slope, bend, gap;
  double swing;          // the largest difference from its value at x
  double rounding;       // the spread of one evaluation's rounding error
  double rounding_at_x;  // the same for its value at x
};

template <int points, class Values>
GRADCHECK_INLINE Response respond(const CompareRule& rule, double base, Values values) {
  Response response{0, 0, 0, 0, 0, 0};
  for (int k = 0; k < points; ++k) {
    // An output that is not finite at x has no derivative, and is left out.
    const double value = values[k], difference = is_finite(base) ? value - base : 0;
    response.slope += rule.stencil.slope[k] * difference;
    response.bend += rule.stencil.bend[k] * difference;
    response.gap += rule.stencil.gap[k] * difference;
    response.swing = larger(response.swing, fabs(difference));
  }
  const double magnitude = is_finite(base) ? fabs(base) : 0;
  response.rounding = rule.rounding * larger(magnitude + response.swing / 2, rule.tiny);
  response.rounding_at_x = rule.rounding * larger(magnitude, rule.tiny);
  return response;
}

// Sums over the outputs' responses, each times its upstream weight.
struct Change {
  double slope = 0, bend = 0, gap = 0;
  double bend_squares = 0, gap_squares = 0, gap_magnitudes = 0, swing_squares = 0;
  double kink = 0, kink_squares = 0;  // the part of |gap| that rounding cannot explain
  double moved = 0;                   // how many outputs did
  double rounding_squares = 0, rounding_at_x_squares = 0;  // of those
  double resting = 0;                                      // the coarsest rounding among the others

  GRADCHECK_INLINE static Change of(const Response& response, double upstream) {
    constexpr double widest_rounding_gap = 12;  // three standard deviations of a noisy gap
    const bool moves = response.swing * upstream != 0;
    const double bend = upstream * response.bend, gap = upstream * response.gap;
    const double swing = upstream * response.swing, rounding = fabs(upstream) * response.rounding;
    const double at_x = upstream * response.rounding_at_x;
    const double kink = larger(fabs(gap) - widest_rounding_gap * rounding, 0);
    return {upstream * response.slope,
            bend,
            gap,
            bend * bend,
            gap * gap,
            fabs(gap),
            swing * swing,
            kink,
            kink * kink,
            moves ? 1. : 0.,
            moves ? rounding * rounding : 0,
            moves ? at_x * at_x : 0,
            moves ? 0 : rounding};
  }
  GRADCHECK_INLINE void add(const Change& other) {
    slope += other.slope;
    bend += other.bend;
    gap += other.gap;
    bend_squares += other.bend_squares;
    gap_squares += other.gap_squares;
    gap_magnitudes += other.gap_magnitudes;
    swing_squares += other.swing_squares;
    kink += other.kink;
    kink_squares += other.kink_squares;
    moved += other.moved;
    rounding_squares += other.rounding_squares;
    rounding_at_x_squares += other.rounding_at_x_squares;
    resting = larger(resting, other.resting);
  }
};

struct UpstreamRule {
  std::uint64_t key = 0;
  double constant = 0;  // if not zero, every weight is this
  double mean = 0;      // twice this is added to the weight of each positive output
  double factor = 1;    // of all the weights

  // To judge each output on its own scale: those that swing less than `swing` are raised towards
  // it, by at most `boost`.
  bool balanced = false;
  double swing = 0;
  double boost = 1;
};

template <class Format>
GRADCHECK_INLINE double upstream_of(const UpstreamRule& rule, double base, const Response& response,
                                    std::uint32_t bits) {
  double weight = random_weight(bits) + (base > 0 ? 2 * rule.mean : 0);
  constexpr double digits_kept = 1e9;  // rounding is never raised to within this of the swing
  const double gain = rule.swing / (response.swing + digits_kept * response.rounding + DBL_MIN);
  weight *= response.swing > 0 ? larger(smaller(rule.boost, gain), 1) : 1;
  weight = rule.constant != 0 ? rule.constant * rule.factor : rounded<Format>(weight * rule.factor);
  return is_finite(base) ? weight : 0;
}

}  // namespace gradcheck
