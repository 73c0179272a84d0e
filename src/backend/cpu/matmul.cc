#include "backend/cpu/matmul.h"

#include <utility>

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
    return {.data = left_.batch_item<float>(frame, batch) + first_row * stride, .stride = stride};
  }

  Rows<const float> left_in_memory(const Frame& frame) const override {
    return {left_.batch_item<float>(frame, 0), left_.stride(frame, left_.rank() - 2)};
  }

  ViewRef left_;
};

/// clamp(source * scale + bias), where each image, which is a run of rows, may have a scale of its own.
struct Prologue {
  Access source;
  SimpleEpilogue form;
  Dim image_rows;
  Dim image_scale_stride;
};

/// Makes each block of rows just before it is multiplied, so that they never leave the cache.
class PreparingMatMulKernel final : public ProductKernel {
 public:
  PreparingMatMulKernel(const Step& step, const Compilation& compilation, const Gemm& gemm, const Prologue& prologue,
                        const PackedWeights& packed)
      : ProductKernel(step, compilation, gemm,
                      {.rows = step.inputs[0].shape[0],
                       .depth = packed.depth,
                       .columns = step.inputs[1].shape[1],
                       .has_costly_rows = true},
                      &packed, {}),
        source_{prologue.source.buffer, compilation.context().sizes.add(prologue.source.offset),
                compilation.context().sizes.add(prologue.source.strides[0])},
        form_(prologue.form),
        image_rows_(compilation.context().sizes.add(prologue.image_rows)),
        image_scale_stride_(compilation.context().sizes.add(prologue.image_scale_stride)),
        prepare_(gemm.prepare),
        depth_(step.inputs[0].shape[1].value()),
        // An odd number of cache lines spreads the rows over the cache's sets.
        stride_((divide_up<int64_t>(packed.depth, 16) | 1) * 16) {
    form_.output = {};
  }

 private:
  size_t left_bytes(const Frame&, int64_t rows) const override { return rows * stride_ * sizeof(float); }

  LeftRows left_rows(const Frame& frame, int64_t, int64_t first_row, int64_t rows, std::byte* scratch) const override {
    const Rows<const float> source = left_in_memory(frame);
    const Rows<float> prepared{reinterpret_cast<float*>(scratch), stride_};
    const int64_t image_rows = frame[image_rows_];
    for (int64_t done = 0, count = 0; done < rows; done += count) {
      const int64_t row = first_row + done;
      count = std::min(rows - done, image_rows - row % image_rows);
      Destination destination = Destination::of(form_, frame);
      destination.output = prepared.at(done, 0);
      destination.scale = destination.scale.at(0, row / image_rows * frame[image_scale_stride_]);
      prepare_(source.at(row, 0), count, depth_, destination);
    }
    return {.data = prepared.data, .stride = stride_};
  }

  Rows<const float> left_in_memory(const Frame& frame) const override {
    return {source_.data(frame), frame[source_.row_stride]};
  }

  MatrixRef source_;
  SimpleEpilogue form_;
  SizeRef image_rows_;
  SizeRef image_scale_stride_;
  decltype(Gemm::prepare) prepare_;
  int64_t depth_;
  int64_t stride_;
};

/// Reads `loop` as the epilogue of its main load, over the axes [rows, depth] or [images, rows, depth].
std::optional<Prologue> match_prologue(Loop loop, const View& left, const CompileContext& context) {
  if (loop.reduces() || loop.sizes.size() < 2 || loop.sizes.size() > 3 || loop.sizes.back() != left.shape[1] ||
      product(loop.sizes) != product(left.shape)) {
    return std::nullopt;
  }
  Prologue prologue{.image_rows = loop.sizes.end()[-2]};
  BufferId scaled_by_image = -1;
  for (Instruction& instruction : loop.code) {
    if (!instruction.has_access()) continue;
    Access& access = instruction.access;
    if (instruction.kind != Instruction::Kind::kLoad && instruction.kind != Instruction::Kind::kStore)
      return std::nullopt;
    if (loop.sizes.size() == 3) {
      if (access.strides[0] != access.strides[1] * prologue.image_rows) {
        if (scaled_by_image >= 0) return std::nullopt;
        scaled_by_image = access.buffer;
        prologue.image_scale_stride = access.strides[0];
      }
      access.strides.erase(access.strides.begin());
    }
    if (instruction.kind == Instruction::Kind::kStore) {
      if (access != left) return std::nullopt;
    } else if (access.strides[0] != Dim(0)) {
      const bool is_matrix =
          access.strides[1] == Dim(1) && context.schedule.buffers[access.buffer].dtype == DType::kF32;
      if (!is_matrix || prologue.source.buffer >= 0) return std::nullopt;
      instruction.kind = Instruction::Kind::kResult;
      prologue.source = std::exchange(access, {.strides = {left.shape[1], 1}});
    }
  }
  if (prologue.source.buffer < 0) return std::nullopt;
  loop.sizes = left.shape;
  loop.inner_axes = 1;
  const std::optional<SimpleEpilogue> form = simple_form(loop, context);
  if (!form || form->residual || form->late_residual || form->activation.kind > Activation::Kind::kClamp)
    return std::nullopt;
  const bool is_scale = scaled_by_image == form->scale.buffer && scaled_by_image != form->bias.buffer &&
                        scaled_by_image != prologue.source.buffer;
  if (scaled_by_image >= 0 && !is_scale) return std::nullopt;
  prologue.form = *form;
  return prologue;
}

}  // namespace

std::optional<Filters> matmul_filters(const Step& step, const Compilation& compilation) {
  const View& b = step.inputs[1];
  if (b.shape.size() != 2 || compilation.dtype_of(b) == DType::kF64) return std::nullopt;
  return compilation.constant_filters(
      {{b.buffer, {b.strides[1], 0, 0, b.strides[0]}, b.offset}, {b.shape[1], 1, 1, b.shape[0]}});
}

bool try_add_matmul_with_prologue(const Step& prologue, const Step& step, Compilation& compilation) {
  if (prologue.kind != Step::Kind::kLoop || step.kind != Step::Kind::kMatMul) return false;
  const View& left = step.inputs[0];
  const std::optional<Filters> filters = matmul_filters(step, compilation);
  if (!filters || !compilation.is_private(left.buffer)) return false;
  const std::optional<Prologue> match = match_prologue(prologue.loop, left, compilation.context());
  if (!match) return false;
  const Gemm gemm = compilation.gemm_for(step, filters->depth());
  compilation.add(std::make_unique<PreparingMatMulKernel>(step, compilation, gemm, *match,
                                                          compilation.pack_balanced(*filters, gemm)),
                  {{&prologue, &step}}, {});
  return true;
}

void add_matmul(const Step& step, Compilation& compilation) {
  const View& left = step.inputs[0];
  const Gemm gemm = compilation.gemm_for(step, left.shape.back());
  const std::optional<Filters> filters = matmul_filters(step, compilation);
  if (filters && gemm.format == GemmFormat::kBf16 && compilation.dtype_of(left) == DType::kF32) {
    const Prologue rounding{.source = left, .image_rows = left.shape[0]};
    compilation.add(std::make_unique<PreparingMatMulKernel>(step, compilation, gemm, rounding,
                                                            compilation.pack_balanced(*filters, gemm)),
                    {{&step}}, {{left}});
    return;
  }
  std::vector<View> inputs = {compilation.left_operand(step, left, gemm)};
  View right = step.inputs[1];
  if (!filters) {
    if (compilation.dtype_of(right) != DType::kF32) right = compilation.copy(step, right, DType::kF32);
    inputs.push_back(right);
  }
  const PackedWeights* packed = filters ? &compilation.pack_balanced(*filters, gemm) : nullptr;
  compilation.add(std::make_unique<MatMulKernel>(step, compilation, gemm, inputs[0], packed, right), {{&step}}, inputs);
}

}  // namespace camshaft::cpu
