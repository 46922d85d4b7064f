#include "engine/reporting/text.hpp"

#include <cstdio>

namespace gradcheck {

std::string number(double value, int digits) {
  char text[32];
  std::snprintf(text, sizeof text, "%.*g", digits, std::isnan(value) ? NAN : value);
  return text;
}

std::string percent(double share) { return number(100 * share, share < 0.995 ? 2 : 3) + "%"; }

std::string count(Index value) {
  std::string text = std::to_string(value);
  for (auto end = std::ssize(text) - 3; end > 0; end -= 3) text.insert(end, ",");
  return text;
}

std::string count(Index value, const char* noun) {
  std::string text = count(value) + " " + noun;
  if (value == 1) return text;
  return text.ends_with("ry") ? text.substr(0, text.size() - 1) + "ies" : text + "s";
}

std::string subscript(const Shape& index) {
  std::string text;
  for (Index i : index) text += (text.empty() ? "[" : ", ") + std::to_string(i);
  return text.empty() ? text : text + "]";
}

std::string list(const std::vector<Index>& values) {
  std::string text;
  for (std::size_t k = 0; k < values.size(); ++k) {
    text += (k == 0 ? "" : k + 1 == values.size() ? " and " : ", ") + std::to_string(values[k]);
  }
  return text;
}

std::string describe(const Workspace& workspace, Index ordinal) {
  const Leaf& leaf = workspace.leaf_of(ordinal);
  return leaf.variable->name + subscript(leaf.selection.index(ordinal - leaf.ordinals.begin));
}

std::string describe(const Workspace& workspace, const Region& region) {
  if (region.size() == 1) return describe(workspace, region.front());
  return "the " + count(region.size(), "entry") + " from " + describe(workspace, region.front()) +
         " to " + describe(workspace, region.hull().end - 1);
}

std::string closure_advice(const std::string& name) {
  return "f does not move when " + name +
         " does, even by a large step. If it reads the weights "
         "through a closure or a model and not from its argument, pass inplace=True.";
}

}  // namespace gradcheck
