if(NOT CAMSHAFT_CUDA)
  return()
endif()
find_package(CUDAToolkit 13.0 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA 13 toolkit: building without the CUDA back end")
  return()
endif()

# NVRTC compiles device code at run time, from copies of these files inside the library.
file(GLOB device_files CONFIGURE_DEPENDS device/*.cuh)
list(APPEND device_files ${PROJECT_SOURCE_DIR}/src/base/scalar_math.h)
add_custom_command(
  OUTPUT device_files.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${device_files}" -DOUTPUT=device_files.inc -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${device_files} embed.cmake
  VERBATIM)

camshaft_sources(cuda_sources src/backend/cuda)
add_library(camshaft_cuda MODULE ${cuda_sources} device_files.inc)
target_include_directories(camshaft_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(camshaft_cuda PRIVATE camshaft_internals CUDA::cudart_static CUDA::nvrtc)
target_link_options(camshaft_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL LINKER:--as-needed)
# Inside a Python environment, NVIDIA's libraries come from its own packages.
set_target_properties(camshaft_cuda PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/nccl/lib;${CUDAToolkit_LIBRARY_DIR}")
install(TARGETS camshaft_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
