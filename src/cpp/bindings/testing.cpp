#include <gradcheck/testing.hpp>

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <variant>

#include "bindings/bindings.hpp"

namespace gradcheck::python {
namespace {

using testing::Generator;
using testing::SparseMatrix;

// Turns a function of one argument and a generator into one of that argument and a seed.
template <class Result, class Argument, class Taken = Argument>
auto seeded(Result (*draw)(Argument, Generator&), std::type_identity<Taken> = {}) {
  return [draw](const Taken& argument, std::uint64_t seed) {
    Generator rng(seed);
    return draw(argument, rng);
  };
}

template <class T>
py::array to_numpy(const OwnedArray& vector) {
  return py::array_t<T>(vector.array.size(), static_cast<const T*>(vector.array.data));
}

// A matrix is an array, or the tuple (height, width, row_starts, columns, values or None).
std::variant<Array, SparseMatrix> to_matrix(py::handle object) {
  if (!py::isinstance<py::tuple>(object)) return to_array(object);
  const auto parts = py::reinterpret_borrow<py::tuple>(object);
  const auto part = [&](int i) { return OwnedArray{to_array(parts[i]), nullptr}; };
  return SparseMatrix{parts[0].cast<Index>(), parts[1].cast<Index>(), part(2), part(3),
                      parts[4].is_none() ? std::nullopt : std::optional(part(4))};
}

}  // namespace

void register_testing(py::module_& parent) {
  py::module_ module = parent.def_submodule("testing");
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const testing::Mismatch& mismatch) {
      py::set_error(PyExc_AssertionError, mismatch.what());
    }
  });

  constexpr std::type_identity<std::vector<Index>> from_list;
  module.def("uniform_random", seeded(testing::uniform_random));
  module.def("random_string", seeded(testing::random_string));
  module.def("sequence_starts", seeded(testing::sequence_starts));
  module.def("subsequence_starts", seeded(testing::subsequence_starts, from_list));
  module.def("sequence_dims", seeded(testing::sequence_dims, from_list));
  module.def("random_sparse_matrix", [](Index height, Index width, bool with_values, bool equal_nnz,
                                        std::uint64_t seed) {
    Generator rng(seed);
    const auto matrix = testing::random_sparse_matrix(height, width, rng, with_values, equal_nnz);
    return std::tuple(
        to_numpy<Index>(matrix.row_starts), to_numpy<Index>(matrix.columns),
        matrix.values ? std::optional(to_numpy<double>(*matrix.values)) : std::nullopt);
  });

  module.def("approximately_equal", &testing::approximately_equal);
  module.def("assert_vector_equal", [](py::handle a, py::handle b) {
    testing::assert_vector_equal(to_array(a), to_array(b));
  });
  module.def("assert_matrix_equal", [](py::handle a, py::handle b) {
    std::visit([](const auto& x, const auto& y) { testing::assert_matrix_equal(x, y); },
               to_matrix(a), to_matrix(b));
  });
}

}  // namespace gradcheck::python
