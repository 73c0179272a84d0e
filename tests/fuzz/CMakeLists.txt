option(CAMSHAFT_FUZZ "Link the fuzzers, which needs clang's libFuzzer" OFF)

# Each NAME.cc is one fuzzer. Every build compiles them, so that they keep up with the code.
file(GLOB fuzzers CONFIGURE_DEPENDS *.cc)
if(NOT CAMSHAFT_FUZZ)
  add_library(fuzzers OBJECT ${fuzzers})
  target_link_libraries(fuzzers PRIVATE camshaft_numpy_files)
  return()
endif()

add_custom_target(fuzzers)
foreach(source ${fuzzers})
  cmake_path(GET source STEM name)
  add_executable(${name}_fuzzer ${source})
  # clang would list libstdc++ before the sanitizer's runtime, which has to come first.
  target_link_libraries(${name}_fuzzer PRIVATE camshaft_numpy_files -fsanitize=fuzzer -nostdlib++ stdc++)
  add_dependencies(fuzzers ${name}_fuzzer)
endforeach()
