// Run-time choice of instruction set.
//
// A kernel source is compiled once per set, with GRADCHECK_ISA naming the namespace of its entry
// point. Everything else that it defines or calls must be private or GRADCHECK_INLINE: the linker
// keeps one copy of an ordinary inline function, and might keep the AVX-512 one.
#pragma once

#ifdef __CUDACC__
#define GRADCHECK_INLINE __host__ __device__ __forceinline__
#else
#define GRADCHECK_INLINE inline __attribute__((always_inline))
#endif

namespace gradcheck {

enum class Isa { baseline, avx2, avx512 };

Isa active_isa();

}  // namespace gradcheck

// clang-format off
#define GRADCHECK_DECLARE_PER_ISA(declaration) \
  namespace baseline { declaration; }          \
  namespace avx2 { declaration; }              \
  namespace avx512 { declaration; }
// clang-format on

#ifdef __x86_64__
#define GRADCHECK_ACTIVE(name)                \
  (active_isa() == Isa::avx512 ? avx512::name \
   : active_isa() == Isa::avx2 ? avx2::name   \
                               : baseline::name)
#else
#define GRADCHECK_ACTIVE(name) baseline::name
#endif
