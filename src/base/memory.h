#pragma once

#include <cstddef>
#include <memory>

namespace camshaft {

/// Every allocation, and every buffer within an arena, starts on such a boundary.
inline constexpr size_t kAlignment = 64;

/// Uninitialized host memory, on huge pages when it is large. More than the machine has is refused at once.
std::shared_ptr<void> allocate_host(size_t bytes);

template <class T>
constexpr T round_up(T value, T multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

template <class T>
constexpr T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

}  // namespace camshaft
