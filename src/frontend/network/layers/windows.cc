// Convolution, pooling and sampling.
#include <cmath>

#include "frontend/network/layer_call.h"
#include "ops/emit.h"
#include "ops/grid_sample.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/resize.h"
#include "ops/window.h"

namespace camshaft::network {
namespace {

using namespace layers;

void require_all_at_least(const Sizes& sizes, int64_t least, std::string_view subject) {
  for (const int64_t size : sizes) require_within(size, least, Module::kMaxSize, subject);
}

template <class Options>
void check_window(const Options& options, const Sizes& kernel) {
  if (kernel.empty()) reject("the window needs at least one axis");
  require_all_at_least(kernel, 1, "size of the window");
  require_all_at_least(options.stride, 1, "stride");
  require_all_at_least(options.pre_padding, 0, "pre_padding");
  require_all_at_least(options.post_padding, 0, "post_padding");
}

void default_to(Sizes& sizes, size_t count, int64_t value) {
  if (sizes.empty()) sizes.assign(count, value);
}

template <class Options>
void complete_window(Options& options, size_t axes) {
  default_to(options.stride, axes, 1);
  default_to(options.pre_padding, axes, 0);
  default_to(options.post_padding, axes, 0);
}

template <class Options>
ops::Window window_of(const Options& options, const Sizes& kernel, const Sizes& dilation) {
  for (const auto& [name, sizes] :
       {std::pair("stride", options.stride), std::pair("dilation", dilation),
        std::pair("pre_padding", options.pre_padding), std::pair("post_padding", options.post_padding)}) {
    if (sizes.size() != kernel.size()) reject("length of {}: expected {}, got {}", name, kernel.size(), sizes.size());
  }
  ops::Window window{options.stride, dilation, to_shape(options.pre_padding), to_shape(options.post_padding)};
  if (options.padding_mode == PaddingMode::kExplicitRoundUp) window.rounding = ops::Window::Rounding::kUp;
  if (options.padding_mode == PaddingMode::kSameUpper) window.padding = ops::Window::Padding::kSameUpper;
  if (options.padding_mode == PaddingMode::kSameLower) window.padding = ops::Window::Padding::kSameLower;
  return window;
}

/// Applies `filter`, which takes and gives [N, spatial..., C], to [leading..., C, spatial...].
Value channels_last(Value x, size_t spatial_rank, const std::function<Value(Value)>& filter) {
  const int leading = x.rank() - static_cast<int>(spatial_rank) - 1;
  if (leading < 0) reject("rank of input 0: expected at least {}, got {}", spatial_rank + 1, x.rank());
  Shape shape(x.shape().begin(), x.shape().begin() + leading);
  Shape batched = {product(shape)};
  batched.insert(batched.end(), x.shape().begin() + leading, x.shape().end());
  const Value result = ops::move_axis(filter(ops::move_axis(ops::reshape(x, batched), 1, -1)), -1, 1);
  shape.insert(shape.end(), result.shape().begin() + 1, result.shape().end());
  return ops::reshape(result, shape);
}

/// From an input or else from weights, in x's type.
Value operand(const LayerCall& call, size_t input, std::string_view role, const Tensor& weights, const Sizes& shape) {
  const Value given = call.optional_input(input);
  const Value value =
      given ? ops::require_shape(given, to_shape(shape), format("the {}", role)) : call.weights(role, weights, shape);
  return value ? ops::cast(value, call.input(0).dtype()) : value;
}

/// Works out where a deconvolution's output starts, and gives its sizes.
Shape trim_deconvolution(Value x, const Sizes& kernel, ops::Window& window) {
  Shape output;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Dim span = Dim(window.dilations[axis]) * (kernel[axis] - 1) + 1;
    if (window.padding != ops::Window::Padding::kExplicit) {
      const Dim trimmed = max(span - stride, 0);
      const bool is_upper = window.padding == ops::Window::Padding::kSameUpper;
      window.before[axis] = is_upper ? floor_div(trimmed, 2) : ceil_div(trimmed, 2);
      window.after[axis] = trimmed - window.before[axis];
    }
    output.push_back((x.dim(1 + axis) - 1) * stride + span - window.before[axis] - window.after[axis]);
    ops::require(x.module(), output.back(), Relation::kAtLeast, 0, format("output size of spatial axis {}", axis));
  }
  return output;
}

template <class Options>
Value convolve(const Options& options, const LayerCall& call, Value x) {
  constexpr bool kIsTransposed = Options::kKind == LayerKind::kDeconvolution;
  if (!x.dim(-1).is_constant()) reject("the number of input channels must be fixed when building");
  const int64_t channels = x.dim(-1).value();
  const int64_t maps = options.num_output_maps;
  const int64_t groups = options.num_groups;
  if (channels % groups != 0 || maps % groups != 0) {
    reject("{} groups must divide both {} input channels and {} output maps", groups, channels, maps);
  }
  Sizes shape = kIsTransposed ? Sizes{channels, maps / groups} : Sizes{maps, channels / groups};
  shape.insert(shape.end(), options.kernel_size.begin(), options.kernel_size.end());
  const Value kernel = operand(call, 1, "kernel", options.kernel, shape);
  if (!kernel) reject("the kernel is given neither as weights nor as input 1");
  const Value bias = operand(call, 2, "bias", options.bias, {maps});

  ops::Window window = window_of(options, options.kernel_size, options.dilation);
  if (!kIsTransposed) return ops::conv(x, ops::move_axis(kernel, 1, -1), bias, window, groups);
  const Shape output = trim_deconvolution(x, options.kernel_size, window);
  return ops::conv_transpose(x, ops::move_axis(kernel, 1, -1), bias, window, output, groups);
}

template <class Options>
LayerTraits<Options> convolution_traits(std::string_view name) {
  return {
      .name = name,
      .inputs = 3,
      .fields = {field<&Options::num_output_maps>("num_output_maps"), field<&Options::kernel_size>("kernel_size"),
                 field<&Options::kernel>("kernel", 1), field<&Options::bias>("bias", 2),
                 field<&Options::stride>("stride"), field<&Options::dilation>("dilation"),
                 field<&Options::pre_padding>("pre_padding"), field<&Options::post_padding>("post_padding"),
                 choice<&Options::padding_mode, PaddingMode::kSameLower>("padding_mode"),
                 field<&Options::num_groups>("num_groups")},
      .check =
          [](const Options& options) {
            check_window(options, options.kernel_size);
            require_all_at_least(options.dilation, 1, "dilation");
            require_all_at_least({options.num_output_maps}, 1, "num_output_maps");
            require_all_at_least({options.num_groups}, 1, "num_groups");
          },
      .complete =
          [](Options& options, const RankQuery&) {
            complete_window(options, options.kernel_size.size());
            default_to(options.dilation, options.kernel_size.size(), 1);
          },
      .lower =
          [](const Options& options, const LayerCall& call) {
            return Values{channels_last(call.float_input(0), options.kernel_size.size(),
                                        [&](Value x) { return convolve(options, call, x); })};
          },
  };
}

const Registration<Convolution> kConvolution(convolution_traits<Convolution>("Convolution"));
const Registration<Deconvolution> kDeconvolution(convolution_traits<Deconvolution>("Deconvolution"));

Value pool(const Pooling& options, Value x) {
  const Sizes& kernel = options.window_size;
  const ops::Window window = window_of(options, kernel, Sizes(kernel.size(), 1));
  if (options.type == PoolingType::kMax) return ops::pool(Fn::kMax, x, kernel, window);
  const Value average = ops::average_pool(x, kernel, window, !options.average_count_excludes_padding);
  if (options.type == PoolingType::kAverage) return average;
  const Value largest = ops::widen(ops::pool(Fn::kMax, x, kernel, window));
  return ops::cast(largest * (1 - options.blend_factor) + ops::widen(average) * options.blend_factor, x.dtype());
}

Values lower_pooling(const Pooling& options, const LayerCall& call) {
  const Value x = options.type == PoolingType::kMax ? call.input(0) : call.float_input(0);
  return {channels_last(x, options.window_size.size(), [&](Value image) { return pool(options, image); })};
}

void check_pooling(const Pooling& options) {
  check_window(options, options.window_size);
  require_within(options.blend_factor, 0, 1, "blend_factor");
}

const Registration<Pooling> kPooling({
    .name = "Pooling",
    .fields = {choice<&Pooling::type, PoolingType::kMaxAverageBlend>("type"),
               field<&Pooling::window_size>("window_size"), field<&Pooling::stride>("stride"),
               field<&Pooling::pre_padding>("pre_padding"), field<&Pooling::post_padding>("post_padding"),
               choice<&Pooling::padding_mode, PaddingMode::kSameLower>("padding_mode"),
               field<&Pooling::blend_factor>("blend_factor"),
               field<&Pooling::average_count_excludes_padding>("average_count_excludes_padding")},
    .check = check_pooling,
    .complete = [](Pooling& options, const RankQuery&) { complete_window(options, options.window_size.size()); },
    .lower = lower_pooling,
});

ops::Interpolation interpolation_of(InterpolationMode mode) {
  constexpr ops::Interpolation kModes[] = {ops::Interpolation::kNearest, ops::Interpolation::kLinear,
                                           ops::Interpolation::kCubic};
  return kModes[static_cast<int>(mode)];
}

void check_resize(const Resize& options) {
  if (options.shape && options.scales) reject("shape and scales cannot both be set");
  if (options.shape) require_all_at_least(*options.shape, 0, "shape");
  for (const double scale : options.scales.value_or(std::vector<double>())) {
    if (!(scale > 0 && std::isfinite(scale))) reject("scales: expected positive numbers, got {}", scale);
  }
}

Shape resized_shape(const Resize& options, const LayerCall& call) {
  const Value x = call.input(0);
  if (!options.scales) return call.sizes(1, options.shape).value_or(x.shape());
  if (options.scales->size() != x.shape().size()) {
    reject("length of scales: expected {}, got {}", x.rank(), options.scales->size());
  }
  Shape shape;
  for (const double scale : *options.scales) {
    shape.push_back(ops::scaled_size(x.dim(std::ssize(shape)), ops::scalar(call.module(), DType::kF32, scale)));
  }
  return shape;
}

Values lower_resize(const Resize& options, const LayerCall& call) {
  using Coordinates = ops::Resize::Coordinates;
  using Rounding = ops::Resize::Rounding;
  constexpr Coordinates kCoordinates[] = {Coordinates::kAlignCorners, Coordinates::kAsymmetric,
                                          Coordinates::kHalfPixel};
  constexpr Rounding kRoundings[] = {Rounding::kHalfUp, Rounding::kHalfDown, Rounding::kFloor, Rounding::kCeil};
  const Value x = call.input(0);
  std::vector<ops::ResizeAxis> axes;
  for (const Dim& size : resized_shape(options, call)) axes.push_back({.axis = std::ssize(axes), .size = size});
  if (axes.size() != x.shape().size()) reject("length of the shape: expected {}, got {}", x.rank(), axes.size());
  return {ops::resize(x, axes,
                      {.mode = interpolation_of(options.resize_mode),
                       .coordinates = kCoordinates[static_cast<int>(options.coordinate_transformation)],
                       .rounding = kRoundings[static_cast<int>(options.nearest_rounding)],
                       .single_cell_reads_start = options.selector_for_single_pixel == ResizeSelector::kUpper,
                       .cubic_coefficient = options.cubic_coeff,
                       .excludes_outside = options.exclude_outside})};
}

const Registration<Resize> kResize({
    .name = "Resize",
    .inputs = 2,
    .shape_inputs = {1},
    .fields = {field<&Resize::shape>("shape", 1), field<&Resize::scales>("scales", 1),
               choice<&Resize::resize_mode, InterpolationMode::kCubic>("resize_mode"),
               choice<&Resize::coordinate_transformation, ResizeCoordinates::kHalfPixel>("coordinate_transformation"),
               choice<&Resize::selector_for_single_pixel, ResizeSelector::kUpper>("selector_for_single_pixel"),
               choice<&Resize::nearest_rounding, ResizeRounding::kCeil>("nearest_rounding"),
               field<&Resize::cubic_coeff>("cubic_coeff"), field<&Resize::exclude_outside>("exclude_outside")},
    .check = check_resize,
    .lower = lower_resize,
});

void check_grid_sample(const GridSample& options) {
  if (options.sample_mode < SampleMode::kClamp) reject("sample_mode: expected clamp, fill or reflect");
}

Values lower_grid_sample(const GridSample& options, const LayerCall& call) {
  ops::GridSample sampling{.mode = interpolation_of(options.interpolation_mode),
                           .align_corners = options.align_corners};
  if (options.sample_mode == SampleMode::kClamp) sampling.padding = ops::GridSample::Padding::kBorder;
  if (options.sample_mode == SampleMode::kReflect) sampling.padding = ops::GridSample::Padding::kReflection;
  return {ops::grid_sample(call.input(0), call.input(1), sampling)};
}

const Registration<GridSample> kGridSample({
    .name = "GridSample",
    .required_inputs = 2,
    .fields = {choice<&GridSample::interpolation_mode, InterpolationMode::kCubic>("interpolation_mode"),
               choice<&GridSample::sample_mode, SampleMode::kReflect>("sample_mode"),
               field<&GridSample::align_corners>("align_corners")},
    .check = check_grid_sample,
    .lower = lower_grid_sample,
});

}  // namespace
}  // namespace camshaft::network
