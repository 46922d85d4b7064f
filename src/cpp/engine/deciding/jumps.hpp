// Whether a function of one number is discontinuous. As the roughest stretch is halved, its
// roughness halves too at a kink, falls faster where it is smooth, and stays at a jump.
#pragma once

#include <functional>

namespace gradcheck {

struct JumpSearch {
  double from = 0, to = 1;
  double least = 0;                        // smaller jumps are of no interest
  double steepest = 0;                     // the slope of the function, apart from its jumps
  double faint_kink = 0, slight_kink = 0;  // the least and the greatest gap of a slight kink
  int order = 1;      // of the differences; a high one sees a small jump in a curved function
  int stretches = 1;  // that the search begins with
};

struct Break {
  enum Kind { none, slight_kink, plain_kink, jump } kind = none;
  double height = 0;  // of a jump
};

// `value` may be NaN where the function is not defined.
Break find_break(const std::function<double(double)>& value, const JumpSearch& search);

}  // namespace gradcheck
