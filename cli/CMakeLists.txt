find_package(ZLIB REQUIRED)
find_library(MINIZIP_LIBRARY NAMES libminizip.a minizip REQUIRED)

camshaft_sources(cli_sources cli)
add_executable(camshaft_cli ${cli_sources})
target_link_libraries(camshaft_cli PRIVATE camshaft_internals ${MINIZIP_LIBRARY} ZLIB::ZLIB)
set_target_properties(camshaft_cli PROPERTIES OUTPUT_NAME camshaft INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
# These two hold large header-only libraries, and run for microseconds.
set_source_files_properties(main.cc json.cc PROPERTIES COMPILE_OPTIONS -O0)

install(TARGETS camshaft_cli)
