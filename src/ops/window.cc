#include "ops/window.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/scalar_math.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

template <class T>
std::vector<T> per_axis(const std::vector<T>& values, size_t axes, int64_t fallback, std::string_view what) {
  if (values.empty()) return std::vector<T>(axes, fallback);
  if (values.size() != axes) reject("{}: expected one for each of {} spatial axes, got {}", what, axes, values.size());
  return values;
}

/// All but `output`.
ResolvedWindow with_defaults(Value x, const Sizes& kernel, const Window& window) {
  const size_t axes = kernel.size();
  if (x.shape().size() != axes + 2) {
    reject("rank for a window over {} axes: expected {}, got {}", axes, axes + 2, x.module().describe(x.type()));
  }
  ResolvedWindow resolved{.kernel = kernel,
                          .strides = per_axis(window.strides, axes, 1, "strides"),
                          .dilations = per_axis(window.dilations, axes, 1, "dilations"),
                          .before = per_axis(window.before, axes, 0, "padding"),
                          .after = per_axis(window.after, axes, 0, "padding")};
  for (const Sizes* sizes : {&resolved.kernel, &resolved.strides, &resolved.dilations}) {
    if (std::ranges::all_of(*sizes, [](int64_t size) { return size >= 1 && size < int64_t{1} << 31; })) continue;
    reject("kernel sizes, strides and dilations must be positive 32-bit numbers, got {}", to_string(*sizes));
  }
  return resolved;
}

int64_t span_of(const ResolvedWindow& window, size_t axis) {
  return 1 + (window.kernel[axis] - 1) * window.dilations[axis];
}

/// Spatial axes `first` to `last` - 1 alone, with trivial ones in front to make at least two.
ResolvedWindow part_of(const ResolvedWindow& window, size_t first, size_t last) {
  const auto cut = [&]<class T>(const std::vector<T>& values, int64_t trivial) {
    std::vector<T> part(values.begin() + first, values.begin() + last);
    if (part.size() < 2) part.insert(part.begin(), 2 - part.size(), trivial);
    return part;
  };
  return {cut(window.kernel, 1), cut(window.strides, 1), cut(window.dilations, 1), cut(window.before, 0), {},
          cut(window.output, 1)};
}

Attributes attributes_of(const ResolvedWindow& window) {
  return {{"strides", window.strides},
          {"dilations", window.dilations},
          {"padding", window.before},
          {"output", window.output}};
}

Shape result_shape(Value x, const Shape& output, const Dim& channels) {
  Shape shape = {x.dim(0)};
  shape.insert(shape.end(), output.begin(), output.end());
  shape.push_back(channels);
  return shape;
}

/// x padded or cropped along one spatial axis so that it holds exactly the cells that windows reach.
Value pad_to_reach(Value x, const ResolvedWindow& window, size_t axis, Value fill) {
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  before[axis + 1] = window.before[axis];
  after[axis + 1] = max((window.output[axis] - 1) * window.strides[axis] + span_of(window, axis) - window.before[axis] -
                            x.shape()[axis + 1],
                        0);
  return pad(x, before, after, PadMode::kConstant, fill);
}

bool is_pointwise(Value x, const ResolvedWindow& window) {
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (window.kernel[axis] != 1 || window.strides[axis] != 1 || window.before[axis] != 0 ||
        window.output[axis] != x.shape()[axis + 1]) {
      return false;
    }
  }
  return true;
}

Value correlate(Value x, Value weights, const ResolvedWindow& window, int64_t groups) {
  const size_t axes = window.kernel.size();
  const Dim& maps = weights.dim(0);
  const Shape shape = result_shape(x, window.output, maps);
  if (groups == 1 && is_pointwise(x, window)) return matmul(x, transpose(reshape(weights, {maps, x.dim(-1)}), {1, 0}));
  if (axes <= 2) {
    const Sizes missing = axes == 2 ? Sizes{} : axes == 1 ? Sizes{1} : Sizes{1, 2};
    Attributes attributes = attributes_of(part_of(window, 0, axes));
    attributes.set("groups", groups);
    const Values inputs = {unsqueeze(x, missing), unsqueeze(weights, missing)};
    return reshape(emit(x.module(), {.op = Op::kConv, .inputs = inputs, .attributes = std::move(attributes)}), shape);
  }
  // Each tap along the first axis is a convolution over the others, with that axis as part of the batch.
  const Value padded = pad_to_reach(x, window, 0, {});
  Shape planes(x.shape().begin() + 1, x.shape().end());
  planes[0] = x.dim(0) * window.output[0];
  Value sum;
  for (int64_t tap = 0; tap < window.kernel[0]; ++tap) {
    const Value input =
        reshape(slice(padded, 1, tap * window.dilations[0], window.output[0], window.strides[0]), planes);
    const Value part = correlate(input, squeeze(slice(weights, 1, tap, 1), {1}), part_of(window, 1, axes), groups);
    sum = sum ? sum + part : part;
  }
  return reshape(sum, shape);
}

Value fold_windows(Fn fn, Value x, const ResolvedWindow& window) {
  const size_t axes = window.kernel.size();
  // Sums and maxima separate, so more than two axes are done two at a time.
  for (size_t last = axes; last > 0;) {
    const size_t first = last - std::min<size_t>(2, last);
    const ResolvedWindow part = part_of(window, first, last);
    Attributes attributes = attributes_of(part);
    attributes.set("kernel", part.kernel);
    Shape shape = x.shape();
    const std::span<const Dim> sizes = shape;
    const Value input = reshape(x, {product(sizes.first(first + 1)), last - first == 2 ? sizes[first + 1] : 1,
                                    sizes[last], product(sizes.subspan(last + 1))});
    std::copy(window.output.begin() + first, window.output.begin() + last, shape.begin() + first + 1);
    x = reshape(emit(x.module(), {.op = Op::kWindow, .fn = fn, .inputs = {input}, .attributes = std::move(attributes)}),
                shape);
    last = first;
  }
  return x;
}

Value add_bias(Value x, Value bias) { return bias ? x + require_shape(bias, {x.dim(-1)}, "bias") : x; }

Sizes kernel_of(Value x, Value weights, int64_t groups) {
  const Sizes shape = static_shape(weights, "the shape of its weights");
  if (weights.rank() != x.rank() || x.rank() < 2)
    reject("rank of the weights: expected {}, got {}", x.rank(), weights.rank());
  if (groups < 1 || shape[0] % groups != 0) reject("{} channels cannot be split into {} groups", shape[0], groups);
  return {shape.begin() + 1, shape.end() - 1};
}

/// The outputs of a transposed convolution at positions = `phase` modulo the stride are an ordinary convolution.
struct Phase {
  /// [groups, maps per group, taps..., channels per group]; absent if no tap reaches these outputs.
  Value weights;
  ResolvedWindow window;
};

Phase phase_of(Value weights, const ResolvedWindow& whole, const Sizes& skipped, int64_t number) {
  Phase phase{.weights = weights, .window = whole};
  for (size_t axis = whole.kernel.size(); axis-- > 0; number /= whole.strides[axis]) {
    const int64_t stride = whole.strides[axis];
    const int64_t dilation = whole.dilations[axis];
    const int64_t common = std::gcd(stride, dilation);
    int64_t first = 0;
    while (first < whole.kernel[axis] && first * dilation % stride != number % stride) ++first;
    if (first == whole.kernel[axis]) return {};
    const int64_t taps = (whole.kernel[axis] - 1 - first) / (stride / common) + 1;
    const int64_t last = first + (taps - 1) * (stride / common);
    phase.weights = slice(phase.weights, static_cast<int64_t>(axis) + 2, last, taps, -(stride / common));
    phase.window.kernel[axis] = taps;
    phase.window.strides[axis] = 1;
    phase.window.dilations[axis] = dilation / common;
    phase.window.before[axis] = last * dilation / stride - skipped[axis];
  }
  return phase;
}

/// [N, positions..., groups, phases, maps per group].
Value correlate_phases(Value x, const std::vector<Phase>& phases, const Shape& positions, int64_t groups,
                       const Dim& maps) {
  const auto run = [&](std::span<const Phase> alike) {
    Shape shape = result_shape(x, positions, groups);
    shape.insert(shape.end(), {std::ssize(alike), maps});
    if (!alike[0].weights) return full(x.module(), x.dtype(), shape, 0);
    Values parts;
    for (const Phase& phase : alike) parts.push_back(phase.weights);
    Shape filters(parts[0].shape().begin() + 1, parts[0].shape().end());
    filters[0] = filters[0] * groups * std::ssize(alike);
    return reshape(correlate(x, reshape(stack(parts, 1), filters), alike[0].window, groups), shape);
  };
  const bool are_alike = std::ranges::all_of(phases, [&](const Phase& phase) {
    return phase.weights && phase.window.kernel == phases[0].window.kernel &&
           phase.window.before == phases[0].window.before;
  });
  if (are_alike) return run(phases);
  Values results;
  for (const Phase& phase : phases) results.push_back(run({&phase, 1}));
  return concat(results, -2);
}

}  // namespace

ResolvedWindow resolve_window(Value x, const Sizes& kernel, const Window& window) {
  ResolvedWindow resolved = with_defaults(x, kernel, window);
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const Dim& size = x.shape()[axis + 1];
    const int64_t stride = resolved.strides[axis];
    Dim& before = resolved.before[axis];
    Dim output = ceil_div(size, stride);
    if (window.padding == Window::Padding::kExplicit) {
      const Dim room = size + before + resolved.after[axis] - span_of(resolved, axis);
      output = (window.rounding == Window::Rounding::kDown ? floor_div(room, stride) : ceil_div(room, stride)) + 1;
      if (window.rounding == Window::Rounding::kUpWithinInput)
        output = output - is_less(size + before - 1, (output - 1) * stride);
      require(x.module(), output, Relation::kAtLeast, 0, format("windows that fit along spatial axis {}", axis));
    } else {
      const Dim total = max((output - 1) * stride + span_of(resolved, axis) - size, 0);
      before = window.padding == Window::Padding::kSameUpper ? floor_div(total, 2) : ceil_div(total, 2);
      resolved.after[axis] = total - before;
    }
    resolved.output.push_back(output);
  }
  return resolved;
}

Value conv(Value x, Value weights, Value bias, const Window& window, int64_t groups) {
  const ResolvedWindow resolved = resolve_window(x, kernel_of(x, weights, groups), window);
  x = require_dim(x, -1, weights.dim(-1) * groups, "input channels");
  return add_bias(correlate(x, weights, resolved, groups), bias);
}

Value conv_transpose(Value x, Value weights, Value bias, const Window& window, const Shape& output, int64_t groups) {
  ResolvedWindow whole = with_defaults(x, kernel_of(x, weights, groups), window);
  const auto axes = static_cast<int64_t>(whole.kernel.size());
  if (std::ssize(output) != axes) reject("output sizes: expected {}, got {}", axes, output.size());
  x = require_dim(x, -1, weights.dim(0), "input channels");
  Sizes skipped;
  Sizes cropped;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t before = static_size(x.module(), whole.before[axis], "its padding");
    require(x.module(), output[axis], Relation::kAtLeast, 0, "size of the output");
    skipped.push_back(scalar::floor_div(before, whole.strides[axis]));
    cropped.push_back(scalar::mod(before, whole.strides[axis]));
    whole.output.push_back(ceil_div(output[axis] + cropped.back(), whole.strides[axis]));
  }
  Shape grouped = weights.shape();
  grouped[0] = floor_div(grouped[0], groups);
  grouped.insert(grouped.begin(), groups);
  const Dim maps = weights.dim(-1);
  weights = swap_axes(reshape(weights, grouped), 1, -1);
  std::vector<Phase> phases;
  for (int64_t number = 0; number < element_count(whole.strides); ++number)
    phases.push_back(phase_of(weights, whole, skipped, number));
  Value y = correlate_phases(x, phases, whole.output, groups, maps);
  if (bias) y = y + reshape(require_shape(bias, {maps * groups}, "bias"), {groups, 1, maps});

  // Interleave: [N, positions..., groups, phases..., maps] to [N, (position, phase)..., groups, maps].
  Shape spread = result_shape(x, whole.output, groups);
  spread.insert(spread.end(), whole.strides.begin(), whole.strides.end());
  spread.push_back(maps);
  Sizes order = {0};
  Shape merged;
  for (int64_t axis = 0; axis < axes; ++axis) {
    order.insert(order.end(), {1 + axis, 2 + axes + axis});
    merged.push_back(whole.output[axis] * whole.strides[axis]);
  }
  order.insert(order.end(), {1 + axes, 2 + 2 * axes});
  y = reshape(transpose(reshape(y, spread), order), result_shape(x, merged, maps * groups));
  for (int64_t axis = 0; axis < axes; ++axis) y = slice(y, axis + 1, cropped[axis], output[axis]);
  return y;
}

Value pool(Fn fn, Value x, const Sizes& kernel, const Window& window) {
  const ResolvedWindow resolved = resolve_window(x, kernel, window);
  Sizes spatial;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const bool is_whole = resolved.output[axis] == 1 && resolved.before[axis] == 0 && resolved.dilations[axis] == 1 &&
                          x.shape()[axis + 1] == kernel[axis];
    if (is_whole) spatial.push_back(static_cast<int64_t>(axis) + 1);
  }
  return spatial.size() == kernel.size() ? reduce(fn, x, spatial, kKeepDims) : fold_windows(fn, x, resolved);
}

Value average_pool(Value x, const Sizes& kernel, const Window& window, bool counts_padding) {
  const Value sum = pool(Fn::kAdd, widen(x), kernel, window);
  ResolvedWindow counted = resolve_window(x, kernel, window);
  Shape cells(x.rank(), 1);
  bool is_uniform = window.rounding == Window::Rounding::kDown;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    cells[axis + 1] = x.shape()[axis + 1];
    if (counts_padding)
      cells[axis + 1] = std::exchange(counted.before[axis], 0) + cells[axis + 1] + counted.after[axis];
    else is_uniform &= counted.before[axis] == 0 && counted.after[axis] == 0;
  }
  const Value count = is_uniform ? scalar_like(sum, Dim(element_count(kernel)))
                                 : fold_windows(Fn::kAdd, full(x.module(), sum.dtype(), cells, 1), counted);
  return cast(sum / count, x.dtype());
}

Value window_patches(Value x, const Sizes& kernel, const Window& window, Value fill) {
  const ResolvedWindow resolved = resolve_window(x, kernel, window);
  const auto axes = static_cast<int64_t>(kernel.size());
  Shape shape = result_shape(x, resolved.output, element_count(kernel));
  shape.push_back(x.dim(-1));
  for (int64_t axis = 0; axis < axes; ++axis) x = pad_to_reach(x, resolved, axis, fill);
  for (int64_t axis = axes; axis-- > 0;) {
    const Value starts =
        iota_along(x.module(), resolved.output[axis], 0, 2) * static_cast<double>(resolved.strides[axis]);
    const Value taps = iota(x.module(), kernel[axis]) * static_cast<double>(resolved.dilations[axis]);
    x = gather(x, starts + taps, axis + 1);
  }
  Sizes order = {0};
  for (const int64_t first : {1, 2}) {
    for (int64_t axis = 0; axis < axes; ++axis) order.push_back(first + 2 * axis);
  }
  order.push_back(-1);
  return reshape(transpose(x, order), shape);
}

}  // namespace camshaft::ops
