// The host's side of device/grouped_conv.cuh.
#include "backend/cuda/separable/grouped_conv.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/loop_function.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/window_geometry.h"
#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

constexpr int kSlice = 16;
constexpr int kChunk = 32;
constexpr int kWarps = 4;
/// A thread holds one chunk of every tap in registers.
constexpr int kMaxTaps = 9;
constexpr int kMaxChunks = 8;

struct Groups {
  int64_t count;
  int64_t filters;
  int64_t channels;

  int64_t first_channel(int64_t filter) const { return filter / filters * channels; }
  /// Where the run of the slice that holds `filter` starts.
  int64_t run_start(int64_t filter) const { return first_channel(filter / kSlice * kSlice) / 8 * 8; }
  int64_t chunks() const {
    int64_t longest = 0;
    for (int64_t filter = 0; filter < count * filters; ++filter) {
      longest = std::max(longest, first_channel(filter) + channels - run_start(filter));
    }
    return divide_up<int64_t>(longest, kChunk);
  }
};

const void* padded_weights(Weights& weights, const ConstantView& view, const Groups& groups, DType dtype) {
  const int64_t taps = view.shape[1] * view.shape[2];
  const int64_t chunks = groups.chunks();
  const size_t bytes = view.shape[0] * chunks * taps * kChunk * sizeof(uint16_t);
  return weights.packed(view, format("grouped {} {}", groups.count, to_string(dtype)), bytes, [&](void* target) {
    std::vector<uint16_t> dense(element_count(view.shape));
    lay_out(view, dtype, groups.channels, dense.data(), weights.threads());
    std::memset(target, 0, bytes);
    for (int64_t i = 0; i < std::ssize(dense); ++i) {
      const int64_t filter = i / groups.channels / taps;
      const int64_t tap = i / groups.channels % taps;
      const int64_t place = groups.first_channel(filter) + i % groups.channels - groups.run_start(filter);
      static_cast<uint16_t*>(target)[((filter * chunks + place / kChunk) * taps + tap) * kChunk + place % kChunk] =
          dense[i];
    }
  });
}

}  // namespace

Selection select_grouped_conv(Compilation& compilation, StepId first) {
  const Step& step = compilation.step(first);
  const std::optional<ConstantView> view =
      step.kind == Step::Kind::kConv ? compilation.constant_view(step.inputs[1]) : std::nullopt;
  if (!view) return {};
  const WindowGeometry geometry(step);
  const DType dtype = compilation.buffer(geometry.input.buffer).dtype;
  const Groups groups = {geometry.groups, view->shape[0] / geometry.groups, view->shape[3]};
  if (groups.count == 1 || groups.channels <= 1 || groups.filters == 0 || !is_half(dtype) ||
      geometry.taps() > kMaxTaps || !is_multiple(geometry.channels(), 8) ||
      !compilation.is_aligned(geometry.input, 8) || groups.chunks() > kMaxChunks) {
    return {};
  }
  KernelSource source(compilation);
  source.include("grouped_conv.cuh");
  const std::string window = define_window(source, geometry);
  const std::string epilogue = define_loop_function(source, epilogue_of(compilation, step), {.width = 4});
  const std::string body = format("grouped_conv<{}, {}, {}, {}, {}, {}, {}, {}>(a, {}, {});\n", storage_type(dtype),
                                  window, epilogue, groups.count * groups.channels, view->shape[0], groups.count,
                                  groups.chunks(), kWarps, source.size(geometry.pixels()),
                                  source.weights(padded_weights(compilation.weights, *view, groups, dtype), dtype));
  const LaunchShape shape = {
      .grid = {ceil_div(geometry.pixels(), 16 * kWarps) * divide_up<int64_t>(view->shape[0], kSlice), 1, 1},
      .threads = 32 * kWarps,
      .shared_bytes = static_cast<int>(groups.chunks() * geometry.taps() * kChunk * kSlice * 2)};
  return {make_kernel(source.finish("grouped_conv", body, shape)), {first}};
}

}  // namespace camshaft::cuda
