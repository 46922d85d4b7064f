// gradcheck/cuda.hpp in a build without CUDA, so that callers can ask at run time.
#include <gradcheck/cuda.hpp>

#include <stdexcept>

namespace gradcheck::cuda {
namespace {

constexpr const char* reason = "gradcheck was built without CUDA; build with GRADCHECK_CUDA=ON";

}  // namespace

bool is_built() { return false; }
std::optional<std::string> why_unavailable() { return reason; }
Device& device(Stream, std::optional<int>) { throw std::runtime_error(reason); }
Array view(const void*, DType, Shape, Shape, Stream) { throw std::runtime_error(reason); }
void convert(const Array&, const Array&, double) { throw std::runtime_error(reason); }
void sum_rows(const Array&, const Array&, std::span<const Index>, std::span<const Index>) {
  throw std::runtime_error(reason);
}
void synchronize(Device&) { throw std::runtime_error(reason); }

}  // namespace gradcheck::cuda
