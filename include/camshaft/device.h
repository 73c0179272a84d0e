#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace camshaft {

/// Where data lives and kernels run.
struct Device {
  enum class Kind : uint8_t { kCpu, kCuda };
  Kind kind = Kind::kCpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {.kind = Kind::kCuda, .index = index}; }
  /// Reads "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);

  bool is_cpu() const { return kind == Kind::kCpu; }
  bool operator==(const Device&) const = default;
};

std::string to_string(Device device);

/// A cudaStream_t on a GPU. The CPU runs work at once and ignores it.
using Stream = void*;

}  // namespace camshaft
