// Products and convolutions of uint8 by int8. They are those of floats, with four elements in the place of each.
#include "backend/cpu/conv.h"
#include "backend/cpu/integer_depthwise.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/matmul.h"
#include "passes/view.h"

namespace camshaft::cpu {
namespace {

/// Input 0 as a matrix of its last axis, copied if its rows are not evenly spaced.
View even_rows(const Step& step, Compilation& compilation) {
  const View& x = step.inputs[0];
  const Shape shape = {product(std::span(x.shape).first(x.shape.size() - 1)), x.shape.back()};
  std::optional<View> rows = reshape(x, shape);
  if (!rows || (shape[0] != 1 && (rows->strides[0] - shape[1]).lower() < 0))
    rows = reshape(compilation.copy(step, x, DType::kU8), shape);
  if (shape[0] == 1) rows->strides[0] = shape[1];
  return *rows;
}

}  // namespace

Support integer_product_support(const Node& node) {
  const std::optional<Sizes> weights = constant_sizes(node.inputs[1].shape());
  if (!weights || element_count(*weights) == 0 || !node.inputs[0].dim(-1).is_constant() ||
      node.inputs[0].dtype() != DType::kU8) {
    return {};
  }
  const int64_t depth = weights->size() == 2 ? weights->front() : weights->back();
  return {.has_kernel = is_integer_depthwise(node) || (node.inputs[1].dtype() == DType::kI8 && depth % 4 == 0),
          .takes_epilogue = true,
          .unit_stride_inputs = 0b1};
}

void add_integer_matmul(const Step& step, Compilation& compilation) {
  Step flat = step;
  flat.inputs[0] = even_rows(step, compilation);
  add_matmul(flat, compilation);
}

void add_integer_conv(const Step& step, Compilation& compilation) {
  if (is_integer_depthwise(*step.node)) return add_integer_depthwise(step, compilation);
  Node node = *step.node;
  node.attributes.set("output", Shape{step.result_shape[1], step.result_shape[2]});
  node.attributes.set("groups", node.inputs[0].dim(3).value() / node.inputs[1].dim(3).value());
  Step conv = step;
  conv.node = &node;
  const View rows = even_rows(step, compilation);
  Shape spaced = step.inputs[0].shape;
  spaced.back() = rows.strides[0];
  conv.inputs[0] = {{rows.buffer, dense_strides(spaced), rows.offset}, step.inputs[0].shape};
  add_conv(conv, compilation);
}

}  // namespace camshaft::cpu
