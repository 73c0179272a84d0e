// Matrix products in float64. Each thread packs the panel of the right operand that it is working on.
#include <algorithm>

#include "backend/cpu/dispatch.h"
#include "backend/cpu/epilogue.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/double_matmul.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<double> kD;
constexpr int kTileRows = 4;
constexpr int kTileVectors = kVectorRegisters / 8;
constexpr int64_t kWidth = kTileVectors * hn::MaxLanes(kD);
constexpr int64_t kBlockRows = 64;

template <int kRows>
void multiply_tile(const double* left, int64_t left_stride, const double* panel, int64_t panel_stride, int64_t depth,
                   double* result) {
  hn::Vec<decltype(kD)> sums[kRows * kTileVectors];
  CAMSHAFT_UNROLL for (auto& sum : sums) sum = hn::Zero(kD);
  for (int64_t k = 0; k < depth; ++k, panel += panel_stride) {
    CAMSHAFT_UNROLL for (int i = 0; i < kRows * kTileVectors; ++i) {
      sums[i] = hn::MulAdd(hn::Set(kD, left[i / kTileVectors * left_stride + k]),
                           hn::LoadU(kD, panel + i % kTileVectors * hn::MaxLanes(kD)), sums[i]);
    }
  }
  CAMSHAFT_UNROLL for (int i = 0; i < kRows * kTileVectors; ++i) hn::StoreU(sums[i], kD, result + i * hn::MaxLanes(kD));
}

class DoubleMatMul final : public Kernel {
 public:
  DoubleMatMul(const Step& step, const CompileContext& context)
      : left_(step.inputs[0], context), right_(step.inputs[1], context), epilogue_(step, context) {}

  void run(const Frame& frame) const override {
    const int last = right_.rank() - 1;
    const int64_t rows = left_.size(frame, last - 1);
    const int64_t depth = left_.size(frame, last);
    const int64_t columns = right_.size(frame, last);
    int64_t batches = 1;
    for (int axis = 0; axis < last - 1; ++axis) batches *= left_.size(frame, axis);
    const int64_t blocks = divide_up(rows, kBlockRows);
    const int64_t panels = divide_up(columns, kWidth);
    const Scratch scratch = queue_of(frame).scratch((depth + kBlockRows) * kWidth * sizeof(double));
    const int64_t work = batches * rows * depth * columns;
    share_work(frame, batches * panels * blocks, work, [&](int64_t begin, int64_t end, int thread) {
      auto* sums = scratch.of<double>(thread);
      Panel panel;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t batch = task / blocks / panels;
        const int64_t column = task / blocks % panels * kWidth;
        const int64_t row = task % blocks * kBlockRows;
        const int64_t width = std::min(kWidth, columns - column);
        const int64_t height = std::min(kBlockRows, rows - row);
        if (task == begin || row == 0) panel = panel_at(frame, batch, column, width, sums + kBlockRows * kWidth);
        multiply_block(frame, batch, row, height, panel, sums);
        epilogue_.run(frame, {sums, kWidth, batch * rows + row, height, column, width});
      }
    });
  }

 private:
  struct Panel {
    const double* data = nullptr;
    int64_t stride = 0;
  };

  Panel panel_at(const Frame& frame, int64_t batch, int64_t column, int64_t width, double* room) const {
    const int last = right_.rank() - 1;
    const int64_t row_stride = right_.stride(frame, last - 1);
    const int64_t column_stride = right_.stride(frame, last);
    const double* source = right_.batch_item<double>(frame, batch) + column * column_stride;
    const bool is_read_once = left_.size(frame, last - 1) <= kTileRows;
    if (is_read_once && column_stride == 1 && width == kWidth) return {source, row_stride};
    for (int64_t k = 0; k < right_.size(frame, last - 1); ++k) {
      for (int64_t i = 0; i < kWidth; ++i)
        room[k * kWidth + i] = i < width ? source[k * row_stride + i * column_stride] : 0;
    }
    return {room, kWidth};
  }

  void multiply_block(const Frame& frame, int64_t batch, int64_t first, int64_t rows, const Panel& panel,
                      double* sums) const {
    const int last = left_.rank() - 1;
    const int64_t stride = left_.stride(frame, last - 1);
    const double* left = left_.batch_item<double>(frame, batch) + first * stride;
    for (int64_t row = 0; row < rows;) {
      const bool is_whole = row + kTileRows <= rows;
      (is_whole ? multiply_tile<kTileRows> : multiply_tile<1>)(left + row * stride, stride, panel.data, panel.stride,
                                                               left_.size(frame, last), sums + row * kWidth);
      row += is_whole ? kTileRows : 1;
    }
  }

  ViewRef left_;
  ViewRef right_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> double_matmul(const Step& step, const CompileContext& context) {
  return std::make_unique<DoubleMatMul>(step, context);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

std::unique_ptr<Kernel> make_double_matmul_kernel(const Step& step, const CompileContext& context) {
  return CAMSHAFT_DISPATCH(double_matmul)(step, context);
}

}  // namespace camshaft::cpu
#endif
