# What .ci/cuda and run_on_gpu share. They set $build, and run in the repository's root.
python=$(command -v "${PYTHON:-python3}")

# Make would compile the whole library again when CUDA is switched on.
if command -v ninja >/dev/null; then export CMAKE_GENERATOR=Ninja; fi

# Takes more options for CMake.
configure() {
  local launcher
  launcher=$(command -v ccache || true)
  cmake -S . -B "$build" --log-level=WARNING -DGRADCHECK_TESTS=ON -DGRADCHECK_PYTHON=ON \
    -DPython_EXECUTABLE="$python" -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$launcher" "$@"
}

# Builds the module, the C++ tests and the benchmark, and puts the package where only
# in_package finds it.
compile() {
  cmake --build "$build" --parallel "${JOBS:-$(nproc)}" \
    --target _core gradcheck_cuda_tests gradcheck_cuda_benchmark
  rm -rf "$build/site"
  mkdir "$build/site"
  cp -r src/gradcheck_ext "$build/site"
  rm -f "$build"/site/gradcheck_ext/_core.*.so
  cp "$build"/_core.*.so "$build/site/gradcheck_ext"
}

in_package() {
  PYTHONPATH=$build/site XLA_PYTHON_CLIENT_PREALLOCATE=false "$python" "$@"
}

cpp_tests=$build/tests/cpp/cuda/gradcheck_cuda_tests
benchmark=$build/tests/cpp/cuda/gradcheck_cuda_benchmark
