#pragma once

#include <filesystem>

#include "base/format.h"

namespace camshaft {

/// Runs `action`, and puts the file's name in front of any Error that it throws.
template <class Action>
auto naming_file(const std::filesystem::path& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.code(), "'{}': {}", path.string(), error.what());
  }
}

}  // namespace camshaft
