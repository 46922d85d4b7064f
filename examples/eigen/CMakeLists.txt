cmake_minimum_required(VERSION 3.24)
project(gradcheck_eigen_example LANGUAGES CXX)

find_package(gradcheck REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

add_executable(dense_layer dense_layer.cpp)
target_link_libraries(dense_layer PRIVATE gradcheck::gradcheck Eigen3::Eigen)
