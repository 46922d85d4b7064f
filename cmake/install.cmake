include(CMakePackageConfigHelpers)

if(SKBUILD)
  # Inside the Python package, where `python -m gradcheck_ext --cmake-dir` looks.
  set(gradcheck_lib_dir gradcheck_ext/lib)
  set(gradcheck_include_dir gradcheck_ext/include)
else()
  include(GNUInstallDirs)
  set(gradcheck_lib_dir ${CMAKE_INSTALL_LIBDIR})
  set(gradcheck_include_dir ${CMAKE_INSTALL_INCLUDEDIR})
endif()
set(gradcheck_cmake_dir ${gradcheck_lib_dir}/cmake/gradcheck)

install(TARGETS gradcheck EXPORT gradcheck-targets
  ARCHIVE DESTINATION ${gradcheck_lib_dir}
  INCLUDES DESTINATION ${gradcheck_include_dir})
install(DIRECTORY src/cpp/include/gradcheck DESTINATION ${gradcheck_include_dir})
install(EXPORT gradcheck-targets NAMESPACE gradcheck:: DESTINATION ${gradcheck_cmake_dir})

configure_file(cmake/gradcheck-config.cmake.in gradcheck-config.cmake @ONLY)
write_basic_package_version_file(gradcheck-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/gradcheck-config.cmake
  ${PROJECT_BINARY_DIR}/gradcheck-config-version.cmake
  DESTINATION ${gradcheck_cmake_dir})
