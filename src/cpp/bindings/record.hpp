// Binds a plain struct as an immutable Python value, in the manner of a frozen dataclass.
#pragma once

#include <pybind11/stl.h>

#include <functional>
#include <string>
#include <vector>

#include "bindings/bindings.hpp"

namespace gradcheck::python {

// The class is made from keywords, and has replace(), as_dict(), equality, a repr and pickling.
template <class T>
class Record {
 public:
  Record(py::module_& module, const char* name) : type_(module, name) {
    type_.def(py::init([](const py::kwargs& values) { return replace({}, values); }))
        .def("replace", replace)
        .def("as_dict", as_dict)
        .def(
            "__eq__", [](const T& a, const T& b) { return as_dict(a).equal(as_dict(b)); },
            py::is_operator())
        .def("__hash__", [](const T& value) { return py::hash(py::str(as_dict(value))); })
        .def("__repr__", [name](const T& value) { return name + arguments(value); })
        .def("__reduce__", [](const T& value) {
          const py::object partial = py::module_::import("functools").attr("partial");
          return py::make_tuple(partial(py::type::of<T>(), **as_dict(value)), py::tuple());
        });
  }

  template <class Member>
  Record& field(const char* name, Member T::* member) {
    const auto get = [member](const T& value) { return value.*member; };
    type_.def_property_readonly(name, get);
    fields_.push_back({name, [get](const T& value) { return py::cast(get(value)); },
                       [member](T& value, py::handle to) { value.*member = to.cast<Member>(); }});
    return *this;
  }

 private:
  struct Field {
    std::string name;
    std::function<py::object(const T&)> get;
    std::function<void(T&, py::handle)> set;
  };

  static T replace(T value, const py::kwargs& changes) {
    for (const auto& [key, change] : changes) {
      const auto name = py::cast<std::string>(key);
      const auto found = std::ranges::find(fields_, name, &Field::name);
      if (found == fields_.end()) throw py::type_error("there is no field named " + name);
      found->set(value, change);
    }
    return value;
  }

  static py::dict as_dict(const T& value) {
    py::dict values;
    for (const Field& one : fields_) values[py::str(one.name)] = one.get(value);
    return values;
  }

  static std::string arguments(const T& value) {
    std::string text;
    for (const Field& one : fields_) {
      text += (text.empty() ? "" : ", ") + one.name + "=" + std::string(py::repr(one.get(value)));
    }
    return "(" + text + ")";
  }

  static inline std::vector<Field> fields_;
  py::class_<T> type_;
};

}  // namespace gradcheck::python
