// The parts of the reference evaluator, one function per primitive.
#pragma once

#include "reference/evaluator.h"

namespace camshaft::reference {

/// One run of one node.
struct Call {
  const Node& node;
  std::span<const Tensor> inputs;
  std::span<const int64_t> symbols;
  /// The result's type and shape.
  DType dtype;
  Sizes shape;

  Sizes sizes(std::string_view attribute) const { return camshaft::evaluate(node.attributes.dims(attribute), symbols); }
};

Tensor elementwise(const Call& call);
Tensor reduce(const Call& call);
Tensor scan(const Call& call);
Tensor matmul(const Call& call);
Tensor conv(const Call& call);
Tensor window(const Call& call);
Tensor sort(const Call& call);
/// `data`[`to`] = fn(`data`[`to`], `updates`[`from`]).
void combine_element(Fn fn, const Tensor& data, int64_t to, const Tensor& updates, int64_t from);

Tensor view(const Call& call);
Tensor pad(const Call& call);
Tensor concat(const Call& call);
Tensor gather(const Call& call);
Tensor scatter(const Call& call);

}  // namespace camshaft::reference
