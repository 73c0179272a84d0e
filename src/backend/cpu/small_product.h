// A float32 product for operands that are used too few times to be worth packing.
#pragma once

#include <cstdint>

namespace camshaft::cpu {

/// c = a b, or c += a b. Strides are in elements. a may have any layout; rows of b and c are dense.
struct SmallProduct {
  int64_t rows = 0;
  int64_t depth = 0;
  /// A multiple of the kernel's `lanes`.
  int64_t columns = 0;
  const float* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 1;
  const float* b = nullptr;
  int64_t b_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;
  bool accumulates = false;
};

struct SmallProductKernel {
  /// Floats in a vector.
  int64_t lanes;
  /// The columns that it keeps in registers at once.
  int64_t panel;
  void (*multiply)(const SmallProduct& product);
  /// Takes b as [columns, depth]. `depth` is a multiple of `lanes` and rows of a are dense. It never accumulates, and
  /// `columns` may be any number, but it writes up to the next multiple of 4.
  void (*multiply_transposed)(const SmallProduct& product);
};

SmallProductKernel find_small_product();

}  // namespace camshaft::cpu
