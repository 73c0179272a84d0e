# Names every missing library at once, as the Debian or Ubuntu package that holds it.
set(missing_packages)
foreach(dependency
    libcli11-dev:CLI/CLI.hpp
    libfmt-dev:fmt/core.h
    libhwy-dev:hwy/highway.h
    libminizip-dev:minizip/zip.h
    libprotozero-dev:protozero/varint.hpp
    libxxhash-dev:xxhash.h
    nlohmann-json3-dev:nlohmann/json.hpp
    zlib1g-dev:zlib.h)
  string(REGEX MATCH "(.*):(.*)" _ ${dependency})
  find_path(${CMAKE_MATCH_1}_INCLUDE_DIR ${CMAKE_MATCH_2})
  if(${CMAKE_MATCH_1}_INCLUDE_DIR)
    include_directories(SYSTEM ${${CMAKE_MATCH_1}_INCLUDE_DIR})
  else()
    list(APPEND missing_packages ${CMAKE_MATCH_1})
  endif()
endforeach()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu:\n  sudo apt-get install ${missing_packages}\n")
endif()
