if(NOT CAMSHAFT_TESTS)
  return()
endif()

if(CAMSHAFT_COMMAND)
  add_subdirectory(fuzz)
endif()

# Tests spend their time in the library, so optimizing them would only slow the build.
add_compile_options(-O0)
if(CMAKE_CROSSCOMPILING)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

camshaft_sources(support_sources tests/cpp/support)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC cpp)
target_link_libraries(test_support PUBLIC camshaft_internals GTest::gmock GTest::gtest_main)

# Each folder under cpp/ is one program: cpp/passes gives passes_test.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cpp cpp/*)
list(REMOVE_ITEM folders support)
foreach(folder ${folders})
  camshaft_sources(test_sources tests/cpp/${folder})
  add_executable(${folder}_test ${test_sources})
  target_link_libraries(${folder}_test PRIVATE test_support)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# The CPU kernels are compiled once for each instruction set, and the test above runs only the best.
foreach(instruction_set avx2 baseline)
  add_test(NAME backend_${instruction_set} COMMAND backend_test --gtest_brief=1)
  set_tests_properties(backend_${instruction_set} PROPERTIES ENVIRONMENT CAMSHAFT_CPU=${instruction_set})
endforeach()
