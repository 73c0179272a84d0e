#include "backend/cpu/matmul.h"

#include "backend/cpu/product.h"

namespace camshaft::cpu {
namespace {

class MatMulKernel final : public ProductKernel {
 public:
  MatMulKernel(const Step& step, const Compilation& compilation, const Gemm& gemm, const View& left,
               const PackedWeights* packed, const View& right)
      : ProductKernel(step, compilation, gemm,
                      {.batches = product(std::span(left.shape).first(left.shape.size() - 2)),
                       .rows = left.shape.end()[-2],
                       .depth = left.shape.back(),
                       .columns = right.shape.back()},
                      packed, right),
        left_(left, compilation.context()) {}

 private:
  size_t left_bytes(const Frame&, int64_t) const override { return 0; }

  LeftRows left_rows(const Frame& frame, int64_t batch, int64_t first_row, int64_t, std::byte*) const override {
    const int64_t stride = left_.stride(frame, left_.rank() - 2);
    return {.data = matrix_of(frame, left_, batch) + first_row * stride, .stride = stride};
  }

  ViewRef left_;
};

}  // namespace

std::optional<Filters> matmul_filters(const Step& step, const Compilation& compilation) {
  const View& b = step.inputs[1];
  if (b.shape.size() != 2) return std::nullopt;
  return compilation.constant_filters(
      {{b.buffer, {b.strides[1], 0, 0, b.strides[0]}, b.offset}, {b.shape[1], 1, 1, b.shape[0]}});
}

void add_matmul(const Step& step, Compilation& compilation) {
  const Gemm gemm = compilation.gemm_for(step, step.inputs[0].shape.back());
  std::vector<View> inputs = {compilation.left_operand(step, step.inputs[0], gemm)};
  View right = step.inputs[1];
  const PackedWeights* packed = nullptr;
  if (const std::optional<Filters> filters = matmul_filters(step, compilation)) {
    packed = &compilation.pack(*filters, gemm);
  } else {
    if (compilation.dtype_of(right) != DType::kF32) right = compilation.copy(step, right, DType::kF32);
    inputs.push_back(right);
  }
  compilation.add(std::make_unique<MatMulKernel>(step, compilation, gemm, inputs[0], packed, right), {{&step}}, inputs);
}

}  // namespace camshaft::cpu
