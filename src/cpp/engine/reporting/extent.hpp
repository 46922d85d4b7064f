// How far a fault extends: the smallest simple shape outside which the claim agrees.
#pragma once

#include "engine/deciding/search.hpp"

namespace gradcheck {

class ExtentFinder {
 public:
  ExtentFinder(Inquiry& inquiry, const Evidence& evidence, bool complete);

  bool is_one_entry();
  bool is_within_rows(const std::vector<Index>& rows);
  std::string describe();

 private:
  Region rows_of(const std::vector<Index>& rows) const;
  Region columns_of(const Region& lines, Interval columns) const;
  bool explains(const Region& region);
  std::optional<std::string> describe_columns(const Region& lines);

  Inquiry& inquiry_;
  Prober& prober_;
  const Evidence& evidence_;
  bool complete_;
  const Leaf& leaf_;  // of the first entry
  Region found_;
  std::vector<Shape> indices_;
  std::optional<bool> one_entry_;
};

}  // namespace gradcheck
