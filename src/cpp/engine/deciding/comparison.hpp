// One backward pass against another that is trusted: a wider one, or a reference's.
//
// Rounding errors and flipped kinks are drawn anew when x moves by a few last places, and a fault
// persists. So a difference fails only if it is beyond the tolerance, beyond how far the truth
// itself moves there, and much the same at every such point.
#pragma once

#include "engine/reporting/builder.hpp"

namespace gradcheck {

class Comparison {
 public:
  using Allowances = std::function<Allowance(std::size_t leaf)>;

  // Of the claims that the two probers now hold, which are for the same upstream weights.
  Comparison(Prober& subject, Prober& truth, const Allowances& allowances);

  bool agrees() const { return suspects_.empty() && scaled_.empty(); }
  const std::vector<Bound>& bounds() const { return bounds_; }

  struct Fault {
    Evidence evidence;  // the truth's entries stand as the measured ones
    std::string reason;
    double projection = 1;  // of the truth onto the claim, in the first wrong array
    bool complete = false;  // whether no other entry of that array differs
  };

  // Evaluates both at moved points, `epsilon` being a last place. The claims must still be held.
  std::optional<Fault> persisting(double epsilon);

  // Whether the subject is a step that differs by no more than x may have swallowed.
  bool is_lost_to_rounding(std::size_t leaf) const;

 private:
  struct Suspect {
    Index ordinal;
    double claimed, truth;
    double conditioning = 0;
  };

  void drop_what_has_changed(bool is_nearest);
  void drop_flips_among_small_entries(double epsilon);
  Fault fault() const;

  Prober &subject_, &truth_;
  std::vector<Allowance> allowances_;
  std::vector<Discrepancy> sums_;
  std::vector<Bound> bounds_;
  std::vector<Suspect> suspects_;
  std::vector<std::size_t> scaled_;  // the leaves whose entries share a wrong factor
};

// A direction that moves every entry by a share of itself.
Direction last_places(Prober& prober);

}  // namespace gradcheck
