#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/hash.h"

namespace camshaft {

/// Places buffers in an arena. Which lies above which is decided once, from typical sizes; the offsets then follow from
/// any actual sizes in one short pass.
class MemoryPlan {
 public:
  static constexpr int64_t kAlignment = 256;

  struct Lifetime {
    int buffer = 0;
    /// The first and last kernel that touch it.
    int first = 0;
    int last = 0;
    int64_t typical_bytes = 0;
    /// The same for buffers whose sizes are equal in every run.
    Fingerprint size;
  };

  MemoryPlan() = default;
  /// Cores split each buffer evenly, and one is slow to write what another has cached. With `keeps_owners`, only
  /// buffers of equal size share memory, so each byte stays with one core, unless that takes much more memory.
  explicit MemoryPlan(std::vector<Lifetime> lifetimes, bool keeps_owners = false);

  /// Both spans are by buffer. Gives the size of the arena.
  int64_t place(std::span<const int64_t> bytes, std::span<int64_t> offsets) const;
  /// From the bottom up.
  const std::vector<int>& buffers() const { return order_; }

 private:
  void fill_slots(const std::vector<Lifetime>& lifetimes);
  int64_t place_compactly(std::span<const int64_t> bytes, std::span<int64_t> offsets) const;

  /// Buffers of one size that take turns in one place.
  std::vector<std::vector<int>> slots_;
  std::vector<int> order_;
  /// For each entry of `order_`, the buffers that must end before it starts.
  std::vector<std::vector<int>> below_;
};

}  // namespace camshaft
