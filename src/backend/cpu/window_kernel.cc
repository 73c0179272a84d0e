// Pooling, with lanes along the channels.
#include <algorithm>
#include <limits>

#include "backend/cpu/dispatch.h"
#include "backend/cpu/epilogue.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/window_axis.h"
#include "backend/cpu/work_sharing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/window_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

template <Fn kFn, int kVectors>
HWY_INLINE void fold_channels(const float* x, const Taps& rows, const Taps& columns, size_t lanes, float* result) {
  F totals[kVectors];
#pragma GCC unroll 4
  for (F& total : totals) total = hn::Set(kF, kFn == Fn::kAdd ? 0 : -std::numeric_limits<float>::infinity());
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* cell = x + rows.start + row * rows.step + columns.start;
    for (int64_t column = 0; column < columns.count; ++column, cell += columns.step) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const F value = load_first(kF, cell + v * kLanes, lanes);
        totals[v] = kFn == Fn::kAdd ? hn::Add(totals[v], value) : maximum(totals[v], value);
      }
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) store_first(totals[v], kF, result + v * kLanes, lanes);
}

template <Fn kFn>
class WindowKernel final : public Kernel {
 public:
  WindowKernel(const Step& step, const CompileContext& context)
      : input_(step.inputs[0], context),
        height_(step, context, 0),
        width_(step, context, 1),
        epilogue_(step, context) {}

  void run(const Frame& frame) const override {
    const int64_t channels = input_.size(frame, 3);
    const int64_t pixels = input_.size(frame, 0) * height_.output_size(frame) * width_.output_size(frame);
    if (channels == 0) return;
    const int64_t tile_pixels = divide_up(kTileElements, channels);
    const Scratch scratch = queue_of(frame).scratch(tile_pixels * channels * sizeof(float));
    const int64_t work = pixels * channels * (height_.kernel() * width_.kernel() + 2);
    share_work(frame, pixels, work, [&](int64_t begin, int64_t end, int thread) {
      for (; begin < end; begin += tile_pixels)
        run_tile(frame, begin, std::min(tile_pixels, end - begin), scratch.of(thread));
    });
  }

 private:
  static constexpr int64_t kTileElements = 2048;

  void run_tile(const Frame& frame, int64_t first, int64_t count, float* tile) const {
    const int64_t channels = input_.size(frame, 3);
    const int64_t height = height_.output_size(frame);
    const int64_t width = width_.output_size(frame);
    float* result = tile;
    for (int64_t pixel = first; pixel < first + count;) {
      const int64_t line = pixel / width;
      const float* image = input_.at<float>(frame, line / height);
      const Taps rows = height_.taps(frame, line % height);
      for (; pixel < std::min(first + count, (line + 1) * width); ++pixel, result += channels) {
        const Taps columns = width_.taps(frame, pixel - line * width);
        int64_t c = 0;
        for (; c + 4 * kLanes <= channels; c += 4 * kLanes)
          fold_channels<kFn, 4>(image + c, rows, columns, kLanes, result + c);
        for (; c < channels; c += kLanes) fold_channels<kFn, 1>(image + c, rows, columns, channels - c, result + c);
      }
    }
    epilogue_.run(frame, {tile, channels, first, count, 0, channels});
  }

  ViewRef input_;
  WindowAxis height_;
  WindowAxis width_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> window_kernel(const Step& step, const CompileContext& context) {
  if (step.node->fn == Fn::kAdd) return std::make_unique<WindowKernel<Fn::kAdd>>(step, context);
  return std::make_unique<WindowKernel<Fn::kMax>>(step, context);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

Support window_support(const Node& node) { return {.has_kernel = node.inputs[0].dtype() == DType::kF32}; }

std::unique_ptr<Kernel> make_window_kernel(const Step& step, const CompileContext& context) {
  return CAMSHAFT_DISPATCH(window_kernel)(step, context);
}

}  // namespace camshaft::cpu
#endif
