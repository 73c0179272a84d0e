#pragma once

#include <algorithm>
#include <utility>

#include "backend/cpu/gemm.h"
#include "backend/cpu/tile_primitives.h"
#include "base/memory.h"

namespace camshaft::cpu {

inline Block floats_at(const float* data, int64_t row_stride, int64_t column_stride = 1) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), row_stride * 4, column_stride * 4};
}

/// One head's keys and values in bfloat16, and attention's two products with them. It lives in one thread's scratch
/// memory. The other operands are float32 with `width` columns, one for each query.
class RoundedHead {
 public:
  struct Extent {
    int64_t keys;
    /// Even.
    int64_t depth;
    int64_t value_size;
    /// The most keys in one product.
    int64_t key_block;

    int64_t key_stride() const { return round_up<int64_t>(depth, 32) / 2; }
    /// An odd number of cache lines, so that rows do not compete for cache sets.
    int64_t value_stride() const { return (divide_up<int64_t>(keys, kChunk) * kChunk / 32 | 1) * 16; }
    int64_t floats(int64_t width) const {
      return keys * key_stride() + value_size * (value_stride() + kChunk) + (depth + key_block) * width;
    }
  };

  RoundedHead(const Gemm& gemm, const Extent& extent, float* room)
      : gemm_(gemm),
        extent_(extent),
        keys_{room, extent.key_stride()},
        values_{room + extent.keys * keys_.stride, extent.value_stride()},
        chunk_(values_.data + extent.value_size * values_.stride),
        queries_(chunk_ + extent.value_size * kChunk),
        weights_(queries_ + extent.depth / 2 * gemm.panel_width) {}

  /// Takes the first `length` rows, unless it has them already. `id` tells heads apart.
  void load(int64_t id, Rows<const float> keys, Rows<const float> values, int64_t length, CopyFunction copy) {
    if (std::exchange(id_, id) == id) return;
    gemm_.prepare(keys, length, extent_.depth, {.output = keys_});
    for (int64_t first = 0; first < length; first += kChunk) {
      const int64_t count = std::min(kChunk, length - first);
      if (count < kChunk) std::fill_n(chunk_, extent_.value_size * kChunk, 0.0F);
      copy(floats_at(values.at(first, 0).data, 1, values.stride), floats_at(chunk_, kChunk), extent_.value_size, count);
      gemm_.prepare({chunk_, kChunk}, extent_.value_size, kChunk, {.output = values_.at(0, first / 2)});
    }
  }

  /// [depth, width].
  void set_queries(const float* queries, int64_t width) {
    width_ = width;
    gemm_.pack({queries, width, 1}, extent_.depth, width, queries_);
  }

  void score(int64_t first_key, int64_t keys, float* scores) const {
    gemm_.multiply({{keys_.at(first_key, 0).data, keys_.stride}, {queries_, width_}, keys, width_, extent_.depth / 2},
                   {.output = {scores, width_}});
  }

  /// `first_key` is even, and `weights` has room for another row.
  void add_values(int64_t first_key, int64_t keys, float* weights, float* result) const {
    if (keys % 2 != 0) std::fill_n(weights + keys++ * width_, width_, 0.0F);
    gemm_.pack({weights, width_, 1}, keys, width_, weights_);
    gemm_.multiply({{values_.at(0, first_key / 2).data, values_.stride},
                    {weights_, width_},
                    extent_.value_size,
                    width_,
                    keys / 2,
                    first_key == 0},
                   {.output = {result, width_}});
  }

 private:
  /// Values are transposed so many keys at a time.
  static constexpr int64_t kChunk = 64;

  const Gemm& gemm_;
  Extent extent_;
  Rows<float> keys_;
  /// Transposed.
  Rows<float> values_;
  float* chunk_;
  float* queries_;
  float* weights_;
  int64_t id_ = -1;
  int64_t width_ = 0;
};

}  // namespace camshaft::cpu
