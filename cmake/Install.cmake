# The library, its public headers, and what `find_package(camshaft)` reads.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/camshaft)

install(TARGETS camshaft EXPORT camshaft)
install(DIRECTORY include/camshaft TYPE INCLUDE)
install(EXPORT camshaft NAMESPACE camshaft:: FILE camshaft-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(camshaft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/camshaft-config-version.cmake DESTINATION ${package_folder})
