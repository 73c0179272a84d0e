#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/windows.h"
#include "ops/activation.h"
#include "ops/interpolation.h"
#include "ops/normalization.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value convolution(const Call& call) { return convolve(call, call.input(0), call.input(1), call.optional_input(2)); }

Value transposed_convolution(const Call& call) {
  const Value x = call.input(0);
  const Value weights = call.input_of_rank(1, x.rank());
  const int count = spatial_rank(x);
  Window window = read_window(call, count);
  const Sizes extra = per_axis(call, "output_padding", count, 0);
  const Sizes& asked = call.integers("output_shape");
  if (!asked.empty() && std::ssize(asked) != count && std::ssize(asked) != x.rank()) {
    reject("length of 'output_shape': expected {}, got {}", count, asked.size());
  }
  Shape output;
  for (int i = 0; i < count; ++i) {
    const Dim reach =
        (x.dim(i + 2) - 1) * window.strides[i] + (weights.dim(i + 2) - 1) * window.dilations[i] + 1 + extra[i];
    if (asked.empty() && window.padding == Window::Padding::kExplicit) {
      output.push_back(reach - window.before[i] - window.after[i]);
      continue;
    }
    output.push_back(asked.empty() ? x.dim(i + 2) * window.strides[i] : asked[asked.size() - count + i]);
    const Dim surplus = max(reach - output[i], 0);
    window.before[i] = window.padding == Window::Padding::kSameUpper ? floor_div(surplus, 2) : ceil_div(surplus, 2);
  }
  return channels_first(conv_transpose(channels_last(x), channels_last(weights), call.optional_input(2), window, output,
                                       call.count("group", 1)));
}

/// Reads x [N, groups, C, spatial...] between its cells, with zeros around it. There is one of `positions` for each
/// spatial axis, shaped [N, groups, 1, points]. Gives [N, groups, C, points].
Value sample_linearly(Value x, const Values& positions) {
  std::vector<Tap> corners = {{integer_scalar(x.module(), DType::kI64, 0), scalar_like(x, 1.0)}};
  for (size_t i = 0; i < positions.size(); ++i) {
    const Value size = from_dim(x.module(), x.dim(static_cast<int64_t>(i) + 3));
    std::vector<Tap> finer;
    for (const Tap& tap : filter_taps(Interpolation::kLinear, positions[i], 0)) {
      const Value inside = minimum(relu(tap.index), size - 1.0);
      const Value weight = keep_where(equal(inside, tap.index), tap.weight);
      for (const Tap& corner : corners) finer.push_back({corner.index * size + inside, corner.weight * weight});
    }
    corners = finer;
  }
  const Value cells = reshape(x, {x.dim(0), x.dim(1), x.dim(2), product(std::span(x.shape()).subspan(3))});
  Value sum = scalar_like(x, 0.0);
  for (const Tap& corner : corners) sum = sum + gather_along(cells, corner.index, 3) * corner.weight;
  return sum;
}

Value deformable_convolution(const Call& call) {
  const Value x = widen(call.input(0));
  const Value weights = widen(call.input_of_rank(1, x.rank()));
  const int count = spatial_rank(x);
  if (count > 3) reject("spatial axes: expected at most 3, got {}", count);
  const Sizes filter = static_shape(weights, "the shape of its weights");
  const ResolvedWindow window =
      resolve_window(channels_last(x), {filter.begin() + 2, filter.end()}, read_window(call, count));
  const Dim groups = call.count("group", 1);
  const Dim offset_groups = call.count("offset_group", 1);
  const Dim taps = element_count(window.kernel);
  const Dim cells = product(window.output);
  const Shape points = {x.dim(0), offset_groups, 1, taps * cells};
  const Value offsets = reshape(widen(call.input(2)), {x.dim(0), offset_groups, taps, count, cells});
  Values positions;
  for (int i = 0; i < count; ++i) {
    const auto coordinates = [&](const Shape& grid, int64_t step) {
      return flatten(
          broadcast_to(iota_along(call.module(), grid[i], i, count, x.dtype()) * static_cast<double>(step), grid));
    };
    const Value regular = unsqueeze(coordinates(to_shape(window.kernel), window.dilations[i]), {1}) +
                          coordinates(window.output, window.strides[i]) - scalar_like(x, window.before[i]);
    positions.push_back(reshape(regular + take(offsets, 3, i), points));
  }
  Value samples = sample_linearly(unflatten(x, 1, {offset_groups, floor_div(x.dim(1), offset_groups)}), positions);
  if (call.has_input(4)) samples = samples * reshape(widen(call.input(4)), points);
  const Value filters = reshape(weights, {groups, floor_div(filter[0], groups), taps * filter[1]});
  Value sums = reshape(matmul(filters, reshape(samples, {x.dim(0), groups, taps * filter[1], cells})),
                       {x.dim(0), filter[0], cells});
  if (call.has_input(3)) sums = sums + along_axis(widen(call.input(3)), 1, 3);
  return cast(unflatten(sums, 2, window.output), call.input(0).dtype());
}

Values causal_convolution(const Call& call) {
  const Value x = call.input_of_rank(0, 3);
  const Value weights = call.input_of_rank(1, 3);
  const int64_t dilation = call.count("dilation", 1);
  const Shape state = {x.dim(0), x.dim(1), (weights.dim(2) - 1) * dilation};
  const Value past = call.has_input(3) ? require_shape(call.input(3), state, call.describe_input(3))
                                       : full(call.module(), x.dtype(), state, 0);
  const Value samples = concat({past, x}, 2);
  Value sums = call.has_input(2) ? along_axis(widen(call.input(2)), 1, 3) : scalar_like(widen(x), 0.0);
  // The kernels are a few taps long, so the shifted products fuse into one loop.
  for (int64_t tap = 0; tap < static_size(call.module(), weights.dim(2), "its kernel size"); ++tap) {
    sums = sums + widen(slice(samples, 2, Dim(tap) * dilation, x.dim(2))) * widen(take(weights, 2, tap));
  }
  if (call.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}})) sums = swish(sums);
  return {cast(sums, x.dtype()), slice(samples, 2, x.dim(2), state[2])};
}

Value columns_to_image(const Call& call) {
  const Value columns = call.input_of_rank(0, 3);
  const Shape image = to_dims(call.input_of_rank(1, 1));
  const Sizes kernel = static_integers(call.input_of_rank(2, 1), "its block shape");
  const Dim taps = element_count(kernel);
  const Value positions = unflatten(reshape(iota(call.module(), product(image)), {1, product(image), 1}), 1, image);
  const Value patches = window_patches(positions, kernel, read_window(call, static_cast<int>(image.size())),
                                       scalar_like(positions, -1.0));
  const Value targets = swap_axes(reshape(patches, {columns.dim(2), taps}), 0, 1);
  const Dim channels = floor_div(columns.dim(1), taps);
  const Value updates = reshape(columns, {columns.dim(0), channels, taps * columns.dim(2)});
  const Value blank = full(call.module(), columns.dtype(), {columns.dim(0), channels, product(image)}, 0);
  const Indexing skip_padding = {.out_of_range = IndexPolicy::kIgnore, .wraps = false};
  return unflatten(scatter_along(blank, raise_rank(flatten(targets), 3), updates, 2, Fn::kAdd, skip_padding), 2, image);
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"CausalConvWithState", "activation dilation", causal_convolution},
    {"Col2Im", "dilations pads strides", columns_to_image},
    {"Conv", "auto_pad dilations group kernel_shape pads strides", convolution},
    {"ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides", transposed_convolution},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides", deformable_convolution},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
