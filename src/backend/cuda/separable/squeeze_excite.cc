#include "backend/cuda/separable/squeeze_excite.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/loop_function.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/separable/batch_choice.h"
#include "backend/cuda/separable/projection.h"
#include "base/format.h"
#include "base/memory.h"
#include "passes/view.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kThreads = 256;
constexpr int kSlice = 32;
constexpr int kApplyWidth = 8;
/// A thread holds its part of both layers' weights in registers.
constexpr int kMaxSqueezed = 512;

/// The factor, if the loop is one sum of what it loads, scaled by literals and stored.
std::optional<double> scale_of_sum(const Loop& loop) {
  std::vector<std::optional<double>> scales(loop.code.size());
  std::optional<double> stored;
  for (size_t i = 0; i < loop.code.size(); ++i) {
    const Instruction& op = loop.code[i];
    const auto is = [&](int operand, Kind kind) { return loop.code[op.operands[operand]].kind == kind; };
    if (op.kind == Kind::kReduce && op.fn == Fn::kAdd && is(0, Kind::kLoad)) {
      scales[i] = 1;
    } else if (op.kind == Kind::kApply && (op.fn == Fn::kMul || op.fn == Fn::kDiv) && scales[op.operands[0]] &&
               is(1, Kind::kLiteral)) {
      const double literal = loop.code[op.operands[1]].real;
      scales[i] = *scales[op.operands[0]] * (op.fn == Fn::kMul ? literal : 1 / literal);
    } else if (op.kind == Kind::kStore && !stored && scales[op.operands[0]]) {
      stored = scales[op.operands[0]];
    } else if (op.kind != Kind::kLiteral && (op.kind != Kind::kLoad || i > 0)) {
      return std::nullopt;
    }
  }
  return stored;
}

/// Fills in the sizes, and gives the buffer of the means.
std::optional<BufferId> match_mean(const Compilation& compilation, const Step& step, SqueezeExcite& pattern) {
  const Loop& loop = step.loop;
  const size_t axes = loop.sizes.size();
  if (step.kind != Step::Kind::kLoop || loop.inner_axes != 1 || axes < 2 || axes > 3) return std::nullopt;
  const std::optional<double> scale = scale_of_sum(loop);
  if (!scale || !loop.sizes[axes - 1].is_constant() || !loop.sizes[axes - 2].is_constant()) return std::nullopt;
  const View input = transpose(View{loop.code[0].access, loop.sizes}, axes == 2 ? Sizes{1, 0} : Sizes{0, 2, 1});
  Access means = std::ranges::find(loop.code, Kind::kStore, &Instruction::kind)->access;
  means.strides.pop_back();
  if (!fills_temporary(compilation, input, input.shape) || computed_as(loop.code[0].dtype) != DType::kF32 ||
      !fills_temporary(compilation, means, Shape(loop.sizes.begin(), loop.sizes.end() - 1))) {
    return std::nullopt;
  }
  pattern.input = input.buffer;
  pattern.batch = axes == 3 ? loop.sizes[0] : 1;
  pattern.channels = loop.sizes[axes - 2].value();
  pattern.pixels = loop.sizes[axes - 1].value();
  pattern.scale = *scale;
  return means.buffer;
}

/// The layer that alone reads `input`, a row for each image.
std::optional<DenseLayer> match_layer(const Compilation& compilation, BufferId input, const Dim& batch) {
  const std::optional<StepId> reader = sole_reader(compilation, input);
  std::optional<DenseLayer> layer = reader ? as_dense_layer(compilation, *reader) : std::nullopt;
  if (!layer || layer->input.buffer != input || layer->input.shape[0] != batch || reads_from(layer->epilogue, input) ||
      !fills_temporary(compilation, layer->input, layer->input.shape)) {
    return std::nullopt;
  }
  return layer;
}

bool applies_gates(const Step& step, const SqueezeExcite& pattern) {
  const bool has_batch = pattern.batch != Dim(1);
  const Shape sizes = {pattern.batch, pattern.pixels, pattern.channels};
  const Shape strides = {pattern.channels, 0, 1};
  const Access gates = {.buffer = pattern.gates, .strides = Shape(strides.begin() + !has_batch, strides.end())};
  return step.kind == Step::Kind::kLoop && !step.loop.reduces() &&
         step.loop.sizes == Shape(sizes.begin() + !has_batch, sizes.end()) &&
         std::ranges::all_of(step.loop.code, [&](const Instruction& op) {
           return !op.reads_memory() || op.access.buffer != pattern.gates ||
                  (op.kind == Kind::kLoad && op.access == gates);
         });
}

ExciteProblem problem_of(const SqueezeExcite& pattern, int64_t batch) {
  const int64_t projected = pattern.projection ? pattern.projection->weights.shape[0] : 0;
  return {batch, pattern.pixels, pattern.channels, pattern.squeezed(), projected};
}

std::optional<Tiling> tiling_for(const Compilation& compilation, const SqueezeExcite& pattern, int64_t batch) {
  return excite_tiling(problem_of(pattern, batch), compilation.target);
}

int64_t padded_squeezed(const SqueezeExcite& pattern) { return round_up<int64_t>(pattern.squeezed(), 4); }

KernelPtr make_squeeze_excite(Compilation& compilation, const SqueezeExcite& pattern) {
  constexpr int64_t kPassPixels = kThreads * 2 / kSlice;
  const int64_t slices = divide_up<int64_t>(pattern.channels, kSlice);
  const int64_t tiles = std::max<int64_t>(1, compilation.target.multiprocessors / slices);
  const int64_t tile =
      round_up(std::max(divide_up(pattern.pixels, tiles), std::min(pattern.pixels, 13 * kPassPixels)), kPassPixels);
  const Shares shares(compilation, pattern, slices * divide_up(pattern.pixels, tile));

  KernelSource source(compilation);
  source.include("squeeze_excite.cuh");
  const std::string body =
      format("gating::squeeze<{}, {}, {}, {}, {}>({}, {});\n", pattern.pixels, tile, pattern.channels, kSlice,
             pattern.squeezed(), source.read(pattern.input), squeeze_arguments(source, pattern, shares));
  const Call squeeze =
      source.finish("squeeze", body, {.grid = {pattern.batch * shares.per_image, 1, 1}, .threads = kThreads});
  return make_kernel({squeeze, excite_call(compilation, pattern, shares, pattern.batch.hint())});
}

}  // namespace

std::optional<SqueezeExcite> match_squeeze_excite(const Compilation& compilation, StepId mean,
                                                  const std::vector<StepId>& before) {
  SqueezeExcite pattern;
  const std::optional<BufferId> means = match_mean(compilation, compilation.step(mean), pattern);
  std::optional<DenseLayer> squeeze = means ? match_layer(compilation, *means, pattern.batch) : std::nullopt;
  const std::optional<BufferId> hidden = squeeze ? sole_result(compilation, squeeze->epilogue) : std::nullopt;
  std::optional<DenseLayer> excite = hidden ? match_layer(compilation, *hidden, pattern.batch) : std::nullopt;
  const std::optional<BufferId> gates = excite ? sole_result(compilation, excite->epilogue) : std::nullopt;
  const std::optional<StepId> apply = gates ? sole_reader(compilation, *gates) : std::nullopt;
  if (!apply) return std::nullopt;
  pattern.steps = before;
  pattern.steps.insert(pattern.steps.end(), {mean, squeeze->step, excite->step, *apply});
  pattern.squeeze = *std::move(squeeze);
  pattern.excite = *std::move(excite);
  pattern.hidden = *hidden;
  pattern.gates = *gates;
  pattern.apply = compilation.step(*apply).loop;
  pattern.apply.inner_axes = 1;
  const bool fits = pattern.channels % kApplyWidth == 0 && pattern.excite.weights.shape[0] == pattern.channels &&
                    pattern.squeezed() > 0 && pattern.squeezed() <= kMaxSqueezed &&
                    pattern.pixels * pattern.channels > 0 && pattern.pixels * pattern.channels <= kSmallSize;
  if (!fits || !applies_gates(compilation.step(*apply), pattern) || !can_run_together(compilation, pattern.steps))
    return std::nullopt;
  pattern.projection = match_projection(compilation, pattern.apply, pattern.channels, pattern.steps);
  if (!tiling_for(compilation, pattern, 1)) pattern.projection.reset();
  if (pattern.projection) pattern.steps.push_back(pattern.projection->step);
  return pattern;
}

Shares::Shares(Compilation& compilation, const SqueezeExcite& pattern, int64_t per_image)
    : per_image(per_image),
      buffer(compilation.schedule.add_temporary(DType::kF32, pattern.batch * (per_image * padded_squeezed(pattern)))) {}

std::string squeeze_arguments(KernelSource& source, const SqueezeExcite& pattern, const Shares& shares) {
  const std::string weights =
      source.weights(source.compilation().weights.dense(pattern.squeeze.weights, DType::kF32), DType::kF32);
  return format("{}, {}, {}", weights, literal(DType::kF32, pattern.scale, 0), source.write(shares.buffer));
}

Call excite_call(Compilation& compilation, const SqueezeExcite& pattern, const Shares& shares, int64_t batch) {
  KernelSource source(compilation);
  source.include("squeeze_excite.cuh");
  const auto kept = [&](const DenseLayer& layer, int width, BufferId result) {
    return define_loop_function(source, layer.epilogue, {.width = width, .returned = result, .unstored = {result}});
  };
  const std::string hidden = kept(pattern.squeeze, 4, pattern.hidden);
  const std::string gate = kept(pattern.excite, 1, pattern.gates);
  const BufferId scaled = pattern.projection ? pattern.projection->input.buffer : -1;
  const std::string apply = define_loop_function(source, pattern.apply,
                                                 {.width = kApplyWidth,
                                                  .returned = scaled,
                                                  .saturates_returned = true,
                                                  .unstored = {scaled},
                                                  .given = {pattern.gates}});
  const Tiling tiling = tiling_for(compilation, pattern, batch).value();
  const DType operands = pattern.projection ? compilation.buffer(scaled).dtype : DType::kF32;
  source.define(format("struct Sizes {{\n{}}};\n",
                       tile_sizes(operands, {1, pattern.pixels, pattern.channels}, tiling, kThreads)));
  const void* weights = compilation.weights.dense(pattern.excite.weights, DType::kF32, padded_squeezed(pattern));
  const std::string body = format(
      "const separable::Tile<Sizes> tile;\n{}gating::excite<Sizes, {}, {}, {}, {}, {}, {}>(a, tile, {}, {}, tail);\n",
      declare_projection(source, pattern.projection, tiling), pattern.squeezed(), shares.per_image,
      std::bit_ceil<uint64_t>(padded_squeezed(pattern) / 4), hidden, gate, apply, source.read(shares.buffer),
      source.weights(weights, DType::kF32));
  return source.finish("excite", body,
                       {.grid = {pattern.batch * tiling.blocks_per_image, 1, 1},
                        .threads = kThreads,
                        .shared_bytes = tiling.shared_bytes,
                        .cluster = {pattern.projection ? tiling.ranks : 1, 1, 1}});
}

double excite_microseconds(const Compilation& compilation, const SqueezeExcite& pattern, int64_t tiled_for,
                           int64_t batch) {
  return expected_microseconds(problem_of(pattern, batch), compilation.target,
                               tiling_for(compilation, pattern, tiled_for).value());
}

Selection select_squeeze_excite(Compilation& compilation, StepId first) {
  const std::optional<SqueezeExcite> pattern = match_squeeze_excite(compilation, first, {});
  if (!pattern) return {};
  const Dim& batch = pattern->batch;
  // The first kernel takes about as long as the mean alone would.
  const BatchOption mean = separate_steps(compilation, {first}, batch);
  const BatchOption fused = {[&](int64_t images) {
                               return mean.microseconds(images) +
                                      excite_microseconds(compilation, *pattern, batch.hint(), images);
                             },
                             [&](int64_t /*fewest*/) { return make_squeeze_excite(compilation, *pattern); }};
  return {choose_by_batch(compilation, batch, {fused, separate_steps(compilation, pattern->steps, batch)}),
          pattern->steps};
}

}  // namespace camshaft::cuda
