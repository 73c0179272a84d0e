#include "base/cpu_quota.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace camshaft {
namespace {

namespace fs = std::filesystem;

/// A group without a quota has "max" or -1 in its place.
std::optional<int64_t> quota_of(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::max<int64_t>(quota / period, 1);
}

}  // namespace

std::optional<int64_t> cpu_quota(const fs::path& root) {
  std::optional<int64_t> tightest;
  std::ifstream membership(root / "proc/self/cgroup");
  // Each line is "number:controllers:/group". Version 2 of cgroups names no controllers.
  for (std::string number, controllers, name; std::getline(membership, number, ':') &&
                                              std::getline(membership, controllers, ':') &&
                                              std::getline(membership, name);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const fs::path top = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // A container may see its own group as the top, under a name that exists only outside it.
    for (fs::path group = fs::path(name).relative_path();; group = group.parent_path()) {
      if (const std::optional<int64_t> quota = quota_of(top / group))
        tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

}  // namespace camshaft
