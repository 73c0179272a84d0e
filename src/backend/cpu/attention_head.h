// One head's keys and values, packed in one thread's scratch memory, and attention's two products with them.
#pragma once

#include "backend/cpu/product.h"

namespace camshaft::cpu {

class PackedHead {
 public:
  struct Extent {
    int64_t keys;
    int64_t depth;
    int64_t value_size;
    /// The most in one product.
    int64_t queries;
  };

  /// The room that one takes.
  static int64_t floats(const Extent& extent);

  PackedHead(const Gemm& gemm, const Extent& extent, float* room);

  /// Takes the first `length` rows, unless it has them already. `id` tells heads apart.
  void load(int64_t id, Rows<const float> keys, Rows<const float> values, int64_t length);

  /// The products of `count` queries with the first `keys` keys, and perhaps a few more. It fetches `upcoming`
  /// meanwhile.
  void score(Rows<const float> queries, int64_t count, int64_t keys, Rows<float> products, Upcoming upcoming) const;

  /// The products of `count` rows of weights, which it may overwrite, with the first `keys` values. Rows of both
  /// matrices are padded to whole vectors.
  void add_values(Rows<float> weights, int64_t count, int64_t keys, Rows<float> sums) const;

 private:
  void pack_values(Rows<const float> values, int64_t columns, float* panel) const;
  /// Of the panel that starts at column `first` of `columns`.
  int64_t panel_width(int64_t first, int64_t columns) const;
  /// How many rows of a panel hold so many steps along the depth.
  int64_t packed_rows(int64_t depth) const;

  const Gemm& gemm_;
  Extent extent_;
  /// Panels of the keys' transpose.
  float* keys_;
  float* values_;
  Rows<float> queries_;
  int64_t id_ = -1;
  int64_t length_ = 0;
};

}  // namespace camshaft::cpu
