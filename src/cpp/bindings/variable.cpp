// The loops over the leaves of x. A model may have thousands of small NumPy arrays, on which one
// call of Python each would take longer than f does; Python is called back for all other leaves.
#include "bindings/variable.hpp"

#include <pybind11/stl.h>

#include <algorithm>
#include <unordered_map>

namespace gradcheck::python {
namespace {

using namespace py::literals;
using Numpy = py::detail::npy_api;

std::string label(std::string text, const py::tuple& path) {
  for (py::handle key : path) ((text += '[') += py::repr(key).cast<std::string_view>()) += ']';
  return text;
}

std::optional<std::vector<Index>> to_selection(const py::object& selection) {
  if (selection.is_none()) return std::nullopt;
  const auto indices = selection.cast<Indices>();
  return std::vector<Index>(indices.data(), indices.data() + indices.size());
}

// Whether it is an ndarray of floats, of at most `most_bytes`, that the engine can read as it is.
bool is_simple(py::handle object, Index most_bytes, int more_flags = 0) {
  if (Py_TYPE(object.ptr()) != Numpy::get().PyArray_Type_) return false;
  const auto array = py::reinterpret_borrow<py::array>(object);
  const py::dtype dtype = array.dtype();
  const int flags = Numpy::NPY_ARRAY_ALIGNED_ | Numpy::NPY_ARRAY_C_CONTIGUOUS_ | more_flags;
  return (array.flags() & flags) == flags && dtype.byteorder() == '=' &&
         std::string_view("efdFD").find(dtype.char_()) != std::string_view::npos &&
         array.nbytes() <= most_bytes;
}

py::object empty_like(const py::array& array) {
  const Numpy& numpy = Numpy::get();
  PyObject* made = numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, array.dtype().release().ptr(), static_cast<int>(array.ndim()),
      const_cast<Py_intptr_t*>(array.shape()), nullptr, nullptr, 0, nullptr);
  if (!made) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

bool is_same_view(py::handle a, py::handle b) {
  return std::ranges::all_of(std::array{"dtype", "shape", "strides", "space"}, [&](auto name) {
    return py::getattr(a, name, py::none()).equal(py::getattr(b, name, py::none()));
  });
}

// What `describe` returns for a leaf that holds floats.
struct Description {
  py::object framework, x;
  py::object place;  // the leaf's own memory, of which x may be a copy
};

struct Discovery {
  py::list variables, given;        // given: the leaves as f gets them
  py::list unfinished;              // the variables that have no `work` yet
  std::vector<std::size_t> others;  // the leaves that hold no floats
};

// Leaves that are the same view of the same memory are one variable.
Discovery discover(const py::sequence& paths, const py::sequence& leaves, const py::object& numpy,
                   const py::function& describe, bool in_place, Index small_bytes) {
  const int owned = in_place ? Numpy::NPY_ARRAY_OWNDATA_ | Numpy::NPY_ARRAY_WRITEABLE_ : 0;
  Discovery found;
  found.given.attr("extend")(leaves);
  std::unordered_multimap<std::uintptr_t, std::pair<py::object, Input*>> by_address(leaves.size());
  for (std::size_t number = 0; number < leaves.size(); ++number) {
    const py::object leaf = leaves[number];
    const bool simple = is_simple(leaf, small_bytes, owned);
    Description view{numpy, leaf, leaf};
    if (!simple) {
      const py::object described = describe(number);
      if (described.is_none()) {
        found.others.push_back(number);
        continue;
      }
      view = described.cast<Description>();
    }
    const std::uintptr_t address = address_of(view.place);
    const auto [begin, end] = by_address.equal_range(address);
    const auto tied = std::find_if(begin, end, [&](const auto& entry) {
      return is_same_view(entry.second.first, view.place) &&
             view.place.attr("size").template cast<Index>() > 0;
    });
    if (tied != end) {
      Input& input = *tied->second.second;
      input.leaves.push_back(number);
      if (input.access == Access::copy) found.given[number] = input.work;
      continue;
    }
    auto input =
        std::make_unique<Input>(paths[number], std::vector{number}, view.framework, view.x, view.x);
    if (simple && in_place) input->access = Access::in_place;
    if (simple && !in_place) found.given[number] = input->work = empty_like(leaf);
    by_address.emplace(address, std::pair(view.place, input.get()));
    const py::object variable = py::cast(std::move(input));
    found.variables.append(variable);
    if (!simple) found.unfinished.append(variable);
  }
  return found;
}

// Each variable's gradient: its one claim if that is ready, or else what `convert` returns.
py::list gradients_for(const py::list& variables, const py::list& claims,
                       const py::function& convert, Index most_bytes) {
  py::list gradients;
  for (py::handle variable : variables) {
    const Input& input = variable.cast<const Input&>();
    const py::object claim = claims[input.leaves.front()];
    const auto is_like_x = [&](const py::array& a, const py::array& x) {
      return a.dtype().num() == x.dtype().num() &&
             std::ranges::equal(std::span(a.shape(), a.ndim()), std::span(x.shape(), x.ndim()));
    };
    const bool is_ready = input.leaves.size() == 1 && is_simple(claim, most_bytes) &&
                          py::isinstance<py::array>(input.x) && is_like_x(claim, input.x);
    gradients.append(!input.checked ? py::none() : is_ready ? claim : convert(variable));
  }
  return gradients;
}

}  // namespace

std::string Input::name() const { return alias ? *alias : label("x", path); }

Variable Input::view() const {
  const auto held = [&](const py::object& values) {
    Array array = to_array(values);
    if (holder) array.device = holder.get();
    return array;
  };
  return {.name = name(),
          .x = held(x),
          .work = held(work),
          .access = access,
          .complex = dtype_of(x).kind() == 'c',
          .checked = checked,
          .rows = to_selection(rows),
          .cols = to_selection(cols),
          .tangent = tangent.is_none() ? Array{} : to_array(tangent),
          .may_be_lazy = may_be_lazy,
          .has_room = has_room,
          .is_unread_elsewhere = is_unread_elsewhere};
}

void register_variable(py::module_& module) {
  py::class_<Input>(module, "Variable")
      .def(py::init([](py::tuple path, py::object framework, py::object x) {
             return Input{std::move(path), {}, std::move(framework), x, x};
           }),
           "path"_a, "framework"_a, "x"_a)
      .def(
          "share",
          [](Input& input, bool is_here, py::function broadcast) {
            input.holder = std::make_shared<Holder>(is_here, [=](std::span<std::byte> bytes) {
              broadcast(py::memoryview::from_memory(bytes.data(), std::ssize(bytes)));
            });
          },
          "is_here"_a, "broadcast"_a)
      .def_property("name", &Input::name,
                    [](Input& input, std::string name) { input.alias = name; })
      .def_readonly("path", &Input::path)
      .def_readonly("leaves", &Input::leaves)
      .def_readonly("framework", &Input::framework)
      .def_readwrite("x", &Input::x)
      .def_readwrite("work", &Input::work)
      .def_property(
          "access", [](const Input& input) { return input.access; },
          [](Input& input, Access access) { input.access = access; })
      .def_readwrite("checked", &Input::checked)
      .def_readwrite("rows", &Input::rows)
      .def_readwrite("cols", &Input::cols)
      .def_readwrite("tangent", &Input::tangent)
      .def_readwrite("may_be_lazy", &Input::may_be_lazy)
      .def_readwrite("has_room", &Input::has_room)
      .def_readwrite("is_unread_elsewhere", &Input::is_unread_elsewhere);
  py::class_<Description>(module, "Description")
      .def(py::init<py::object, py::object, py::object>(), "framework"_a, "x"_a, "place"_a);
  py::class_<Discovery>(module, "Discovery")
      .def(py::init(&discover), "paths"_a, "leaves"_a, "numpy"_a, "describe"_a, "in_place"_a,
           "small_bytes"_a)
      .def_readonly("variables", &Discovery::variables)
      .def_readonly("given", &Discovery::given)
      .def_readonly("unfinished", &Discovery::unfinished)
      .def_readonly("others", &Discovery::others);
  module.def("gradients_for", gradients_for);
  module.def("label", label);
}

}  // namespace gradcheck::python
