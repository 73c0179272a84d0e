#include "backend/cuda/tensor_core/composite_products.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/scalar_code.h"
#include "backend/cuda/tensor_core/loop_layout.h"
#include "base/convert.h"
#include "ops/composite.h"
#include "passes/fusion.h"
#include "passes/view.h"
#include "reference/evaluator.h"

namespace camshaft::cuda {
namespace {

constexpr int kMostRecipeNodes = 256;
/// Blocks of rows are at most twice as many, and must fit the second axis of a grid.
constexpr int64_t kMostExperts = 1 << 14;
constexpr int kFirstFloat8Architecture = 89;

bool has_blocks(const Node& node) {
  return ops::is_composite(node, "block_matmul") || ops::is_composite(node, "minifloat_block_matmul");
}

bool is_conv(const Node& node) { return ops::is_composite(node, "integer_conv"); }

bool has_experts(const Node& node) { return ops::is_composite(node, "expert_matmul"); }

bool is_composite_product(const Node& node) {
  return has_blocks(node) || is_conv(node) || has_experts(node) || ops::is_composite(node, "integer_matmul") ||
         ops::is_composite(node, "float8_matmul");
}

/// The inputs after the first and before this one are weights.
size_t end_of_weights(const Node& node) { return has_blocks(node) ? node.inputs.size() : 2; }

/// Whether constants alone make the value, in no more than `budget` nodes.
bool is_fixed(Value value, int& budget) {
  if (value.is(Op::kConstant)) return true;
  Node& node = value.node();
  bool is_static = --budget > 0 && node.op >= Op::kSizes && node.op <= Op::kSort;
  for_each_dim(node, [&](const Dim& dim) { is_static = is_static && dim.is_constant(); });
  return is_static && std::ranges::all_of(node.inputs, [&](Value input) { return is_fixed(input, budget); });
}

bool has_fixed_weights(const Node& node) {
  const auto is_usable = [](Value weights) {
    int budget = kMostRecipeNodes;
    return is_fixed(weights, budget) && product(weights.shape()) != Dim(0);
  };
  return std::all_of(node.inputs.begin() + 1, node.inputs.begin() + end_of_weights(node), is_usable);
}

Tensor value_of(Value fixed) {
  if (fixed.is(Op::kConstant)) return fixed.node().attributes.tensor("value");
  std::vector<Tensor> inputs;
  for (const Value input : fixed.node().inputs) inputs.push_back(value_of(input));
  return reference::evaluate(fixed.node(), inputs, {});
}

bool has_kernel(const Target& target, const Node& node) {
  if (has_blocks(node)) {
    return is_computed_in_float(node.inputs[0].dtype()) && node.inputs[0].dim(-1).is_constant() &&
           node.attributes.integer("block_size") % kSmallestBlock == 0;
  }
  if (has_experts(node))
    return is_computed_in_float(node.inputs[0].dtype()) && node.inputs[1].dim(0).value() <= kMostExperts;
  if (is_conv(node)) return has_small_windows(node);
  // The tensor cores add 8-bit floats in less than full precision.
  return !ops::is_composite(node, "float8_matmul") ||
         (target.architecture >= kFirstFloat8Architecture && target.precision != Precision::kFp32);
}

/// [rows, terms], if strides allow.
std::optional<View> as_matrix(const View& view) {
  const Dim& terms = view.shape.back();
  std::optional<View> matrix = reshape(view, {product(std::span(view.shape).first(view.shape.size() - 1)), terms});
  if (!matrix) return std::nullopt;
  matrix->strides = {matrix->shape[0] == Dim(1) ? terms : matrix->strides[0], 1};
  return matrix;
}

class Preparer {
 public:
  explicit Preparer(Schedule& schedule) : schedule_(schedule) {}

  void run() {
    for (Step& step : std::exchange(schedule_.steps, {})) {
      if (step.node != nullptr && is_composite_product(*step.node)) prepare(step);
      schedule_.steps.push_back(std::move(step));
    }
    if (has_unread_steps_) remove_dead_steps(schedule_);
  }

 private:
  bool is_constant(const View& view) const { return schedule_.buffers[view.buffer].kind == Buffer::Kind::kConstant; }

  void prepare(Step& step) {
    std::vector<View>& inputs = step.inputs;
    if (!as_matrix(inputs[0])) inputs[0] = copied(inputs[0], step);
    for (size_t i = 1; i < end_of_weights(*step.node); ++i) {
      // Constant folding passes over some, and may be turned off.
      if (is_constant(inputs[i])) continue;
      inputs[i] = constant(value_of(step.node->inputs[i]));
      has_unread_steps_ = true;
    }
    if (is_conv(*step.node)) prepare_fill(step);
  }

  /// The cells outside the image become a whole chunk or, where zeros will do, no input at all.
  void prepare_fill(Step& step) {
    View fill = step.inputs.back();
    step.inputs.pop_back();
    const auto is_unpadded = [&](const char* side) { return step.node->attributes.dims(side) == Shape{0, 0}; };
    if (is_unpadded("padding") && is_unpadded("after")) return;
    const int64_t length = chunk_depth(schedule_.buffers[fill.buffer].dtype);
    if (!is_constant(fill) || !fill.offset.is_constant()) {
      step.inputs.push_back(copied({{fill.buffer, {0}, fill.offset}, {length}}, step));
      return;
    }
    const Tensor chunk = gather_strided(schedule_.buffers[fill.buffer].constant, {length}, {0}, fill.offset.value());
    if (to_integers(chunk)[0] != 0) step.inputs.push_back(constant(chunk));
  }

  View constant(const Tensor& tensor) {
    schedule_.buffers.push_back({Buffer::Kind::kConstant, tensor.dtype(), tensor.size(), tensor});
    return dense_view(static_cast<BufferId>(schedule_.buffers.size()) - 1, to_shape(tensor.shape()));
  }

  View copied(const View& view, const Step& reader) {
    const DType dtype = schedule_.buffers[view.buffer].dtype;
    View copy = dense_view(schedule_.add_temporary(dtype, product(view.shape)), view.shape);
    schedule_.steps.push_back(
        {.loop = copy_loop(view, copy, dtype), .result_shape = view.shape, .origins = reader.origins});
    return copy;
  }

  Schedule& schedule_;
  bool has_unread_steps_ = false;
};

Product block_product(const Compilation& compilation, StepId id) {
  const Step& step = compilation.step(id);
  const auto constant = [&](size_t input) { return compilation.constant_view(step.inputs[input]).value(); };
  const View matrix = as_matrix(step.inputs[0]).value();
  BlockWeights::Source source = {.codes = constant(1),
                                 .scales = constant(2),
                                 .block_size = step.node->attributes.integer("block_size"),
                                 .terms = matrix.shape[1].value()};
  source.bits = is_float(source.codes.tensor.dtype()) ? 8 : step.node->attributes.integer("bits");
  if (step.inputs.size() > 3) source.zeros = constant(3);
  const DType operand = operand_type(compilation.target, *step.node).value_or(DType::kF32);
  Product product = Product::with(compilation, id, operand, matrix, {.shape = {source.codes.shape[0], source.terms}});
  product.blocks = std::make_shared<const BlockWeights>(std::move(source), operand, compilation.weights.threads());
  return product;
}

std::optional<Product> expert_product(const Compilation& compilation, StepId id) {
  const Step& step = compilation.step(id);
  const std::optional<DType> operand = operand_type(compilation.target, *step.node);
  if (!operand) return std::nullopt;
  const ConstantView all = compilation.constant_view(step.inputs[1]).value();
  Product product = Product::with(compilation, id, *operand, as_matrix(step.inputs[0]).value(), all.transposed({2, 1}));
  product.rows = step.inputs[0].shape[1];
  product.experts = {.choices = step.inputs[2], .count = all.shape[0], .stride = all.strides[0]};
  return product;
}

}  // namespace

Support composite_product_support(const Target& target, const Node& node) {
  if (!is_composite_product(node) || !has_fixed_weights(node) || !has_kernel(target, node)) return {};
  return {.has_kernel = true, .takes_epilogue = true, .unit_stride_inputs = 0b1, .narrow_inputs = 0b1};
}

void prepare_composite_products(Schedule& schedule) { Preparer(schedule).run(); }

std::optional<Product> composite_product(const Compilation& compilation, StepId id) {
  const Step& step = compilation.step(id);
  if (step.node == nullptr || !is_composite_product(*step.node)) return std::nullopt;
  if (has_experts(*step.node)) return expert_product(compilation, id);
  if (has_blocks(*step.node)) return block_product(compilation, id);
  const DType operand = step.node->inputs[0].dtype();
  const ConstantView weights = compilation.constant_view(step.inputs[1]).value();
  if (!is_conv(*step.node)) {
    return Product::with(compilation, id, operand, as_matrix(step.inputs[0]).value(), weights.transposed({1, 0}));
  }
  Product product = Product::with(compilation, id, operand, step.inputs[0], weights);
  if (step.inputs.size() > 2) product.fill = step.inputs[2];
  return product;
}

}  // namespace camshaft::cuda
