#pragma once

#include <cstdint>
#include <span>
#include <vector>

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
  };

  MemoryPlan() = default;
  explicit MemoryPlan(std::vector<Lifetime> lifetimes);

  /// Both spans are by buffer. Gives the size of the arena.
  int64_t place(std::span<const int64_t> bytes, std::span<int64_t> offsets) const;
  /// From the bottom up.
  const std::vector<int>& buffers() const { return order_; }

 private:
  std::vector<int> order_;
  /// For each entry of `order_`, the buffers that must end before it starts.
  std::vector<std::vector<int>> below_;
};

}  // namespace camshaft
