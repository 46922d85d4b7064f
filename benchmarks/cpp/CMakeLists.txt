cmake_minimum_required(VERSION 3.24)
project(gradcheck_benchmark LANGUAGES CXX)
set(CMAKE_BUILD_TYPE Release)

find_package(gradcheck REQUIRED)

add_library(loss SHARED loss.cpp)
add_executable(time_check time_check.cpp)
target_link_libraries(time_check PRIVATE gradcheck::gradcheck loss)
