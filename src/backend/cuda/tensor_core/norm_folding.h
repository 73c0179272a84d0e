// Removes layer norms that lie between products.
//
// The product before a norm also sums each row and its squares. One after it multiplies the rows as they were, by
// weights that hold the norm's scale and have a mean of zero, and its epilogue divides by the deviation. An epilogue
// that reads the norm's result, as a residual, works it out from those sums. Rows that rounding would harm take a
// slower way: see device/row_moments.cuh.
#pragma once

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

/// The sums, [rows..., groups of columns, 2], that folding has attached to a product's step.
struct RowMoments {
  static RowMoments of(const Step& step);
  bool is_present() const { return known != nullptr || wanted != nullptr; }

  /// The epilogue's further results come from these.
  const View* known = nullptr;
  double epsilon = 0;
  /// They are those of the product's left operand.
  bool is_operand = false;
  /// Those of what the epilogue would store to `measured` go here. The kernel makes that store itself.
  const View* wanted = nullptr;
  BufferId measured = -1;
};

/// Changes the schedule, so `compilation` is of no use afterwards. Only select_products can take the changed steps.
void fold_layer_norms(Compilation compilation);

}  // namespace camshaft::cuda
