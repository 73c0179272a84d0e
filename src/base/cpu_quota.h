#pragma once

#include <filesystem>
#include <optional>

namespace camshaft {

/// The tightest CPU quota of this process's cgroups and their ancestors, in whole cores and at least 1. `root` is where
/// /proc and /sys lie.
std::optional<int64_t> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace camshaft
