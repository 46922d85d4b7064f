find_package(doctest REQUIRED)

add_executable(gradcheck_tests
  main.cpp
  test_check.cpp
  test_checkgrad.cpp
  test_deciding.cpp
  test_ops.cpp
  test_rows_read.cpp
  test_testing.cpp
  test_via_cpu.cpp
)
gradcheck_configure(gradcheck_tests)
# The library under test keeps its own optimisation; the tests only have to compile quickly.
target_compile_options(gradcheck_tests PRIVATE -O0)
target_link_libraries(gradcheck_tests PRIVATE gradcheck::gradcheck doctest::doctest)
add_test(NAME gradcheck_tests COMMAND gradcheck_tests)

if(GRADCHECK_CUDA OR GRADCHECK_CUDA_EMULATOR)
  add_subdirectory(../cuda cuda)
endif()
