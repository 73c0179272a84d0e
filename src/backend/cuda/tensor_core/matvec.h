#pragma once

#include "backend/cuda/tensor_core/product.h"

namespace camshaft::cuda {

/// A later product whose epilogue reads what the first stores, as in a gated feed-forward layer.
struct Gate {
  Product product;
  BufferId link = -1;
};

/// A later loop that combines each column of a product with one `distance` away, as a rotary embedding does.
struct Rotation {
  StepId id = 0;
  /// As an epilogue. It loads a column from `link`, and that column's partner from `partner`, which is only a name.
  Loop loop;
  BufferId link = -1;
  BufferId partner = -1;
  int64_t distance = 0;
};

/// A product, and what can follow it without leaving the thread that has its result.
struct ProductChain {
  Product product;
  std::optional<Gate> gate;
  std::optional<Rotation> rotation;
};

/// Steps that become one launch when there are few rows.
struct ProductGroup {
  /// A reducing loop that makes the rows which all the products multiply.
  std::optional<StepId> norm;
  std::vector<ProductChain> chains;

  /// Ascending.
  std::vector<StepId> steps() const;
  const Product& first() const { return chains.front().product; }
};

/// The most rows that make_matvec's kernel takes. 0 if a norm's rows are too long for it.
int64_t most_matvec_rows(const ProductGroup& group);

/// See device/matvec.cuh.
KernelPtr make_matvec(Compilation& compilation, const ProductGroup& group);

}  // namespace camshaft::cuda
