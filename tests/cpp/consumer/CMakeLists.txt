# A user's project. .ci/cpp builds it once for each way of finding the library.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES CXX)
enable_testing()

if(GRADCHECK_SOURCE)
  add_subdirectory(${GRADCHECK_SOURCE} gradcheck)
else()
  find_package(gradcheck 0.1 REQUIRED)
endif()

add_executable(verdicts verdicts.cpp)
target_link_libraries(verdicts PRIVATE gradcheck::gradcheck)
# The losses must round as those of verdicts.py do.
target_compile_options(verdicts PRIVATE -Wall -Wextra -Wpedantic -Werror -ffp-contract=off)
add_test(NAME verdicts COMMAND verdicts)

if(WITH_GOOGLETEST)
  find_package(GTest REQUIRED)
  add_executable(with_googletest with_googletest.cpp)
  target_link_libraries(with_googletest PRIVATE gradcheck::gradcheck GTest::gtest_main)
  add_test(NAME with_googletest COMMAND with_googletest)
endif()
