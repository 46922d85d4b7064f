#include "bindings/executor.hpp"

#include <cstring>

namespace gradcheck::python {
namespace {

static_assert(std::is_trivially_copyable_v<Move>);

py::bytes to_bytes(const Point& point) {
  return {reinterpret_cast<const char*>(point.data()), point.size() * sizeof(Move)};
}

Point to_point(std::string_view bytes) {
  Point point(bytes.size() / sizeof(Move));
  if (!point.empty()) std::memcpy(point.data(), bytes.data(), point.size() * sizeof(Move));
  return point;
}

}  // namespace

std::vector<Outcome> ExecutorEvaluator::evaluate(std::span<const Point> points,
                                                 const std::function<void()>& poll) {
  const py::gil_scoped_acquire gil;
  py::list encoded;
  for (const Point& point : points) encoded.append(to_bytes(point));
  const py::cpp_function polling([&] {
    try {
      poll();
    } catch (const Abort& abort) {
      std::rethrow_exception(abort.cause);
    }
  });
  std::vector<Outcome> outcomes;
  try {
    for (py::handle outputs : evaluate_(encoded, polling)) {
      std::vector<Array> arrays;
      for (py::handle output : outputs) arrays.push_back(to_array(output));
      outcomes.push_back(Outcome::copy_of(arrays));
    }
  } catch (const py::error_already_set&) {
    throw Abort{std::current_exception()};  // the executor's trouble, which is no edge of a domain
  }
  return outcomes;
}

void register_executor(py::module_& module) {
  module.attr("POINT_FORMAT") = sizeof(Move);
  py::class_<Replica>(module, "Replica")
      .def(py::init<Problem>(), py::keep_alive<1, 2>())
      .def(
          "go_to", [](Replica& replica, std::string_view point) { replica.go_to(to_point(point)); },
          py::call_guard<py::gil_scoped_release>());  // a worker's other threads keep running
}

}  // namespace gradcheck::python
