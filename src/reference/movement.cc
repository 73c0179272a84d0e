#include <numeric>
#include <utility>

#include "base/convert.h"
#include "reference/primitives.h"

namespace camshaft::reference {
namespace {

/// Strides for reading `tensor` at the indices of a larger shape.
Sizes stretched_strides(const Tensor& tensor) {
  Sizes strides = dense_strides(tensor.shape());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

/// Copies `part` into `whole`, with its first element at `offset`.
void place(const Tensor& part, const Tensor& whole, int64_t offset) {
  if (part.size() == 0) return;
  Sizes rows = part.shape();
  const int64_t length = rows.empty() ? 1 : std::exchange(rows.back(), 1);
  int64_t from = 0;
  for_each_offset(rows, dense_strides(whole.shape()), offset, [&](int64_t to) {
    copy_elements(part, from, whole, to, length);
    from += length;
  });
}

/// Calls `visit(position in shape, position in the data)` for each index that is in range.
template <class Visit>
void for_each_indexed(const Call& call, const Sizes& shape, Visit visit) {
  const Attributes& attributes = call.node.attributes;
  const Tensor& data = call.inputs[0];
  const std::vector<int64_t> indices =
      to_integers(gather_strided(call.inputs[1], shape, stretched_strides(call.inputs[1]), 0));
  const int64_t axis = attributes.integer("axis");
  const int64_t size = data.shape()[axis];
  const int64_t lowest = attributes.flag("wraps") && call.inputs[1].dtype() != DType::kU64 ? -size : 0;
  const auto policy = static_cast<IndexPolicy>(attributes.integer("out_of_range"));
  Sizes strides = stretched_strides(data);
  const int64_t stride = std::exchange(strides[axis], 0);
  int64_t position = 0;
  for_each_offset(shape, strides, 0, [&](int64_t base) {
    const int64_t index = indices[position];
    if (index >= lowest && index < size) visit(position, base + (index < 0 ? index + size : index) * stride);
    else if (policy == IndexPolicy::kError) fail_index(call.node.origin, index, size);
    ++position;
  });
}

}  // namespace

void fail_index(const Origin* origin, int64_t index, int64_t size) {
  rethrow_at(origin,
             Error(Code::kInvalidArgument, format("index {} is out of range for an axis of size {}", index, size)));
}

Tensor view(const Call& call) {
  const Tensor& x = call.inputs[0];
  if (call.node.op == Op::kReshape) return x.reshaped(call.shape);
  if (call.node.op == Op::kBroadcast) return gather_strided(x, call.shape, stretched_strides(x), 0);
  const Sizes dense = dense_strides(x.shape());
  Sizes strides;
  int64_t offset = 0;
  if (call.node.op == Op::kTranspose) {
    for (const int64_t axis : call.node.attributes.integers("order")) strides.push_back(dense[axis]);
  } else {
    const Sizes starts = call.sizes("starts");
    const Sizes steps = call.sizes("steps");
    for (size_t axis = 0; axis < dense.size(); ++axis) {
      strides.push_back(scalar::mul(dense[axis], steps[axis]));
      offset += dense[axis] * starts[axis];
    }
  }
  return gather_strided(x, call.shape, strides, offset);
}

Tensor pad(const Call& call) {
  Tensor result = gather_strided(call.inputs[1], call.shape, Sizes(call.shape.size(), 0), 0);
  const Sizes before = call.sizes("before");
  const Sizes strides = dense_strides(call.shape);
  place(call.inputs[0], result, std::inner_product(before.begin(), before.end(), strides.begin(), int64_t{0}));
  return result;
}

Tensor concat(const Call& call) {
  Tensor result = Tensor::uninitialized(call.dtype, call.shape);
  const int64_t axis = call.node.attributes.integer("axis");
  int64_t start = 0;
  for (const Tensor& part : call.inputs) {
    place(part, result, start * dense_strides(call.shape)[axis]);
    start += part.shape()[axis];
  }
  return result;
}

Tensor gather(const Call& call) {
  Tensor result(call.dtype, call.shape);
  for_each_indexed(call, call.shape,
                   [&](int64_t to, int64_t from) { copy_elements(call.inputs[0], from, result, to, 1); });
  return result;
}

Tensor scatter(const Call& call) {
  Tensor result = call.inputs[0].clone();
  const Tensor& updates = call.inputs[2];
  const bool combines = call.node.attributes.flag("combines");
  for_each_indexed(call, updates.shape(), [&](int64_t from, int64_t to) {
    if (combines) combine_element(call.node.fn, result, to, updates, from);
    else copy_elements(updates, from, result, to, 1);
  });
  return result;
}

}  // namespace camshaft::reference
