#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <gradcheck/cuda.hpp>

#include <iostream>

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  if (const auto reason = gradcheck::cuda::why_unavailable()) {
    std::cout << "skipped: " << *reason << '\n';
    return skipped;
  }
  return doctest::Context(argc, argv).run();
}
