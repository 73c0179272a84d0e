// Products in which data picks each batch's weights. They are read where they lie, not gathered first.
#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/product.h"

namespace camshaft::cpu {
namespace {

class ExpertMatMulKernel final : public ProductKernel {
 public:
  ExpertMatMulKernel(const Step& step, const Compilation& compilation, const Gemm& gemm, const View& left,
                     std::vector<PackedWeights> packed)
      : ProductKernel(step, compilation, gemm,
                      {.batches = left.shape[0],
                       .rows = left.shape[1],
                       .depth = left.shape[2],
                       .columns = step.inputs[1].shape[2]},
                      packed.empty() ? nullptr : packed.data(), step.inputs[1]),
        left_(left, compilation.context()),
        choices_(step.inputs[2], compilation.context()),
        expert_count_(step.inputs[1].shape[0].value()),
        experts_(std::move(packed)) {}

 private:
  size_t left_bytes(const Frame&, int64_t) const override { return 0; }

  LeftRows left_rows(const Frame& frame, int64_t batch, int64_t first_row, int64_t, std::byte*) const override {
    const int64_t stride = left_.stride(frame, 1);
    return {.data = left_.batch_item<float>(frame, batch) + first_row * stride, .stride = stride};
  }

  int64_t right_matrix(const Frame& frame, int64_t batch) const override {
    return std::clamp<int64_t>(*choices_.at<const int64_t>(frame, batch), 0, expert_count_ - 1);
  }

  ViewRef left_;
  ViewRef choices_;
  int64_t expert_count_;
  std::vector<PackedWeights> experts_;
};

/// Empty unless the weights are constant.
std::vector<PackedWeights> pack_experts(const View& weights, const Gemm& gemm, Compilation& compilation) {
  const std::optional<Filters> all = compilation.constant_filters(weights);
  if (!all || std::ranges::any_of(all->strides, [](int64_t stride) { return stride < 0; })) return {};
  const Sizes& shape = all->shape;
  const Sizes& strides = all->strides;
  const DType dtype = all->constant.dtype();
  // Packing converts the whole of a constant, so each expert gets one of its own.
  const int64_t extent = (shape[1] - 1) * strides[1] + (shape[2] - 1) * strides[2] + 1;
  std::vector<PackedWeights> experts;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    const auto* first =
        static_cast<const std::byte*>(all->constant.data()) + (all->offset + expert * strides[0]) * element_size(dtype);
    const Filters filters{Tensor::borrow(dtype, {extent}, first, {}, all->constant.owner()),
                          {shape[2], 1, 1, shape[1]},
                          {strides[2], 0, 0, strides[1]}};
    experts.push_back(compilation.pack_balanced(filters, gemm));
    // Which weights are read next depends on the data.
    experts.back().next = nullptr;
  }
  return experts;
}

}  // namespace

Support expert_matmul_support(const Node& node) {
  const Value weights = node.inputs[1];
  const std::optional<Sizes> shape = constant_sizes(weights.shape());
  // Half-precision weights that are not packed would all have to be converted in each run.
  const bool is_constant = (weights.is(Op::kTranspose) ? weights.input(0) : weights).is(Op::kConstant);
  const bool is_half = weights.dtype() == DType::kF16 || weights.dtype() == DType::kBF16;
  return {
      .has_kernel = shape && element_count(*shape) > 0 && (weights.dtype() == DType::kF32 || (is_half && is_constant)),
      .takes_epilogue = true,
      .unit_stride_inputs = 0b1};
}

void add_expert_matmul(const Step& step, Compilation& compilation) {
  const Gemm gemm = compilation.gemm_for(step, step.inputs[0].shape[2]);
  std::vector<View> inputs = {compilation.left_operand(step, step.inputs[0], gemm), step.inputs[2]};
  std::vector<PackedWeights> packed = pack_experts(step.inputs[1], gemm, compilation);
  if (packed.empty()) inputs.push_back(step.inputs[1]);
  compilation.add(std::make_unique<ExpertMatMulKernel>(step, compilation, gemm, inputs[0], std::move(packed)),
                  {{&step}}, inputs);
}

}  // namespace camshaft::cpu
