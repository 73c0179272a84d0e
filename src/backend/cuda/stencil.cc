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
/// Above this, there are threads enough if each takes many results.
constexpr int64_t kResultsPerMultiprocessor = 6000;
/// A thread keeps a depthwise filter of up to this size in registers.
constexpr int kMaxHeldTaps = 49;
/// With longer rows of taps, so is a matrix product for groups of several channels.
constexpr int kMaxTapsInRow = 31;

/// A thread's output pixels along one axis.
struct Span {
  int count = 1;
  int64_t spacing = 1;
  /// How many taps apart their windows start.
  int64_t step = 1;

  /// As many as are wanted, if their windows share taps.
  static Span along(const WindowGeometry& geometry, int axis, int wanted) {
    const int64_t stride = geometry.strides[axis];
    const int64_t dilation = geometry.dilations[axis];
    if (stride >= geometry.kernel[axis] || (stride > 1 && dilation > 1) || wanted <= stride) return {};
    return {wanted / static_cast<int>(stride), dilation, stride};
  }
  Dim threads(const Dim& size) const { return ceil_div(size, count * spacing) * spacing; }
  /// The first pixel of the thread at `position`.
  std::string start(std::string_view position) const {
    return format("{0} / {1} * {2} + {0} % {1}", position, spacing, count * spacing);
  }
};

class Stencil {
 public:
  /// With `is_large`, a thread takes more results and so shares more of its loads between them.
  Stencil(Compilation& compilation, const Step& step, bool is_large)
      : compilation_(compilation), step_(step), geometry_(step), source_(compilation) {
    source_.include("stencil.cuh");
    int widest = is_large && element_size(input_type()) == 2 ? 8 : 4;
    if (holds_filter()) {
      const bool is_small_filter = geometry_.taps() <= 9;
      widest = is_small_filter ? 4 : 2;
      const int side = is_large ? 4 : is_small_filter ? 1 : 2;
      down_ = Span::along(geometry_, 0, is_small_filter ? side / 2 : side);
      across_ = Span::along(geometry_, 1, geometry_.kernel[0] == 1 ? 2 * side : side);
    }
    width_ = dividing_width(is_pooling() || geometry_.is_depthwise() ? geometry_.filters : group_filters(), widest);
  }

  Call finish() {
    const Dim vectors = floor_div(geometry_.filters, width_);
    const Dim rows = down_.threads(geometry_.output[0]);
    const Dim columns = across_.threads(geometry_.output[1]);
    const Dim threads = geometry_.batch() * rows * columns * vectors;
    const std::string window = define_window(source_, geometry_);
    const std::string epilogue = define_loop_function(source_, epilogue_of(compilation_, step_), {.width = width_});
    const std::string sum = is_pooling() ? pool() : geometry_.is_depthwise() ? depthwise() : grouped();
    const std::array sizes = {threads, vectors, rows, columns, geometry_.output[0], geometry_.output[1]};
    std::vector<std::string> texts;
    for (const Dim& size : sizes) texts.push_back(source_.size(size));
    const std::string body = format(
        R"(const auto position = {position};
if (position >= {threads}) return;
using Index = {index};
const Index filter = position % Index({vectors}) * {width}, place = position / Index({vectors});
const Index across = place % Index({columns}), line = place / Index({columns});
const Index down = line % Index({rows}), image = line / Index({rows});
const stencil::Tile<Index, {down}, {across}, {y_spacing}, {x_spacing}> tile = {{image, {y}, {x}, Index({height}), Index({image_width})}};
if (!tile.has(0)) return;
{window} window;
window.place(a, image, tile.y, tile.x);
{epilogue} epilogue[tile.kCount];
UNROLL for (int i = 0; i < tile.kCount; ++i) epilogue[i].load_constants(a, tile.pixel(i), filter);
{prefetch}take_turn();
UNROLL for (int i = 0; i < tile.kCount; ++i) epilogue[i].load(a, tile.pixel(i), filter);
{sum}UNROLL for (int i = 0; i < tile.kCount; ++i) if (tile.has(i)) epilogue[i].finish(a, tile.pixel(i), filter, sums[i]);
)",
        fmt::arg("position", thread_position(threads, kThreads)), fmt::arg("threads", texts[0]),
        fmt::arg("index", position_type(threads * (width_ * down_.count * across_.count))),
        fmt::arg("vectors", texts[1]), fmt::arg("rows", texts[2]), fmt::arg("columns", texts[3]),
        fmt::arg("height", texts[4]), fmt::arg("image_width", texts[5]), fmt::arg("width", width_),
        fmt::arg("down", down_.count), fmt::arg("across", across_.count), fmt::arg("y_spacing", down_.spacing),
        fmt::arg("x_spacing", across_.spacing), fmt::arg("y", down_.start("down")),
        fmt::arg("x", across_.start("across")), fmt::arg("window", window), fmt::arg("epilogue", epilogue),
        fmt::arg("prefetch", prefetch_), fmt::arg("sum", sum));
    return source_.finish(is_pooling() ? "pool" : "stencil", body,
                          {.grid = {ceil_div(threads, kThreads), 1, 1}, .threads = kThreads});
  }

 private:
  DType input_type() const { return compilation_.buffer(geometry_.input.buffer).dtype; }
  bool is_pooling() const { return step_.kind == Step::Kind::kWindow; }
  bool holds_filter() const { return !is_pooling() && geometry_.is_depthwise() && geometry_.taps() <= kMaxHeldTaps; }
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
    const DType dtype = holds_filter() ? DType::kF32 : compilation_.buffer(filters.buffer).dtype;
    const ConstantView view = compilation_.constant_view(filters)->transposed({1, 2, 3, 0});
    const std::string address = source_.weights(compilation_.weights.dense(view, dtype), dtype);
    prefetch_ = format("if (place < {}) prefetch_to_l2({} + place * {} + filter);\n", geometry_.taps() * view.shape[2],
                       address, view.shape[3]);
    return address;
  }

  std::string depthwise() {
    const bool is_aligned = compilation_.is_aligned(geometry_.input, width_);
    const std::string address = weights();
    const int64_t channels = geometry_.filters.value();
    if (!holds_filter()) {
      return format("float sums[1][{}] = {{}};\nstencil::long_depthwise<{}>(a, window, {}, {}, filter, sums[0]);\n",
                    width_, is_aligned, address, channels);
    }
    prefetch_ =
        format("const stencil::Filter<{}, {}> taps({} + filter, {});\n", geometry_.taps(), width_, address, channels);
    return format(
        "float sums[tile.kCount][{}] = {{}};\nstencil::depthwise<{}, {}, {}, {}>(a, window, taps, filter, sums);\n",
        width_, across_.count, down_.step, across_.step, is_aligned);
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
  Span down_;
  Span across_;
  std::string prefetch_;
};

}  // namespace

bool suits_stencil(const Compilation& compilation, const Step& step) {
  if (step.kind != Step::Kind::kConv) return step.kind == Step::Kind::kWindow;
  const std::optional<ConstantView> filters = compilation.constant_view(step.inputs[1]);
  return filters && WindowGeometry(step).groups > 1 && filters->shape[3] <= kMaxGroupChannels &&
         filters->shape[3] > 0 && filters->shape[0] > 0 &&
         (filters->shape[2] <= kMaxTapsInRow || WindowGeometry(step).is_depthwise());
}

std::vector<Call> stencil_calls(Compilation& compilation, const Step& step) {
  const WindowGeometry geometry(step);
  const Dim is_large =
      is_less(kResultsPerMultiprocessor * compilation.target.multiprocessors, geometry.pixels() * geometry.filters);
  return either(compilation, is_large, [&](bool large) { return Stencil(compilation, step, large).finish(); });
}

}  // namespace camshaft::cuda
