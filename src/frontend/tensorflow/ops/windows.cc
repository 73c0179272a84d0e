#include "frontend/tensorflow/call.h"
#include "ops/window.h"
#include "reference/evaluator.h"

namespace camshaft::tf {
namespace {

using namespace ops;

/// Reads a node's attributes, which follow the order of its data's axes, in channels-last terms.
class Layout {
 public:
  Layout(const Call& call, int rank) : call_(call), rank_(rank), channels_(rank - 1) {
    const std::string order = call.find("data_format") != nullptr ? call.text("data_format") : "";
    if (order == "NCHW" || order == "NCDHW" || order == "CHANNELS_FIRST") channels_ = 1;
    else if (!is_among(order, "NHWC NDHWC CHANNELS_LAST") && !order.empty())
      fail(Code::kUnimplemented, "the data format '{}' is not supported", order);
    if (rank < 3) reject("rank of the input: expected at least 3, got {}", rank);
  }

  Value input(size_t index) const { return move_axis(call_.ranked(index, rank_), channels_, -1); }
  Value output(Value y) const { return move_axis(y, -1, channels_); }

  /// The spatial entries of a list with `width` for each axis.
  template <class List>
  List spatial(const List& all, std::string_view name, int width = 1) const {
    if (all.size() != rank_ * width) reject("length of '{}': expected {}, got {}", name, rank_ * width, all.size());
    const auto first = all.begin() + (channels_ == 1 ? 2 : 1) * width;
    return {first, first + (rank_ - 2) * width};
  }

  /// For a list whose batch and channel entries must be 1.
  Sizes steps(const Sizes& all, std::string_view name) const {
    const Sizes steps = spatial(all, name);
    if (all[0] != 1 || all[channels_] != 1)
      fail(Code::kUnimplemented, "'{}' must be 1 on the batch and channel axes", name);
    return steps;
  }
  Sizes steps(std::string_view name) const { return steps(call_.integers(name), name); }

  Window window(Sizes strides) const {
    Window window{.strides = std::move(strides)};
    for (const std::string_view name : {"dilations", "rates"}) {
      if (call_.find(name) != nullptr && !call_.integers(name).empty()) window.dilations = steps(name);
    }
    const int padding = call_.choice("padding", {"VALID", "SAME", "EXPLICIT"});
    if (padding == 1) window.padding = Window::Padding::kSameUpper;
    if (padding != 2) return window;
    for (int i = 0; const int64_t amount : spatial(call_.integers("explicit_paddings"), "explicit_paddings", 2)) {
      (i++ % 2 == 0 ? window.before : window.after).emplace_back(amount);
    }
    return window;
  }
  Window window() const { return window(steps("strides")); }

 private:
  const Call& call_;
  int rank_;
  int channels_;
};

int rank_of(const Call& call) {
  return call.op().find("3D") != std::string::npos || call.op() == "ExtractVolumePatches" ? 5 : 4;
}

Sizes kernel_of(Value filter) {
  const Sizes shape = static_shape(filter, "the filter's shape");
  return {shape.begin(), shape.end() - 2};
}

Value apply_weights(const Call& call, const Layout& layout, Value weights, int64_t groups) {
  Window window = layout.window();
  const Value x = layout.input(0), y = conv(x, weights, {}, window, groups);
  const auto is_plain = [](const Sizes& steps) { return element_count(steps) == 1; };
  const Blocked* blocked = call.lowering().find_blocks(x);
  if (blocked != nullptr && blocked->block.back() == 1 && call.text("padding") == "VALID" && is_plain(window.strides) &&
      is_plain(window.dilations)) {
    window.dilations.assign(blocked->block.begin() + 1, blocked->block.end() - 1);
    call.lowering().note_blocks(y, {conv(blocked->whole, weights, {}, window, groups), blocked->block});
  }
  return layout.output(y);
}

Value convolve(const Call& call) {
  const int rank = call.op() == "Conv" ? call[1].rank() : rank_of(call);
  const Layout layout(call, rank);
  const Value x = layout.input(0), filter = call.ranked(1, rank);
  const Dim groups = floor_div(x.dim(-1), filter.dim(-2));
  return apply_weights(call, layout, move_axis(filter, -1, 0),
                       static_size(call.module(), groups, "the number of channels"));
}

/// With one group for each channel of the input.
std::pair<Value, int64_t> depthwise_weights(const Call& call) {
  const Sizes shape = static_shape(call.ranked(1, 4), "the filter's shape");
  return {move_axis(reshape(call[1], {shape[0], shape[1], 1, shape[2] * shape[3]}), -1, 0), shape[2]};
}

Value convolve_depthwise(const Call& call) {
  const auto [weights, groups] = depthwise_weights(call);
  return apply_weights(call, Layout(call, 4), weights, groups);
}

/// The gradient of a convolution by its input, which is how transposed convolutions are spelt.
Value convolve_backward(const Call& call) {
  const int rank = rank_of(call);
  const Layout layout(call, rank);
  const Value filter = call.ranked(1, rank);
  Shape sizes = call.op() == "Conv3DBackpropInput" ? call[0].shape() : call.dims(0);
  if (std::ssize(sizes) != rank - 2) sizes = layout.spatial(sizes, "input_sizes");
  Window window = layout.window();
  const Value y = layout.input(2);
  const ResolvedWindow forward =
      resolve_window(zeros(call.module(), y.dtype(), joined(joined({1}, sizes), {1})), kernel_of(filter), window);
  window.before = forward.before;
  const Value checked =
      require_shape(y, joined(joined({y.dim(0)}, forward.output), {y.dim(-1)}), call.describe_input(2));
  if (!call.op().starts_with("Depthwise"))
    return layout.output(conv_transpose(checked, move_axis(filter, -1, 0), {}, window, sizes));
  const auto [weights, groups] = depthwise_weights(call);
  return layout.output(conv_transpose(checked, weights, {}, window, sizes, groups));
}

Value max_pool(const Call& call) {
  const Layout layout(call, rank_of(call));
  const bool has_inputs = call.has_input(2);
  const Sizes kernel = layout.steps(has_inputs ? call.static_integers(1) : call.integers("ksize"), "ksize");
  const Sizes strides = layout.steps(has_inputs ? call.static_integers(2) : call.integers("strides"), "strides");
  return layout.output(pool(Fn::kMax, layout.input(0), kernel, layout.window(strides)));
}

Value mean_pool(const Call& call) {
  const Layout layout(call, rank_of(call));
  return layout.output(average_pool(layout.input(0), layout.steps("ksize"), layout.window(), /*counts_padding=*/false));
}

Value lowest_of(Value x) { return constant(x.module(), reference::identity_of(Fn::kMax, x.dtype())); }

Values max_pool_with_positions(const Call& call) {
  const Layout layout(call, 4);
  const Value x = layout.input(0), largest = max_pool(call);
  Shape counted = x.shape();
  if (!call.flag("include_batch_in_index")) counted[0] = 1;
  const Value positions = broadcast_to(reshape(iota(call.module(), product(counted)), counted), x.shape());
  const Value nowhere = integer_scalar(call.module(), DType::kI64, Dim::kHighest);
  const Value cells = window_patches(x, layout.steps("ksize"), layout.window(), lowest_of(x));
  const Value candidates = window_patches(positions, layout.steps("ksize"), layout.window(), nowhere);
  const Value winners = where(equal(cells, unsqueeze(largest, {3})) | ~equal(cells, cells), candidates, nowhere);
  return {largest, cast(reduce(Fn::kMin, winners, {3}, kDropDims), call.dtype("Targmax"))};
}

Value dilate(const Call& call) {
  const Layout layout(call, 4);
  const Value x = layout.input(0);
  const Sizes shape = static_shape(call.ranked(1, 3), "the filter's shape");
  const Value cells = window_patches(x, {shape[0], shape[1]}, layout.window(), lowest_of(x));
  return reduce_max(cells + flatten_to_matrix(call[1], 2), {3}, kDropDims);
}

Value extract_patches(const Call& call) {
  const Layout layout(call, rank_of(call));
  const Value cells =
      window_patches(layout.input(0), layout.steps("ksizes"), layout.window(), scalar_like(call[0], 0.0));
  return reshape(cells, joined(sub_shape(cells.shape(), 0, cells.rank() - 2), {cells.dim(-2) * cells.dim(-1)}));
}

constexpr Definition kDefinitions[] = {
    {"Conv",
     "input:T filter:T -> output:T; strides:list(int) padding:string explicit_paddings:list(int)=[] "
     "data_format='CHANNELS_LAST' dilations:list(int)=[] batch_dims=1 groups=1",
     convolve},
    {"Conv2D",
     "input:T filter:T -> output:T; strides:list(int) padding:string explicit_paddings:list(int)=[] data_format='NHWC' "
     "dilations=[1,1,1,1]",
     convolve},
    {"Conv3D",
     "input:T filter:T -> output:T; strides:list(int) padding:string data_format='NDHWC' dilations=[1,1,1,1,1]",
     convolve},
    {"DepthwiseConv2dNative",
     "input:T filter:T -> output:T; strides:list(int) padding:string explicit_paddings:list(int)=[] data_format='NHWC' "
     "dilations=[1,1,1,1]",
     convolve_depthwise},
    {"Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput",
     "input_sizes:Int32 filter:T out_backprop:T -> output:T; strides:list(int) padding:string "
     "explicit_paddings:list(int)=[] data_format='NHWC' dilations=[1,1,1,1]",
     convolve_backward},
    {"Conv3DBackpropInput",
     "input:T filter:T out_backprop:T -> output:T; strides:list(int) padding:string dilations=[1,1,1,1,1]",
     convolve_backward},
    {"Conv3DBackpropInputV2",
     "input_sizes:Tshape filter:T out_backprop:T -> output:T; strides:list(int) padding:string data_format='NDHWC' "
     "dilations=[1,1,1,1,1] Tshape=Int32",
     convolve_backward},
    {"MaxPool",
     "input:T -> output:T; T=Float ksize:list(int) strides:list(int) padding:string explicit_paddings:list(int)=[] "
     "data_format='NHWC'",
     max_pool},
    {"MaxPoolV2", "input:T ksize:Int32 strides:Int32 -> output:T; T=Float padding:string data_format='NHWC'", max_pool},
    {"MaxPool3D", "input:T -> output:T; ksize:list(int) strides:list(int) padding:string data_format='NDHWC'",
     max_pool},
    {"AvgPool", "value:T -> output:T; ksize:list(int) strides:list(int) padding:string data_format='NHWC'", mean_pool},
    {"AvgPool3D", "input:T -> output:T; ksize:list(int) strides:list(int) padding:string data_format='NDHWC'",
     mean_pool},
    {"MaxPoolWithArgmax",
     "input:T -> output:T argmax:Targmax; ksize:list(int) strides:list(int) Targmax=Int64 padding:string "
     "include_batch_in_index=false",
     max_pool_with_positions},
    {"Dilation2D", "input:T filter:T -> output:T; strides:list(int) rates:list(int) padding:string", dilate},
    {"ExtractImagePatches", "images:T -> patches:T; ksizes:list(int) strides:list(int) rates:list(int) padding:string",
     extract_patches},
    {"ExtractVolumePatches", "input:T -> patches:T; ksizes:list(int) strides:list(int) padding:string",
     extract_patches},
};
const Registration kRegistration("Convolution and pooling", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
