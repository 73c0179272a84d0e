#include "backend/cuda/separable/depthwise_block.h"

#include <algorithm>

#include "backend/cuda/loop_function.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/separable/batch_choice.h"
#include "backend/cuda/separable/projection.h"
#include "backend/cuda/separable/squeeze_excite.h"
#include "backend/cuda/separable/tiling.h"
#include "backend/cuda/tensor_core/gemm.h"
#include "base/convert.h"
#include "base/format.h"
#include "base/memory.h"
#include "passes/view.h"

namespace camshaft::cuda {
namespace {

constexpr int kChunk = 8;
constexpr int kManyImages = 8;
/// A thread holds its filter in registers.
constexpr int kMaxTaps = 25;
/// The patches of a convolution in front are gathered element by element, which suits the first layer of a network.
constexpr int kMaxGatheredDepth = 32;

/// The convolution that makes the depthwise one's input.
struct Expansion {
  /// [filters, depth...].
  ConstantView weights;
  Loop epilogue;
  /// The rows of a dense layer, or else the windows of a wider convolution.
  View rows;
  std::optional<WindowGeometry> windows;

  int64_t depth() const { return element_count(std::span(weights.shape).subspan(1)); }
};

struct Block {
  std::vector<StepId> steps;
  std::optional<Expansion> expansion;
  StepId depthwise = -1;
  /// At most one of these follows.
  std::optional<SqueezeExcite> gating;
  std::optional<DenseLayer> projection;
};

bool is_tileable_depthwise(const Compilation& compilation, const Step& step) {
  if (step.kind != Step::Kind::kConv || !compilation.constant_view(step.inputs[1])) return false;
  const WindowGeometry geometry(step);
  const View& input = geometry.input;
  const std::optional<Sizes> image = constant_sizes(std::span(input.shape).subspan(1));
  return image && geometry.is_depthwise() && geometry.groups % kChunk == 0 && geometry.taps() <= kMaxTaps &&
         geometry.strides[0] == geometry.strides[1] && geometry.dilations == std::array<int64_t, 2>{1, 1} &&
         constant_sizes(geometry.padding) && constant_sizes(geometry.output) && element_count(*image) > 0 &&
         element_count(*image) <= kSmallSize && is_half(compilation.buffer(input.buffer).dtype) &&
         fills_temporary(compilation, input, input.shape);
}

std::optional<Expansion> match_expansion(const Compilation& compilation, StepId id) {
  if (std::optional<DenseLayer> layer = as_dense_layer(compilation, id)) {
    if (!is_multiple(layer->input.shape[1], kChunk) || !compilation.is_aligned(layer->input, kChunk))
      return std::nullopt;
    return Expansion{.weights = layer->weights, .epilogue = layer->epilogue, .rows = layer->input};
  }
  const Step& step = compilation.step(id);
  const std::optional<ConstantView> weights =
      step.kind == Step::Kind::kConv ? compilation.constant_view(step.inputs[1]) : std::nullopt;
  if (!weights) return std::nullopt;
  const WindowGeometry windows(step);
  if (windows.groups != 1 || windows.taps() * weights->shape[3] > kMaxGatheredDepth) return std::nullopt;
  return Expansion{.weights = *weights, .epilogue = epilogue_of(compilation, step), .rows = View(), .windows = windows};
}

/// Lets a convolution that gathers its patches read them from where a plain copy would have fetched them.
bool absorb_copy(const Compilation& compilation, const Loop& copy, Expansion& expansion) {
  if (!expansion.windows) return false;
  View& input = expansion.windows->input;
  if (sole_result(compilation, copy) != input.buffer || !fills_temporary(compilation, input, input.shape)) return false;
  const std::optional<View> origin = reshape(View{copy.code[0].access, copy.sizes}, input.shape);
  if (!origin || reads_from(expansion.epilogue, input.buffer)) return false;
  input = *origin;
  return true;
}

std::optional<Block> match_front(const Compilation& compilation, StepId first) {
  const Step& step = compilation.step(first);
  if (is_tileable_depthwise(compilation, step)) return Block{.steps = {first}, .depthwise = first};
  const bool is_copy = step.kind == Step::Kind::kLoop && step.loop.code.size() == 2 &&
                       step.loop.code[0].kind == Instruction::Kind::kLoad;
  const std::optional<StepId> dense = is_copy ? follower(compilation, step.loop) : first;
  std::optional<Expansion> expansion = dense ? match_expansion(compilation, *dense) : std::nullopt;
  if (!expansion || expansion->depth() == 0 || (is_copy && !absorb_copy(compilation, step.loop, *expansion)))
    return std::nullopt;
  const std::optional<StepId> next = follower(compilation, expansion->epilogue);
  if (!next || !is_tileable_depthwise(compilation, compilation.step(*next))) return std::nullopt;

  const Step& depthwise = compilation.step(*next);
  const View& input = depthwise.inputs[0];
  const bool is_same_image =
      input.shape[3] == Dim(expansion->weights.shape[0]) &&
      (!expansion->windows || expansion->windows->output == std::array{input.shape[1], input.shape[2]});
  if (!is_same_image || sole_result(compilation, expansion->epilogue) != input.buffer ||
      reads_from(depthwise.loop, input.buffer)) {
    return std::nullopt;
  }
  Block block = {.steps = {*dense, *next}, .expansion = std::move(expansion), .depthwise = *next};
  if (is_copy) block.steps.insert(block.steps.begin(), first);
  return can_run_together(compilation, block.steps) ? std::optional(block) : std::nullopt;
}

void add_gating(const Compilation& compilation, Block& block) {
  const Step& step = compilation.step(block.depthwise);
  const std::optional<BufferId> result = sole_result(compilation, epilogue_of(compilation, step));
  if (!result || compilation.writers(*result).size() != 1) return;
  const WindowGeometry geometry(step);
  for (const StepId reader : compilation.readers(*result)) {
    std::optional<SqueezeExcite> pattern = match_squeeze_excite(compilation, reader, block.steps);
    if (pattern && pattern->input == *result && pattern->channels == geometry.groups &&
        pattern->batch == geometry.batch()) {
      block.steps = pattern->steps;
      block.gating = std::move(pattern);
      return;
    }
  }
}

void add_projection(const Compilation& compilation, Block& block) {
  const Step& step = compilation.step(block.depthwise);
  block.projection =
      match_projection(compilation, epilogue_of(compilation, step), step.inputs[0].shape[3], block.steps);
  if (block.projection &&
      compilation.buffer(block.projection->input.buffer).dtype != compilation.buffer(step.inputs[0].buffer).dtype) {
    block.projection.reset();
  }
  if (block.projection) block.steps.push_back(block.projection->step);
}

std::string load_row(KernelSource& source, const View& rows, const Shape& image) {
  return format("fetch_aligned(chunk, {} + (i64(image) * {} + (y * {} + x)) * {} + k);\n", source.read(rows),
                (image[1] * image[2]).value(), image[2].value(), source.size(rows.strides[0]));
}

std::string load_patch(KernelSource& source, const WindowGeometry& windows) {
  const std::string window = define_window(source, windows);
  return format(R"({0} window;
window.place(a, image, y, x);
UNROLL for (int i = 0; i < 8; ++i) {{
const u32 tap = u32(k + i) / {1}, row = tap / window.kColumns, column = tap % window.kColumns;
const auto* element = window.at(a, row, column) + u32(k + i) % {1} * i64({2});
if (row < window.kRows && window.has(a, row, column)) chunk.vector[i] = *element;
}}
)",
                window, windows.channels().value(), source.size(windows.input.strides[3]));
}

void define_input(KernelSource& source, const Block& block, const View& image) {
  const bool gathers = block.expansion && block.expansion->windows;
  const View own_rows = {{.buffer = image.buffer, .strides = {image.shape[3], 1}}, {}};
  const View& input = gathers ? block.expansion->windows->input : block.expansion ? block.expansion->rows : own_rows;
  const std::string body =
      gathers ? load_patch(source, *block.expansion->windows) : load_row(source, input, image.shape);
  source.define(format(R"(struct Input {{
using Chunk = VectorWords<{}, 8>;
static INLINE void fetch(Chunk& chunk, const Args& a, u32 image, int y, int x, int k) {{
{}}}
}};
)",
                       storage_type(source.compilation().buffer(input.buffer).dtype), body));
}

void define_sizes(KernelSource& source, const TilingProblem& problem, const Tiling& tiling) {
  const WindowGeometry& geometry = problem.geometry;
  source.define(format(R"(struct Sizes {{
{}static constexpr int kInputHeight = {}, kInputWidth = {}, kDepth = {};
static constexpr int kRows = {}, kColumns = {}, kStride = {}, kTopPadding = {}, kLeftPadding = {};
}};
)",
                       tile_sizes(source.compilation().buffer(geometry.input.buffer).dtype,
                                  {geometry.output[0].value(), geometry.output[1].value(), geometry.groups}, tiling,
                                  tiling.teams * tiling.team_threads),
                       geometry.input.shape[1].value(), geometry.input.shape[2].value(), problem.depth,
                       geometry.kernel[0], geometry.kernel[1], geometry.strides[0], geometry.padding[0].value(),
                       geometry.padding[1].value()));
}

/// [filters, depth] in rows of whole chunks.
const void* dense_weights(Weights& weights, const Expansion& expansion, DType dtype) {
  const int64_t depth = expansion.depth();
  const int64_t pitch = round_up<int64_t>(depth, kChunk);
  const ConstantView& view = expansion.weights;
  if (view.shape.size() == 2) return weights.dense(view, dtype, pitch);
  const Tensor flat = gather_strided(view.tensor, view.shape, view.strides, view.offset);
  return weights.dense({flat, {view.shape[0], depth}, {depth, 1}}, dtype, pitch);
}

/// Declares `tail`, and adds the calls that must follow.
std::string declare_tail(KernelSource& source, const Block& block, int64_t batch, const Tiling& tiling,
                         std::vector<Call>& later_calls) {
  Compilation& compilation = source.compilation();
  if (block.gating) {
    source.include("squeeze_excite.cuh");
    const Shares shares(compilation, *block.gating, tiling.blocks_per_image);
    later_calls.push_back(excite_call(compilation, *block.gating, shares, batch));
    return format("gating::Squeeze<Sizes::kChannels, Sizes::kSlice, {}> tail(tile.first_channel, {});\n",
                  block.gating->squeezed(), squeeze_arguments(source, *block.gating, shares));
  }
  return declare_projection(source, block.projection, tiling);
}

LoopFunctionOptions depthwise_options(const Block& block) {
  if (block.projection) {
    const BufferId result = block.projection->input.buffer;
    return {.width = 2, .returned = result, .saturates_returned = true, .unstored = {result}};
  }
  return {.width = 2, .returned = block.gating ? block.gating->input : -1};
}

std::vector<Call> block_calls(Compilation& compilation, const Block& block, const TilingProblem& problem,
                              const Tiling& tiling) {
  const Step& step = compilation.step(block.depthwise);
  const View& image = step.inputs[0];
  const DType dtype = compilation.buffer(image.buffer).dtype;
  KernelSource source(compilation);
  source.include("depthwise_block.cuh");
  define_sizes(source, problem, tiling);
  define_input(source, block, image);

  std::string expansion = "void";
  std::string weights = "nullptr";
  if (block.expansion) {
    expansion = define_loop_function(
        source, block.expansion->epilogue,
        {.width = tiling.slice / 4, .returned = image.buffer, .saturates_returned = true, .unstored = {image.buffer}});
    weights = source.weights(dense_weights(compilation.weights, *block.expansion, dtype), dtype);
  }
  const std::string epilogue = define_loop_function(source, epilogue_of(compilation, step), depthwise_options(block));
  const ConstantView filters = compilation.constant_view(step.inputs[1])->transposed({1, 2, 0});
  const std::string taps = source.weights(compilation.weights.dense(filters, DType::kF32), DType::kF32);
  std::vector<Call> calls;
  const std::string body =
      format("const separable::Tile<Sizes> tile;\n{}separable::run<Sizes, Input, {}, {}>(a, tile, {}, {}, tail);\n",
             declare_tail(source, block, problem.batch, tiling, calls), expansion, epilogue, weights, taps);
  const LaunchShape shape = {.grid = {image.shape[0] * tiling.blocks_per_image, 1, 1},
                             .threads = tiling.teams * tiling.team_threads,
                             .shared_bytes = tiling.shared_bytes,
                             .cluster = {block.projection ? tiling.ranks : 1, 1, 1}};
  calls.insert(calls.begin(), source.finish("depthwise_block", body, shape));
  return calls;
}

BatchOption fused_option(Compilation& compilation, const Block& block, const TilingProblem& problem,
                         const std::vector<Tiling>& tilings) {
  const auto microseconds = [=, &compilation, &block](int64_t batch) {
    TilingProblem sized = problem;
    sized.batch = batch;
    return expected_microseconds(sized, compilation.target, tilings[0]) +
           (block.gating ? excite_microseconds(compilation, *block.gating, problem.batch, batch) : 0);
  };
  const auto make = [=, &compilation, &block](int64_t /*fewest*/) {
    std::vector<std::function<KernelPtr()>> candidates;
    for (const Tiling& tiling : tilings) {
      candidates.emplace_back([&, tiling] { return make_kernel(block_calls(compilation, block, problem, tiling)); });
    }
    return compilation.choose(block.steps, candidates);
  };
  return {microseconds, make};
}

BatchOption separate_option(Compilation& compilation, const Block& block, const TilingProblem& problem) {
  const bool skips_copy = compilation.step(block.steps[0]).kind == Step::Kind::kLoop;
  const std::optional<Product> stem = skips_copy ? Product::of(compilation, block.steps[1]) : std::nullopt;
  if (!stem || !gathers_left_operand(*stem)) return separate_steps(compilation, block.steps, problem.geometry.batch());
  return separate_steps(compilation, {block.steps.begin() + 1, block.steps.end()}, problem.geometry.batch(),
                        block.expansion->windows);
}

Selection select_tiling(Compilation& compilation, const Block& block) {
  if (block.steps.size() == 1) return {};
  const WindowGeometry geometry(compilation.step(block.depthwise));
  const TilingProblem problem = {.geometry = geometry,
                                 .batch = geometry.batch().hint(),
                                 .depth = block.expansion ? block.expansion->depth() : 0,
                                 .squeezed = block.gating ? block.gating->squeezed() : 0,
                                 .projected = block.projection ? block.projection->weights.shape[0] : 0};
  const std::vector<Tiling> tilings = promising_tilings(problem, compilation.target);
  if (tilings.empty()) return {};
  if (block.gating && compilation.is_private(block.gating->input, block.steps)) {
    // It is about to be scaled by its gates and rounded anyway, and its means are taken before this rounding.
    compilation.schedule.buffers[block.gating->input].dtype = compilation.buffer(geometry.input.buffer).dtype;
  }
  std::vector<BatchOption> options = {fused_option(compilation, block, problem, tilings),
                                      separate_option(compilation, block, problem)};
  // Tiles that spread one image over the GPU repeat too much work for several.
  if (problem.batch < kManyImages / 2) {
    TilingProblem many = problem;
    many.batch = kManyImages;
    options.push_back(fused_option(compilation, block, many, {promising_tilings(many, compilation.target)[0]}));
  }
  return {choose_by_batch(compilation, geometry.batch(), options), block.steps};
}

}  // namespace

Selection select_depthwise_block(Compilation& compilation, StepId first) {
  const std::optional<Block> front = match_front(compilation, first);
  if (!front) return {};
  Block whole = *front;
  add_gating(compilation, whole);
  if (!whole.gating) add_projection(compilation, whole);
  Selection selection = select_tiling(compilation, whole);
  return selection.kernel ? std::move(selection) : select_tiling(compilation, *front);
}

}  // namespace camshaft::cuda
