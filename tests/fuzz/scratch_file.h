#pragma once

#include <fstream>

#include "base/file.h"

namespace camshaft {

/// For parsers that take a path. The file lies under the working folder, and the next input replaces it.
inline std::filesystem::path scratch_file(const std::filesystem::path& name, std::string_view contents) {
  std::filesystem::path path = "scratch" / name;
  std::filesystem::create_directories(path.parent_path());
  // Overwriting a file would make some file systems wait for the disk.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

}  // namespace camshaft
