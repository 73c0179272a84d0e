#include "passes/lower_products.h"

#include "passes/view.h"
#include "reference/evaluator.h"

namespace camshaft {
namespace {

using Kind = Instruction::Kind;

/// With the leading axes as one, if strides allow.
std::optional<View> with_one_batch_axis(const View& view, size_t trailing) {
  Shape shape(view.shape.end() - trailing, view.shape.end());
  const View leading{{view.buffer, {view.strides.begin(), view.strides.end() - trailing}, view.offset},
                     {view.shape.begin(), view.shape.end() - trailing}};
  std::optional<View> merged = reshape(leading, {product(leading.shape)});
  if (!merged) return std::nullopt;
  if (merged->shape[0] == 1 && trailing == 1) merged->strides[0] = shape[0];
  merged->shape.insert(merged->shape.end(), shape.begin(), shape.end());
  merged->strides.insert(merged->strides.end(), view.strides.end() - trailing, view.strides.end());
  return merged;
}

View matmul_step(StepBuilder& steps, const Node& node, View a, View b) {
  const size_t rank = b.shape.size();
  b = steps.in_memory(b);
  if (b.shape[rank - 2] == 1 && b.strides.back() != 1) b.strides[rank - 2] = 1;
  if (b.strides[rank - 2] != 1 && !steps.is_constant(b)) b = steps.with_unit_stride(b);
  if (rank == 2) {
    a = with_one_batch_axis(a, 1).value();
  } else if (const auto flat_a = with_one_batch_axis(a, 2), flat_b = with_one_batch_axis(b, 2); flat_a && flat_b) {
    a = *flat_a;
    b = *flat_b;
  }
  Shape shape = a.shape;
  shape.back() = b.shape.back();
  const View result = steps.add_with_epilogue({.kind = Step::Kind::kMatMul, .node = &node, .inputs = {a, b}},
                                              node.types[0].dtype, shape);
  return dense_view(result.buffer, node.types[0].shape);
}

/// Folds the product of `factors`, which have the loop's axes, over the last `inner_axes` of those.
View reduce_product(StepBuilder& steps, const Node& node, const std::vector<View>& factors, int inner_axes, Fn fn) {
  const DType dtype = node.types[0].dtype;
  Loop loop{.sizes = factors[0].shape, .inner_axes = inner_axes};
  int value = steps.load(loop, factors[0]);
  if (factors.size() == 2) {
    value = StepBuilder::append(
        loop,
        {.kind = Kind::kApply, .dtype = dtype, .fn = Fn::kMul, .operands = {value, steps.load(loop, factors[1]), -1}});
  }
  value = StepBuilder::append(loop, {.kind = Kind::kReduce, .dtype = dtype, .fn = fn, .operands = {value, -1, -1}});
  View target = steps.allocate(dtype, Shape(loop.sizes.begin(), loop.sizes.end() - inner_axes));
  target.strides.resize(loop.sizes.size(), 0);
  steps.store(std::move(loop), value, target);
  return dense_view(target.buffer, node.types[0].shape);
}

View matmul_loop(StepBuilder& steps, const Node& node, View a, View b) {
  // Both get the axes [batch..., M, N, K].
  a.shape.insert(a.shape.end() - 1, b.shape.back());
  a.strides.insert(a.strides.end() - 1, 0);
  std::swap(b.strides.back(), b.strides[b.strides.size() - 2]);
  b.strides.insert(b.strides.end() - 2, a.shape.size() - b.shape.size(), 0);
  b.shape = a.shape;
  return reduce_product(steps, node, {a, b}, 1, Fn::kAdd);
}

/// x as [N, output rows, output columns, kernel rows, kernel columns, C], with `fill` outside it.
View windows_of(StepBuilder& steps, const Node& node, const View& x, const Sizes& kernel, const Tensor& fill) {
  const Sizes& strides = node.attributes.integers("strides");
  const Sizes& dilations = node.attributes.integers("dilations");
  const Shape& padding = node.attributes.dims("padding");
  const Shape& output = node.attributes.dims("output");
  Shape before(4, 0);
  Shape after(4, 0);
  for (size_t i = 0; i < 2; ++i) {
    before[i + 1] = max(padding[i], 0);
    after[i + 1] =
        max((output[i] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 - padding[i] - x.shape[i + 1], 0);
  }
  const View padded = steps.padded(x, before, after, steps.constant(fill));
  const Shape& s = padded.strides;
  return {{padded.buffer,
           {s[0], s[1] * strides[0], s[2] * strides[1], s[1] * dilations[0], s[2] * dilations[1], s[3]},
           padded.offset + (before[1] - padding[0]) * s[1] + (before[2] - padding[1]) * s[2]},
          {x.shape[0], output[0], output[1], kernel[0], kernel[1], x.shape[3]}};
}

View conv_loop(StepBuilder& steps, const Node& node, const View& x, const View& weights) {
  const Sizes filter = constant_sizes(weights.shape).value();
  const int64_t groups = node.attributes.integer("groups");
  const View cells = windows_of(steps, node, x, {filter[1], filter[2]}, Tensor(node.types[0].dtype, {}));
  const Shape& s = cells.strides;
  const Shape& w = weights.strides;
  const int64_t maps = filter[0] / groups;
  const Shape shape = {cells.shape[0], cells.shape[1], cells.shape[2], groups, maps, filter[1], filter[2], filter[3]};
  return reduce_product(
      steps, node,
      {{{cells.buffer, {s[0], s[1], s[2], s[5] * filter[3], 0, s[3], s[4], s[5]}, cells.offset}, shape},
       {{weights.buffer, {0, 0, 0, w[0] * maps, w[0], w[1], w[2], w[3]}, weights.offset}, shape}},
      3, Fn::kAdd);
}

}  // namespace

View lower_product_to_kernel(StepBuilder& steps, const Node& node, std::vector<View> inputs) {
  if (node.op == Op::kMatMul) return matmul_step(steps, node, inputs[0], inputs[1]);
  if (node.op == Op::kConv && !steps.is_constant(inputs[1])) inputs[1] = steps.dense(inputs[1]);
  const Step::Kind kind = node.op == Op::kConv ? Step::Kind::kConv : Step::Kind::kWindow;
  return steps.add_with_epilogue({.kind = kind, .node = &node, .inputs = std::move(inputs)}, node.types[0].dtype,
                                 node.types[0].shape);
}

View lower_product_to_loop(StepBuilder& steps, const Node& node, const std::vector<View>& inputs) {
  if (node.op == Op::kMatMul) return matmul_loop(steps, node, inputs[0], inputs[1]);
  if (node.op == Op::kConv) return conv_loop(steps, node, inputs[0], inputs[1]);
  const View cells = windows_of(steps, node, inputs[0], node.attributes.integers("kernel"),
                                reference::identity_of(node.fn, node.types[0].dtype));
  return reduce_product(steps, node, {transpose(cells, {0, 1, 2, 5, 3, 4})}, 2, node.fn);
}

}  // namespace camshaft
