// Pooling, depthwise and narrow grouped convolutions: each thread takes a few channels of a few output pixels.
#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "backend/cuda/loop_printer.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/window_geometry.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

constexpr int kThreads = 128;
/// With more channels in a group, a matrix product is faster.
constexpr int kMaxGroupChannels = 32;
/// A row of taps is unrolled.
constexpr int kMaxTapsInRow = 31;

class Stencil {
 public:
  Stencil(Compilation& compilation, const Step& step)
      : compilation_(compilation), step_(step), geometry_(step), source_(compilation) {
    source_.include("stencil.cuh");
    const bool is_large = (geometry_.pixels() * geometry_.filters).hint() >= 8192 * compilation.target.multiprocessors;
    const bool is_pooling = step.kind == Step::Kind::kWindow;
    const int widest = is_large && element_size(input_type()) == 2 ? 8 : 4;
    width_ = dividing_width(is_pooling || geometry_.is_depthwise() ? geometry_.filters : group_filters(), widest);
    if (is_large && !is_pooling && geometry_.is_depthwise() && geometry_.dilations[1] == 1 &&
        geometry_.strides[1] <= 2) {
      pixels_ = geometry_.strides[1] == 1 ? 4 : 2;
    }
  }

  Call finish() {
    const Dim vectors = floor_div(geometry_.filters, width_);
    const Dim strips = ceil_div(geometry_.output[1], pixels_);
    const Dim threads = geometry_.batch() * geometry_.output[0] * strips * vectors;
    const std::string window = define_window(source_, geometry_);
    const std::string epilogue = define_loop_function(source_, epilogue_of(compilation_, step_), {.width = width_});
    const std::string sum = step_.kind == Step::Kind::kWindow ? pool()
                            : geometry_.is_depthwise()        ? depthwise()
                                                              : grouped();
    const std::string body =
        format(R"(const auto position = {0};
if (position >= {1}) return;
const {2} filter = position % {2}({3}) * {4}, strip = position / {2}({3});
const {2} x = strip % {2}({5}) * {6}, pixel = strip / {2}({5}) * {7} + x;
{8} window;
window.place(a, pixel);
{9} epilogue[{6}];
const auto for_pixels = [&](auto visit) {{ UNROLL for (int i = 0; i < {6}; ++i) if (i == 0 || x + i < {7}) visit(i); }};
for_pixels([&](int i) {{ epilogue[i].load_constants(a, pixel + i, filter); }});
{10}take_turn();
for_pixels([&](int i) {{ epilogue[i].load(a, pixel + i, filter); }});
{11}for_pixels([&](int i) {{ epilogue[i].finish(a, pixel + i, filter, sums[i]); }});
)",
               thread_position(threads, kThreads), source_.size(threads), position_type(threads * (width_ * pixels_)),
               source_.size(vectors), width_, source_.size(strips), pixels_, source_.size(geometry_.output[1]), window,
               epilogue, prefetch_, sum);
    return source_.finish(step_.kind == Step::Kind::kWindow ? "pool" : "stencil", body,
                          {.grid = {ceil_div(threads, kThreads), 1, 1}, .threads = kThreads});
  }

 private:
  DType input_type() const { return compilation_.buffer(geometry_.input.buffer).dtype; }
  Dim group_filters() const { return floor_div(geometry_.filters, geometry_.groups); }

  std::string pool() {
    const DType dtype = step_.node->types[0].dtype;
    const std::array operands = {std::string("x"), decoded("y", input_type())};
    return format(R"({0} sums[1][{1}];
UNROLL for (int l = 0; l < {1}; ++l) sums[0][l] = {2};
stencil::pool<{4}>(a, window, filter, sums[0], []({0} x, auto y) {{ return {3}; }});
)",
                  value_type(dtype), width_, identity_literal(step_.node->fn, dtype),
                  applied(compilation_.target, step_.node->fn, dtype, operands),
                  compilation_.is_aligned(geometry_.input, width_));
  }

  /// [taps, channels in a group, filters]. The lines that this thread will read are fetched while it waits.
  std::string weights() {
    const View& filters = step_.inputs[1];
    const DType dtype = compilation_.buffer(filters.buffer).dtype;
    const ConstantView view = compilation_.constant_view(filters)->transposed({1, 2, 3, 0});
    const std::string address = source_.weights(compilation_.weights.dense(view, dtype), dtype);
    prefetch_ = format("if (pixel < {}) prefetch_to_l2({} + pixel * {} + filter);\n", geometry_.taps() * view.shape[2],
                       address, view.shape[3]);
    return address;
  }

  std::string depthwise() {
    return format(
        "float sums[{1}][{0}] = {{}};\nstencil::depthwise<{0}, {1}, {2}, {3}>(a, window, {4}, {5}, filter, sums);\n",
        width_, pixels_, geometry_.strides[1], compilation_.is_aligned(geometry_.input, width_), weights(),
        geometry_.filters.value());
  }

  std::string grouped() {
    const Dim& channels = step_.inputs[1].shape[3];
    const int run = dividing_width(channels, static_cast<int>(16 / element_size(input_type())));
    return format(
        "float sums[1][{0}] = {{}};\n"
        "stencil::grouped<{0}, {1}, {2}, {3}>(a, window, {4}, {5}, filter, filter / {6}, sums[0]);\n",
        width_, channels.value(), run, compilation_.is_aligned(geometry_.input, run), weights(),
        geometry_.filters.value(), group_filters().value());
  }

  Compilation& compilation_;
  const Step& step_;
  WindowGeometry geometry_;
  KernelSource source_;
  int width_ = 1;
  int pixels_ = 1;
  std::string prefetch_;
};

}  // namespace

bool suits_stencil(const Compilation& compilation, const Step& step) {
  if (step.kind != Step::Kind::kConv) return step.kind == Step::Kind::kWindow;
  const std::optional<ConstantView> filters = compilation.constant_view(step.inputs[1]);
  return filters && WindowGeometry(step).groups > 1 && filters->shape[3] <= kMaxGroupChannels &&
         filters->shape[3] > 0 && filters->shape[0] > 0 && filters->shape[2] <= kMaxTapsInRow;
}

Call stencil_call(Compilation& compilation, const Step& step) { return Stencil(compilation, step).finish(); }

}  // namespace camshaft::cuda
