if(NOT CAMSHAFT_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR "Python's headers are missing. On Debian or Ubuntu:\n  sudo apt-get install python3-dev\n")
endif()
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The build tree holds an importable package: PYTHONPATH=build/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/camshaft)

camshaft_sources(binding_sources python/bindings)
nanobind_add_module(_core NB_DOMAIN camshaft NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
target_link_libraries(_core PRIVATE camshaft_internals Python::NumPy)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/camshaft camshaft/*.py)
foreach(module ${modules})
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/camshaft/${module})
  add_custom_command(OUTPUT ${package}/${module} DEPENDS ${source}
    COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${module})
endforeach()
list(TRANSFORM modules PREPEND ${package}/)
add_custom_target(python_package ALL DEPENDS _core ${modules})

option(CAMSHAFT_STUBS "Generate type stubs, which needs an extension that plain Python can import" ON)
if(CAMSHAFT_STUBS)
  add_custom_command(OUTPUT ${package}/py.typed DEPENDS _core ${modules}
    COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --recursive --include-private --module camshaft._core
      --import ${CMAKE_CURRENT_BINARY_DIR} --output-dir ${package} --marker-file ${package}/py.typed)
  add_custom_target(python_stubs ALL DEPENDS ${package}/py.typed)
  add_dependencies(python_stubs python_package)
endif()

if(SKBUILD)
  install(TARGETS _core DESTINATION .)
  install(DIRECTORY ${package}/ DESTINATION . FILES_MATCHING PATTERN *.pyi PATTERN py.typed PATTERN __pycache__ EXCLUDE)
endif()
