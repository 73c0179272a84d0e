#pragma once

#include <map>
#include <mutex>
#include <ranges>
#include <string>
#include <vector>

#include "base/format.h"

namespace camshaft {

/// Entries by name, added at start-up or when a plugin loads, and never removed.
template <class Entry>
class Registry {
 public:
  void add(std::string name, Entry entry) {
    const std::scoped_lock lock(mutex_);
    entries_.insert_or_assign(std::move(name), std::move(entry));
  }

  Entry find(const std::string& name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(name);
    if (found == entries_.end()) fail(Code::kUnimplemented, "no operation is registered as '{}'", name);
    return found->second;
  }

  std::vector<std::string> names() const {
    const std::scoped_lock lock(mutex_);
    const auto keys = std::views::keys(entries_);
    return {keys.begin(), keys.end()};
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

std::vector<std::string> host_operation_names();

}  // namespace camshaft
