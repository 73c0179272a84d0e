#pragma once

#include <optional>

#include "backend/backend.h"
#include "backend/cpu/depthwise_math.h"
#include "backend/cpu/weights.h"

namespace camshaft::cpu {

/// The state of compiling one segment, as the makers of products and convolutions need it.
class Compilation {
 public:
  Compilation(const CompileContext& context, WeightStore& store, int threads, bool may_use_bf16);

  const CompileContext& context() const { return context_; }
  WeightStore& store() const { return store_; }
  int threads() const { return threads_; }
  DType dtype_of(const View& view) const { return context_.schedule.buffers[view.buffer].dtype; }

  const Gemm& float_gemm() const { return gemm_; }
  /// The routines in the narrowest format that `step` allows, if its runs are `depth` long.
  Gemm gemm_for(const Step& step, const Dim& depth) const;

  /// `view`, which is [columns, tap rows, tap columns, depth], if it is a constant with fixed sizes.
  std::optional<Filters> constant_filters(const View& view, int64_t groups = 1) const;
  const PackedWeights& pack(const Filters& filters, const Gemm& gemm, FilterTransform transform = {});
  /// For a kernel that gives each of its products their Pairing::column_scales.
  const PackedWeights& pack_balanced(Filters filters, const Gemm& gemm);
  DepthwiseFilters pack_depthwise(const Filters& filters);

  /// `view` in the type that `gemm` reads, with strides and offset that count its "floats". Adds a kernel if need be.
  View left_operand(const Step& step, const View& view, const Gemm& gemm);
  /// A dense copy, made by a kernel that this adds. What `view` repeats along a leading axis is copied once.
  View copy(const Step& step, const View& view, DType dtype);

  /// Whether `buffer` is a temporary that is stored by one instruction and read by one other, or by one input.
  bool is_private(BufferId buffer) const {
    return context_.schedule.buffers[buffer].kind == Buffer::Kind::kTemporary && references_[buffer] == 2;
  }

  /// Appends a kernel that covers `steps` and reads its operands from `inputs` instead of from the steps' own.
  Kernel& add(std::unique_ptr<Kernel> kernel, std::span<const Step* const> steps, std::span<const View> inputs);
  /// Appends a kernel that touches just what its step does.
  void add(std::unique_ptr<Kernel> kernel, const Step& step);

  /// Appends a kernel that has said what it touches.
  void add(std::unique_ptr<Kernel> kernel) { kernels_.push_back(std::move(kernel)); }

  /// The latest kernel of that type, or null.
  template <class T>
  T* last_kernel() const {
    for (auto kernel = kernels_.rbegin(); kernel != kernels_.rend(); ++kernel) {
      if (auto* found = dynamic_cast<T*>(kernel->get())) return found;
    }
    return nullptr;
  }

  Kernels take_kernels() { return std::move(kernels_); }

 private:
  const CompileContext& context_;
  WeightStore& store_;
  int threads_;
  Gemm gemm_;
  bool may_use_bf16_;
  /// By buffer: how many inputs, outputs and instructions refer to it.
  std::vector<int> references_;
  Kernels kernels_;
};

}  // namespace camshaft::cpu
