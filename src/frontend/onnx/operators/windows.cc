#include "frontend/onnx/operators/windows.h"

namespace camshaft::onnx {

int spatial_rank(Value x) {
  if (x.rank() < 3) reject("rank of the input: expected at least 3 (batch, channels, space), got {}", x.rank());
  return x.rank() - 2;
}

Sizes spatial_axes(Value x) {
  Sizes axes;
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Sizes per_axis(const Call& call, std::string_view name, int count, int64_t fallback) {
  const Sizes& given = call.integers(name);
  if (given.empty()) return Sizes(count, fallback);
  if (std::ssize(given) != count) reject("length of '{}': expected {}, got {}", name, count, given.size());
  for (const int64_t entry : given) {
    const int64_t lowest = fallback > 0 ? 1 : -Module::kMaxSize;
    if (entry < lowest || entry > Module::kMaxSize)
      reject("attribute '{}' is out of range: {}", name, to_string(given));
  }
  return given;
}

ops::Window read_window(const Call& call, int spatial_rank) {
  using enum ops::Window::Padding;
  const auto padding = call.choice<ops::Window::Padding>("auto_pad", {{"NOTSET", kExplicit},
                                                                      {"", kExplicit},
                                                                      {"VALID", kExplicit},
                                                                      {"SAME_UPPER", kSameUpper},
                                                                      {"SAME_LOWER", kSameLower}});
  const bool has_pads = padding == kExplicit && call.text("auto_pad", "") != "VALID";
  const Sizes pads = has_pads ? per_axis(call, "pads", 2 * spatial_rank, 0) : Sizes(2 * spatial_rank, 0);
  const bool rounds_up = padding == kExplicit && call.flag("ceil_mode");
  return {.strides = per_axis(call, "strides", spatial_rank, 1),
          .dilations = per_axis(call, "dilations", spatial_rank, 1),
          .before = to_shape(std::span(pads).first(spatial_rank)),
          .after = to_shape(std::span(pads).last(spatial_rank)),
          .padding = padding,
          .rounding = rounds_up ? ops::Window::Rounding::kUpWithinInput : ops::Window::Rounding::kDown};
}

Value convolve(const Call& call, Value x, Value weights, Value bias) {
  const ops::Window window = read_window(call, spatial_rank(x));
  if (weights.rank() != x.rank()) reject("rank of the weights: expected {}, got {}", x.rank(), weights.rank());
  if (!call.integers("kernel_shape").empty()) {
    Shape declared = to_shape(per_axis(call, "kernel_shape", spatial_rank(x), 1));
    declared.insert(declared.begin(), {weights.dim(0), weights.dim(1)});
    weights = ops::require_shape(weights, declared, "the weights, by 'kernel_shape'");
  }
  return channels_first(ops::conv(channels_last(x), channels_last(weights), bias, window, call.count("group", 1)));
}

Sizes read_kernel(const Call& call, Value x) {
  if (call.integers("kernel_shape").empty()) reject("the attribute 'kernel_shape' is missing");
  return per_axis(call, "kernel_shape", spatial_rank(x), 1);
}

Value pool_average(const Call& call, Value x) {
  const ops::Window window = read_window(call, spatial_rank(x));
  return channels_first(
      ops::average_pool(channels_last(x), read_kernel(call, x), window, call.flag("count_include_pad")));
}

}  // namespace camshaft::onnx
