# Adds gradcheck/cuda.hpp to the library: for real, emulated on the host for the tests, or absent.
option(GRADCHECK_CUDA_EMULATOR "For the tests: run the CUDA sources on the host" OFF)
mark_as_advanced(GRADCHECK_CUDA_EMULATOR)

set(gradcheck_cuda_kernels
  src/cpp/cuda/conversions.cu src/cpp/cuda/engine_backend.cu src/cpp/cuda/toolkit_backend.cu)
set(gradcheck_cuda_sources src/cpp/cuda/discovery.cpp src/cpp/cuda/gpu.cpp ${gradcheck_cuda_kernels})

if(GRADCHECK_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Ampere and Hopper, and code that the driver compiles for Turing and for later GPUs.
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12.0 REQUIRED)

  add_library(gradcheck_cuda OBJECT ${gradcheck_cuda_sources})
  target_compile_features(gradcheck_cuda PRIVATE cuda_std_20)
  # As on the CPU, nothing is fused, so that both take the same steps and round them alike.
  target_compile_options(gradcheck_cuda PRIVATE
    $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false -Xcompiler=-ffp-contract=off>
    $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${GRADCHECK_WERROR}>>:--Werror=all-warnings>)
  set_target_properties(gradcheck_cuda PROPERTIES CUDA_VISIBILITY_PRESET hidden)

  # The static runtime looks for the driver only when it is first called.
  target_link_libraries(gradcheck_cuda PRIVATE CUDA::cudart_static)
  target_link_libraries(gradcheck INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
elseif(GRADCHECK_CUDA_EMULATOR)
  add_library(gradcheck_cuda OBJECT ${gradcheck_cuda_sources} tests/cuda/emulator/runtime.cpp)
  set_source_files_properties(${gradcheck_cuda_kernels} PROPERTIES LANGUAGE CXX)
  # Searched first, so its headers stand in for CUDA's and for cuda/launch.cuh.
  target_include_directories(gradcheck_cuda PRIVATE tests/cuda/emulator)
  target_compile_options(gradcheck_cuda PRIVATE -O1)
else()
  add_library(gradcheck_cuda OBJECT src/cpp/cuda/absent.cpp)
endif()

gradcheck_configure(gradcheck_cuda)
target_sources(gradcheck PRIVATE $<TARGET_OBJECTS:gradcheck_cuda>)
