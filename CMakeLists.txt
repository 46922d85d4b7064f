cmake_minimum_required(VERSION 3.24)
project(gradcheck VERSION 0.1.0 LANGUAGES CXX)

option(GRADCHECK_PYTHON "Build the Python module" OFF)
option(GRADCHECK_CUDA "Run checks and ops on NVIDIA GPUs, which needs nvcc" OFF)
option(GRADCHECK_INSTALL "Install the library, its headers and its CMake package" ${PROJECT_IS_TOP_LEVEL})
option(GRADCHECK_TESTS "Build the C++ tests, which need doctest" OFF)
option(GRADCHECK_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Threads REQUIRED)

function(gradcheck_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src/cpp/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/src/cpp)
  # Without contraction every instruction set takes the same steps and rounds them alike.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off>
    $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${GRADCHECK_WERROR}>>:-Werror>)
  # GCC 12 sees overlap in plain string concatenation (GCC bug 105329).
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

add_library(gradcheck STATIC
  src/cpp/api/check.cpp
  src/cpp/api/checkgrad.cpp
  src/cpp/engine/calling/claim.cpp
  src/cpp/engine/calling/evaluator.cpp
  src/cpp/engine/calling/outputs.cpp
  src/cpp/engine/calling/prober.cpp
  src/cpp/engine/calling/prober_claim.cpp
  src/cpp/engine/calling/prober_prefetch.cpp
  src/cpp/engine/calling/prober_sums.cpp
  src/cpp/engine/calling/rows_read.cpp
  src/cpp/engine/check.cpp
  src/cpp/engine/deciding/bins.cpp
  src/cpp/engine/deciding/comparison.cpp
  src/cpp/engine/deciding/counterpart.cpp
  src/cpp/engine/deciding/earning.cpp
  src/cpp/engine/deciding/examination.cpp
  src/cpp/engine/deciding/fast_path.cpp
  src/cpp/engine/deciding/jumps.cpp
  src/cpp/engine/deciding/measurement.cpp
  src/cpp/engine/deciding/one_by_one.cpp
  src/cpp/engine/deciding/reference.cpp
  src/cpp/engine/deciding/residuals.cpp
  src/cpp/engine/deciding/search.cpp
  src/cpp/engine/deciding/slope.cpp
  src/cpp/engine/deciding/solver.cpp
  src/cpp/engine/deciding/sweep.cpp
  src/cpp/engine/deciding/three_way.cpp
  src/cpp/engine/deciding/ties.cpp
  src/cpp/engine/deciding/tolerance.cpp
  src/cpp/engine/deciding/widening.cpp
  src/cpp/engine/memory/blocks.cpp
  src/cpp/engine/memory/cpu_backend.cpp
  src/cpp/engine/memory/holder.cpp
  src/cpp/engine/memory/lazy_copy.cpp
  src/cpp/engine/memory/page_set.cpp
  src/cpp/engine/memory/region.cpp
  src/cpp/engine/memory/selection.cpp
  src/cpp/engine/memory/workspace.cpp
  src/cpp/engine/numerical_gradient.cpp
  src/cpp/engine/reporting/builder.cpp
  src/cpp/engine/reporting/cause.cpp
  src/cpp/engine/reporting/extent.cpp
  src/cpp/engine/reporting/summary.cpp
  src/cpp/engine/reporting/text.cpp
  src/cpp/support/array.cpp
  src/cpp/support/device.cpp
  src/cpp/support/page_faults.cpp
  src/cpp/support/pages.cpp
  src/cpp/support/parallel.cpp
  src/cpp/support/runtime.cpp
  src/cpp/support/vacant_pages.cpp
  src/cpp/toolkit/entries.cpp
  src/cpp/toolkit/equality.cpp
  src/cpp/toolkit/host_backend.cpp
  src/cpp/toolkit/layout.cpp
  src/cpp/toolkit/ops.cpp
  src/cpp/toolkit/overlap.cpp
  src/cpp/toolkit/test_data.cpp
  src/cpp/toolkit/transfer.cpp
)
add_library(gradcheck::gradcheck ALIAS gradcheck)
gradcheck_configure(gradcheck)
target_link_libraries(gradcheck PUBLIC Threads::Threads)

# These are compiled once for each instruction set; see src/cpp/kernels/isa.hpp.
set(gradcheck_kernel_sources
  src/cpp/kernels/ops_loops.cpp
  src/cpp/kernels/probe_loops.cpp
)

# Unrolled, the shortest loops keep up with the cache wherever the linker places them.
set_source_files_properties(src/cpp/kernels/ops_loops.cpp PROPERTIES COMPILE_OPTIONS -funroll-loops)

function(gradcheck_add_isa isa)
  add_library(gradcheck_${isa} OBJECT ${gradcheck_kernel_sources})
  gradcheck_configure(gradcheck_${isa})
  target_compile_definitions(gradcheck_${isa} PRIVATE GRADCHECK_ISA=${isa})
  target_compile_options(gradcheck_${isa} PRIVATE
    -O3 -fno-math-errno -fno-trapping-math -fopenmp-simd ${ARGN})
  # Without this, GCC spills most of a long loop's vectors to the stack.
  target_compile_options(gradcheck_${isa} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns -fsched-pressure>)
  target_sources(gradcheck PRIVATE $<TARGET_OBJECTS:gradcheck_${isa}>)
endfunction()

gradcheck_add_isa(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  gradcheck_add_isa(avx2 -mavx2 -mfma)
  gradcheck_add_isa(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
endif()

include(src/cpp/cuda/cuda.cmake)

if(GRADCHECK_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS
    src/cpp/bindings/arrays.cpp
    src/cpp/bindings/check.cpp
    src/cpp/bindings/cuda.cpp
    src/cpp/bindings/checkgrad.cpp
    src/cpp/bindings/executor.cpp
    src/cpp/bindings/files.cpp
    src/cpp/bindings/layout.cpp
    src/cpp/bindings/module.cpp
    src/cpp/bindings/native.cpp
    src/cpp/bindings/ops.cpp
    src/cpp/bindings/problem.cpp
    src/cpp/bindings/report.cpp
    src/cpp/bindings/runtime.cpp
    src/cpp/bindings/testing.cpp
    src/cpp/bindings/undo.cpp
    src/cpp/bindings/variable.cpp
  )
  gradcheck_configure(_core)
  target_link_libraries(_core PRIVATE gradcheck)
  install(TARGETS _core LIBRARY DESTINATION gradcheck_ext)
endif()

if(GRADCHECK_INSTALL)
  include(cmake/install.cmake)
endif()

if(GRADCHECK_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
