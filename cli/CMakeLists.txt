if(NOT CAMSHAFT_COMMAND)
  return()
endif()

find_package(ZLIB REQUIRED)
find_library(MINIZIP_LIBRARY NAMES libminizip.a minizip REQUIRED)

add_library(camshaft_numpy_files STATIC npy.cc npz.cc utf8.cc)
target_include_directories(camshaft_numpy_files INTERFACE .)
target_link_libraries(camshaft_numpy_files PUBLIC camshaft_internals PRIVATE ${MINIZIP_LIBRARY} ZLIB::ZLIB)

camshaft_sources(cli_sources cli)
list(FILTER cli_sources EXCLUDE REGEX "/(npy|npz|utf8)\\.cc$")
add_executable(camshaft_cli ${cli_sources})
target_link_libraries(camshaft_cli PRIVATE camshaft_numpy_files)
set_target_properties(camshaft_cli PROPERTIES OUTPUT_NAME camshaft INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
# These two hold large header-only libraries, and run for microseconds.
set_source_files_properties(main.cc json.cc PROPERTIES COMPILE_OPTIONS -O0)

install(TARGETS camshaft_cli)
