#include <algorithm>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/windows.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// The position of each element in x, with the spatial axes in row-major or column-major order.
Value flat_positions(Value x, bool is_column_major) {
  Sizes order = all_axes(x.rank());
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  return transpose(reshape(iota(x.module(), product(x.shape())), transpose(x, order).shape()), order);
}

Values max_pool(const Call& call) {
  const Value x = call.input(0);
  const Sizes kernel = read_kernel(call, x);
  const Window window = read_window(call, spatial_rank(x));
  const Value largest = channels_first(pool(Fn::kMax, channels_last(x), kernel, window));
  if (!call.has_output(1)) return {largest};
  const Value positions = flat_positions(x, call.flag("storage_order"));
  const Value places = window_patches(channels_last(positions), kernel, window, scalar_like(positions, -1.0));
  const Value cells = window_patches(channels_last(x), kernel, window, scalar_like(x, 0.0));
  const Value is_largest = equal(cells, unsqueeze(channels_last(largest), {-2})) | ~equal(cells, cells);
  const Value is_inside = greater_equal(places, scalar_like(places, 0.0));
  const Value first = arg_reduce(Fn::kMax, cast(is_largest & is_inside, DType::kI32), -2, kKeepDims);
  return {largest, channels_first(squeeze(gather_along(places, first, -2), {-2}))};
}

Value max_unpool(const Call& call) {
  const Value x = call.input(0);
  const Sizes kernel = read_kernel(call, x);
  const Window window = read_window(call, spatial_rank(x));
  Shape shape = x.shape();
  for (size_t i = 0; i < kernel.size(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * window.strides[i] + kernel[i] - window.before[i] - window.after[i];
  }
  if (call.has_input(2)) shape = to_dims(call.input_of_rank(2, 1));
  const Value indices = require_shape(call.input(1), x.shape(), call.describe_input(1));
  const Value blank = full(call.module(), x.dtype(), {product(shape)}, 0);
  return reshape(scatter_along(blank, flatten(indices), flatten(x), 0, {}, {.wraps = false}), shape);
}

/// The p-norm of input 0, given a way to add up.
template <class Sum>
Value norm(const Call& call, Sum sum) {
  const Value x = widen(call.input(0));
  const double p = call.real("p", 2);
  return cast(pow(sum(pow(abs(x), scalar_like(x, p))), scalar_like(x, 1 / p)), call.input(0).dtype());
}

Value norm_pool(const Call& call) {
  return norm(call, [&](Value x) {
    return channels_first(pool(Fn::kAdd, channels_last(x), read_kernel(call, x), read_window(call, spatial_rank(x))));
  });
}

Value global_norm_pool(const Call& call) {
  return norm(call, [](Value x) { return reduce_sum(x, spatial_axes(x), kKeepDims); });
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     [](const Call& call) { return pool_average(call, call.input(0)); }},
    {"GlobalAveragePool", "",
     [](const Call& call) { return reduce_mean(call.input(0), spatial_axes(call.input(0)), kKeepDims); }},
    {"GlobalLpPool", "p", global_norm_pool},
    {"GlobalMaxPool", "",
     [](const Call& call) { return reduce_max(call.input(0), spatial_axes(call.input(0)), kKeepDims); }},
    {"LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", norm_pool},
    {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pool},
    {"MaxUnpool", "kernel_shape pads strides", max_unpool},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
