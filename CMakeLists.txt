cmake_minimum_required(VERSION 3.25)
project(camshaft VERSION 0.2.0 LANGUAGES CXX)

option(CAMSHAFT_TESTS "Build the C++ tests" OFF)
option(CAMSHAFT_COMMAND "Build the camshaft command" ON)
option(CAMSHAFT_PYTHON "Build the Python extension" OFF)
option(CAMSHAFT_CUDA "Build the CUDA back end if a CUDA toolkit is found" ON)
option(CAMSHAFT_MPI "Build the MPI communicator if MPI is found" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Speed lives in the kernels, which ask for more. The rest is built for a short build.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-semantic-interposition)

include(GNUInstallDirs)
include(cmake/RequireDependencies.cmake)
enable_testing()
find_package(Threads REQUIRED)

# Every .cc file under `folder`.
function(camshaft_sources result folder)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  set(${result} ${found} PARENT_SCOPE)
endfunction()

add_library(camshaft_internals INTERFACE)
target_include_directories(camshaft_internals INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(camshaft_internals INTERFACE camshaft)

camshaft_sources(library_sources src)
list(FILTER library_sources EXCLUDE REGEX "/src/(backend/cuda|session/mpi)/")
add_library(camshaft SHARED ${library_sources})
add_library(camshaft::camshaft ALIAS camshaft)
target_compile_features(camshaft PUBLIC cxx_std_20)
target_include_directories(camshaft
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(camshaft PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/base/format.cc PROPERTIES COMPILE_DEFINITIONS CAMSHAFT_VERSION="${PROJECT_VERSION}")

camshaft_sources(hot_sources src/backend/cpu)
camshaft_sources(runtime_sources src/runtime)
set_source_files_properties(${hot_sources} ${runtime_sources} src/base/convert.cc src/base/hash.cc
  src/base/thread_pool.cc src/frontend/onnx/operators/forest.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Scheduling before register allocation hoists loads, which pushes a product's sums out of their registers.
  set_property(SOURCE ${hot_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-schedule-insns)
endif()

foreach(part src/backend/cuda src/session/mpi cli python bench tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

include(cmake/Install.cmake)
