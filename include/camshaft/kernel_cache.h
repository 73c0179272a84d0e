#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace camshaft {

/// Compiled GPU kernels and the choices that tuning made, to carry from one build or process to the next. Entries for
/// several GPUs may lie side by side. Any number of threads may use it.
class KernelCache {
 public:
  using Entries = std::map<std::string, std::string>;

  Entries entries() const;
  /// Where both have an entry, the new one stays.
  void add(const Entries& more);
  void clear();

  std::vector<std::byte> serialize() const;
  /// Adds what `serialize` gave. Bytes that are damaged or from another release are an error, and change nothing.
  void load(std::span<const std::byte> bytes);

 private:
  mutable std::mutex mutex_;
  Entries entries_;
};

}  // namespace camshaft
