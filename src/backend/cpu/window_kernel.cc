// Pooling, with lanes along the channels. Windows are folded down their columns first, which neighbours share.
#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/destination.h"
#include "backend/cpu/dispatch.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/window_axis.h"
#include "backend/cpu/work_sharing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/window_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

template <Fn kFn, int kVectors>
HWY_INLINE void fold_vectors(const float* x, const Taps& taps, size_t lanes, float* result) {
  F totals[kVectors];
  CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = load_first(kF, x + v * kLanes, lanes);
  for (int64_t tap = 1; tap < taps.count; ++tap) {
    x += taps.step;
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const F value = in_register(load_first(kF, x + v * kLanes, lanes));
      totals[v] = kFn == Fn::kAdd ? hn::Add(totals[v], value) : maximum(totals[v], value);
    }
  }
  CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) store_first(totals[v], kF, result + v * kLanes, lanes);
}

/// Each pixel of `result` folds the `taps` of one of `source`.
template <Fn kFn>
void fold_pixels(Rows<const float> source, const Taps taps, int64_t pixels, int64_t channels, Rows<float> result) {
  if (source.stride == channels && result.stride == channels) channels *= std::exchange(pixels, 1);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    float* target = result.data + pixel * result.stride;
    if (taps.count <= 0) {
      std::fill_n(target, channels, kFn == Fn::kAdd ? 0 : -std::numeric_limits<float>::infinity());
      continue;
    }
    const float* x = source.data + taps.start + pixel * source.stride;
    int64_t c = 0;
    for (; c + 4 * kLanes <= channels; c += 4 * kLanes) fold_vectors<kFn, 4>(x + c, taps, kLanes, target + c);
    for (; c < channels; c += kLanes) fold_vectors<kFn, 1>(x + c, taps, channels - c, target + c);
  }
}

template <Fn kFn>
class WindowKernel final : public Kernel {
 public:
  WindowKernel(const Step& step, const CompileContext& context)
      : input_(step.inputs[0], context), height_(step, context, 0), width_(step, context, 1), writer_(step, context) {}

  void run(const Frame& frame) const override {
    const int64_t channels = input_.size(frame, 3);
    const int64_t width = width_.output_size(frame);
    const int64_t lines = input_.size(frame, 0) * height_.output_size(frame);
    if (channels == 0 || width == 0) return;
    // A piece of a line is long enough that the columns which it shares with the next one count for little.
    const int64_t least_columns = std::max(kPieceElements / channels, 2 * width_.span());
    const int64_t pieces = divide_up(width, divide_up(least_columns, width_.stride()));
    const int64_t outputs = divide_up(width, pieces);
    const int64_t columns = std::min((outputs - 1) * width_.stride() + width_.span(), width_.input_size(frame));
    const int64_t folded_floats = round_up<int64_t>(columns * channels, kLanes);
    const Scratch scratch = queue_of(frame).scratch((folded_floats + outputs * channels) * sizeof(float));
    const Destination destination = writer_.destination(frame);
    const int64_t work = lines * width * channels * (height_.kernel() * width_.stride() + width_.kernel());
    share_work(frame, lines * pieces, work, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t i = begin; i < end; ++i) {
        const Piece piece{i / pieces, width * (i % pieces) / pieces, width * (i % pieces + 1) / pieces};
        run_piece(frame, piece, destination, scratch.of(thread), scratch.of(thread) + folded_floats);
      }
    });
  }

 private:
  static constexpr int64_t kPieceElements = 4096;

  /// The outputs [first, end) of one row. `line` counts the rows of all images.
  struct Piece {
    int64_t line;
    int64_t first;
    int64_t end;
  };

  void run_piece(const Frame& frame, const Piece& piece, const Destination& destination, float* folded,
                 float* results) const {
    const int64_t channels = input_.size(frame, 3);
    const int64_t pixel = piece.line * width_.output_size(frame) + piece.first;
    const int64_t pixels = piece.end - piece.first;
    const Finishing finishing(destination.at(pixel, 0));
    const bool is_direct = writer_.is_direct() && !finishing.bias && !finishing.residual && !finishing.clamps;
    fold_across(frame, piece, fold_down(frame, piece, folded),
                is_direct ? finishing.rest.output : Rows<float>{results, channels});
    if (!is_direct) return writer_.store(frame, {results, channels, pixel, pixels, 0, channels});
    if (finishing.has_rest) finish(finishing.rest, 0, pixels, channels);
  }

  /// Input columns from `first` on, each folded over the windows' rows.
  struct Columns {
    Rows<const float> pixels;
    int64_t first = 0;
  };

  Columns fold_down(const Frame& frame, const Piece& piece, float* folded) const {
    const int64_t height = height_.output_size(frame);
    const Rows<const float> image{input_.at<float>(frame, piece.line / height), input_.stride(frame, 2)};
    const Taps rows = height_.taps(frame, piece.line % height);
    if (rows.count == 1) return {image.at(0, rows.start)};
    const int64_t channels = input_.size(frame, 3);
    const int64_t first = std::clamp<int64_t>(width_.start(frame, piece.first), 0, width_.input_size(frame));
    const int64_t end = std::clamp(width_.start(frame, piece.end - 1) + width_.span(), first, width_.input_size(frame));
    fold_pixels<kFn>(image.at(first, 0), rows, end - first, channels, {folded, channels});
    return {{folded, channels}, first};
  }

  void fold_across(const Frame& frame, const Piece& piece, const Columns& columns, Rows<float> result) const {
    const auto [data, stride] = columns.pixels;
    for (int64_t output = piece.first, count = 0; output < piece.end; output += count) {
      Taps taps = width_.taps(frame, output, stride);
      taps.start -= columns.first * stride;
      // Windows that lie wholly inside are done together.
      const int64_t room = width_.input_size(frame) - width_.span() - width_.start(frame, output);
      count = taps.count == width_.kernel() ? std::min(room / width_.stride() + 1, piece.end - output) : 1;
      fold_pixels<kFn>({data, stride * width_.stride()}, taps, count, input_.size(frame, 3),
                       result.at(output - piece.first, 0));
    }
  }

  ViewRef input_;
  WindowAxis height_;
  WindowAxis width_;
  ResultWriter writer_;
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

Support window_support(const Node& node) {
  const DType dtype = node.inputs[0].dtype();
  return {.has_kernel = dtype == DType::kF32 || (dtype == DType::kU8 && node.fn == Fn::kMax)};
}

std::unique_ptr<Kernel> make_window_kernel(const Step& step, const CompileContext& context) {
  if (step.node->inputs[0].dtype() == DType::kU8) return make_byte_pool_kernel(step, context);
  return CAMSHAFT_DISPATCH(window_kernel)(step, context);
}

}  // namespace camshaft::cpu
#endif
