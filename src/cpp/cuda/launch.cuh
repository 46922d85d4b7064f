// All that is written in CUDA's dialect. Kernels are plain C++ over this, so that the tests can put
// loops in its place and run them on the host.
//
// A kernel is a struct with a type `Shared` and a call operator that takes a Block and the block's
// shared memory. What its threads do goes in Block::each, which they must all reach.
#pragma once

#include <cuda_runtime.h>

#include "cuda/gpu.hpp"

#define GRADCHECK_DEVICE __device__ __forceinline__
#define GRADCHECK_UNROLL _Pragma("unroll")
#define GRADCHECK_KEEP_LOOP _Pragma("unroll 1")

namespace gradcheck::cuda {

constexpr int block_threads = 256;

struct Block {
  Index index;

  // Has every thread call step(its number), and waits for them all.
  template <class Step>
  GRADCHECK_DEVICE void each(Step step) const {
    step(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
};

// Without __grid_constant__, each thread would copy a kernel whose arrays it indexes.
template <class Kernel>
__global__ void __launch_bounds__(block_threads) run(const __grid_constant__ Kernel kernel) {
  using Shared = typename Kernel::Shared;
  __shared__ double memory[(sizeof(Shared) + sizeof(double) - 1) / sizeof(double)];
  kernel(Block{blockIdx.x}, *reinterpret_cast<Shared*>(memory));
}

template <class Kernel>
void launch(Job& job, Index blocks, Kernel kernel) {
  if (blocks == 0) return;
  void* arguments[] = {&kernel};
  require(cudaLaunchKernel(run<Kernel>, dim3(static_cast<unsigned>(blocks)), dim3(block_threads),
                           arguments, 0, job.stream()),
          "launch a kernel");
}

}  // namespace gradcheck::cuda
