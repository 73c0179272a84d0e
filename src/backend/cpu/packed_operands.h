#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/cpu/compilation.h"
#include "backend/cpu/view_ref.h"

namespace camshaft::cpu {

/// A layout of some operands of fixed shapes, in pieces of equal size.
struct Packing {
  /// Tells this layout from others of the same operands.
  Sizes key;
  int64_t pieces = 0;
  /// A multiple of kAlignment.
  int64_t piece_bytes = 0;
  /// Fills one piece, which starts out as zeros.
  std::function<void(const Frame& frame, std::span<const ViewRef> operands, int64_t piece, std::byte* target)> fill;
};

/// Constants are packed once for the engine. Anything else is packed in each run, by a kernel that this adds.
class PackedOperands {
 public:
  PackedOperands(const Step& step, std::span<const View> operands, Packing packing, Compilation& compilation);

  template <class T>
  const T* piece(const Frame& frame, int64_t index) const {
    const void* data = temporary_ < 0 ? constant_ : frame.addresses[temporary_];
    return reinterpret_cast<const T*>(static_cast<const std::byte*>(data) + index * piece_bytes_);
  }

  bool is_constant() const { return temporary_ < 0; }

  /// All that a kernel reads, given its `other` inputs.
  std::vector<View> reads_beside(std::vector<View> other) const;

 private:
  const void* constant_ = nullptr;
  BufferId temporary_ = -1;
  int64_t piece_bytes_;
};

}  // namespace camshaft::cpu
