#pragma once

#include <compare>
#include <cstdint>
#include <span>

#include "base/file.h"

namespace camshaft {

/// 128 bits: wide enough to stand for what was hashed.
struct Fingerprint {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Fingerprint&) const = default;
};

Fingerprint fingerprint(Bytes bytes);
uint64_t checksum(Bytes bytes);

inline uint64_t hash_combine(uint64_t seed, uint64_t value) {
  return (seed ^ (seed >> 29) ^ value) * 0x9e3779b97f4a7c15ULL;
}

}  // namespace camshaft
