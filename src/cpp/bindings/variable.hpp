#pragma once

#include <gradcheck/problem.hpp>

#include "bindings/bindings.hpp"
#include "engine/memory/holder.hpp"

namespace gradcheck::python {

// One distinct array of x, as Python's objects. It is bound as Variable.
struct Input {
  py::tuple path;
  std::vector<std::size_t> leaves;  // more than one if it is tied
  py::object framework, x, work;
  Access access = Access::copy;
  bool checked = true;
  py::object rows = py::none(), cols = py::none(), tangent = py::none();
  std::optional<std::string> alias{};  // a name other than its path's
  bool may_be_lazy = true, has_room = true, is_unread_elsewhere = false;
  std::shared_ptr<Holder> holder{};  // if several processes check it together

  std::string name() const;
  Variable view() const;
};

}  // namespace gradcheck::python
