#include "passes/lowering.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ops/math.h"
#include "ops/sources.h"
#include "passes/lower_products.h"
#include "passes/step_builder.h"
#include "passes/view.h"

namespace camshaft {
namespace {

using Kind = Instruction::Kind;

/// Reads `view` at the indices of `shape`, repeating it along axes that are of size 1, now or at run time.
View stretched(View view, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (view.shape[axis] != shape[axis]) view.strides[axis] = view.strides[axis] * clamp(view.shape[axis] - 1, 0, 1);
  }
  view.shape = shape;
  return view;
}

bool is_row_major(const View& view) { return std::ranges::is_sorted(memory_order(view)); }

View with_capacity(BufferId buffer, const Shape& shape, int axis, const Dim& capacity) {
  Shape room = shape;
  room[axis] = capacity;
  return {dense_view(buffer, room), shape};
}

class Lowering {
 public:
  Lowering(const SegmentSpec& spec, const SupportQuery& support)
      : spec_(spec), support_(support), steps_(result_.schedule) {
    for (const Value output : spec.outputs) output_ids_.insert(output.id());
    for (const Alias& alias : spec.aliases) aliases_[alias.input.id()] = aliases_[alias.output.id()] = &alias;
  }

  LoweredSegment run() && {
    find_growing_concats();
    find_values_bound_for_outputs();
    for (const Node* node : spec_.nodes) {
      if (!is_free_to_recompute(node->result())) lower(*node);
    }
    for (const Value output : spec_.outputs) result_.outputs.push_back(output_buffer(output));
    result_.views = std::move(views_);
    return std::move(result_);
  }

 private:
  struct Series {
    const Node* last = nullptr;
    std::optional<View> whole;
  };
  struct Growth {
    std::shared_ptr<Series> series;
    /// How many of a concat's inputs the one before it has put in place.
    size_t stored_parts = 0;
  };

  Buffer& buffer_of(const View& view) { return result_.schedule.buffers[view.buffer]; }

  const Alias* alias_of(Value value) const {
    const auto found = aliases_.find(value.id());
    return found == aliases_.end() ? nullptr : found->second;
  }

  /// A new buffer for an input or output of the segment, or for a value whose layout is then `order`.
  View allocate(Value value, const Sizes& order) {
    const Alias* alias = alias_of(value);
    if (alias == nullptr || !alias->axis) {
      return output_ids_.contains(value.id()) ? steps_.allocate(value.dtype(), value.shape())
                                              : steps_.allocate(value.dtype(), value.shape(), order);
    }
    const Dim& capacity = value == alias->input ? alias->input_capacity : alias->output_capacity;
    Shape room = value.shape();
    room[*alias->axis] = capacity;
    return with_capacity(steps_.allocate(value.dtype(), room).buffer, value.shape(), *alias->axis, capacity);
  }

  View view_of(Value value) {
    if (const auto found = views_.find(value.id()); found != views_.end()) return found->second;
    if (is_free_to_recompute(value)) return views_[value.id()] = lower_single(value.node());
    View view = allocate(value, ops::all_axes(value.rank()));
    buffer_of(view).kind = Buffer::Kind::kInput;
    result_.inputs.emplace_back(value, view.buffer);
    return views_[value.id()] = view;
  }

  BufferId output_buffer(Value value) {
    steps_.set_origin(value.node().origin);
    View view = view_of(value);
    const bool is_whole = view.buffer != StepBuilder::kPositions && buffer_of(view).kind == Buffer::Kind::kTemporary &&
                          view.offset == 0 && is_dense(view) && buffer_of(view).elements == product(view.shape);
    if (!is_whole && alias_of(value) == nullptr) view = steps_.copied(view);
    buffer_of(view).kind = Buffer::Kind::kOutput;
    return view.buffer;
  }

  void lower(const Node& node) {
    steps_.set_origin(node.origin);
    if (node.op == Op::kComposite) return lower_composite(node);
    std::vector<Step>& steps = result_.schedule.steps;
    const size_t first = steps.size();
    views_[node.result().id()] = lower_single(node);
    for (size_t i = first; i < steps.size(); ++i) {
      if (steps[i].kind == Step::Kind::kLoop) steps[i].result_shape = node.types[0].shape;
    }
  }

  View lower_single(const Node& node) {
    const Value result = node.result();
    const Attributes& attributes = node.attributes;
    std::vector<View> inputs;
    for (const Value input : node.inputs) inputs.push_back(view_of(input));
    switch (node.op) {
      case Op::kConstant:
        return steps_.constant(attributes.tensor("value"));
      case Op::kIota:
        return converted(dense_view(StepBuilder::kPositions, result.shape()), result);
      case Op::kSizes:
        return lower_sizes(node);
      case Op::kElementwise:
        return lower_elementwise(node, inputs);
      case Op::kCast:
        return converted(inputs[0], result);
      case Op::kReduce:
        return lower_reduce(node, inputs[0]);
      case Op::kScan:
        return lower_scan(node, inputs[0]);
      case Op::kMatMul:
      case Op::kConv:
      case Op::kWindow:
        return lower_product(node, inputs);
      case Op::kReshape:
        return steps_.reshaped(inputs[0], result.shape());
      case Op::kTranspose:
        return transpose(inputs[0], attributes.integers("order"));
      case Op::kSlice:
        return lower_slice(node, inputs[0]);
      case Op::kBroadcast:
        return stretched(inputs[0], result.shape());
      case Op::kPad:
        return steps_.padded(inputs[0], attributes.dims("before"), attributes.dims("after"), inputs[1]);
      case Op::kConcat:
        return lower_concat(node, inputs);
      case Op::kGather:
        return lower_gather(node, steps_.in_memory(inputs[0]), inputs[1]);
      case Op::kScatter:
        return lower_scatter(node, inputs);
      case Op::kSort:
        return lower_sort(node, inputs[0]);
      default:
        fail(Code::kInternal, "{} cannot be part of a segment", operation_name(node));
    }
  }

  /// The memory order of the operand that says most about it.
  Sizes order_like(const std::vector<View>& operands) const {
    const auto weight = [&](const View& view) {
      int moving = 0;
      for (size_t axis = 0; axis < view.shape.size(); ++axis)
        moving += view.shape[axis] != 1 && view.strides[axis] != 0;
      const bool is_computed = view.buffer != StepBuilder::kPositions &&
                               result_.schedule.buffers[view.buffer].kind == Buffer::Kind::kTemporary;
      return std::pair(moving, is_computed);
    };
    return memory_order(*std::ranges::max_element(operands, {}, weight));
  }

  View converted(const View& view, Value result) {
    if (steps_.dtype_of(view) == result.dtype()) return view;
    View target = allocate(result, memory_order(view));
    Loop loop{.sizes = view.shape};
    const int value = StepBuilder::cast(loop, steps_.load(loop, view), result.dtype());
    steps_.store(std::move(loop), value, target);
    return target;
  }

  View lower_sizes(const Node& node) {
    const Shape& values = node.attributes.dims("values");
    const Shape& shape = node.types[0].shape;
    if (values.size() == 1)
      return converted({{StepBuilder::kPositions, Shape(shape.size(), 0), values[0]}, shape}, node.result());
    const View row = steps_.allocate(DType::kI64, {std::ssize(values)});
    for (int64_t i = 0; i < std::ssize(values); ++i)
      steps_.copy({{StepBuilder::kPositions, {0}, values[i]}, {1}}, narrowed(row, 0, i, 1));
    return converted(dense_view(row.buffer, shape), node.result());
  }

  View lower_elementwise(const Node& node, const std::vector<View>& inputs) {
    View target = allocate(node.result(), order_like(inputs));
    Loop loop{.sizes = target.shape};
    Instruction apply{.kind = Kind::kApply, .dtype = node.types[0].dtype, .fn = node.fn};
    for (size_t i = 0; i < inputs.size(); ++i) apply.operands[i] = steps_.load(loop, inputs[i]);
    const int value = StepBuilder::append(loop, apply);
    steps_.store(std::move(loop), value, target);
    return target;
  }

  /// A fold of a few elements, such as a complex number's two parts, costs less as elementwise operations on slices.
  static bool is_short_fold(const Node& node) {
    constexpr int64_t kMaxLength = 4;
    constexpr int64_t kFewestRows = 256;
    const Sizes& axes = node.attributes.integers("axes");
    if (axes.size() != 1 || !accepts(node.fn, node.types[0].dtype) || product(node.types[0].shape).hint() < kFewestRows)
      return false;
    const Dim& length = node.inputs[0].dim(axes[0]);
    return length.is_constant() && length.value() >= 1 && length.value() <= kMaxLength;
  }

  View lower_short_fold(const Node& node, const View& input) {
    View target = allocate(node.result(), memory_order(input));
    const auto axis = static_cast<size_t>(node.attributes.integers("axes")[0]);
    Loop loop{.sizes = target.shape};
    int total = steps_.load(loop, narrowed(input, axis, 0, 1));
    for (int64_t i = 1; i < input.shape[axis].value(); ++i) {
      const int next = steps_.load(loop, narrowed(input, axis, i, 1));
      total = StepBuilder::append(
          loop, {.kind = Kind::kApply, .dtype = node.types[0].dtype, .fn = node.fn, .operands = {total, next, -1}});
    }
    steps_.store(std::move(loop), total, target);
    return target;
  }

  View lower_reduce(const Node& node, const View& input) {
    if (is_short_fold(node)) return lower_short_fold(node, input);
    View target = allocate(node.result(), memory_order(input));
    const Sizes& axes = node.attributes.integers("axes");
    Sizes order = ops::all_axes(node.result().rank());
    std::stable_partition(order.begin(), order.end(),
                          [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
    const View rows = transpose(input, order);
    Loop loop{.sizes = rows.shape, .inner_axes = static_cast<int>(axes.size())};
    const int value = StepBuilder::append(loop, {.kind = Kind::kReduce,
                                                 .dtype = node.types[0].dtype,
                                                 .fn = node.fn,
                                                 .operands = {steps_.load(loop, rows), -1, -1}});
    steps_.store(std::move(loop), value, transpose(stretched(target, input.shape), order));
    return target;
  }

  View lower_scan(const Node& node, const View& input) {
    const std::span<const Dim> shape = input.shape;
    const auto axis = static_cast<size_t>(node.attributes.integer("axis"));
    const Shape lines = {product(shape.first(axis)), shape[axis], product(shape.subspan(axis + 1))};
    View target = steps_.allocate(node.types[0].dtype, input.shape);
    const View source = steps_.dense(input);
    steps_.add({.kind = Step::Kind::kScan,
                .node = &node,
                .inputs = {{{source.buffer, dense_strides(lines), source.offset}, lines}},
                .outputs = {dense_view(target.buffer, lines)}});
    return target;
  }

  View lower_sort(const Node& node, const View& input) {
    const Dim rows = product(std::span(input.shape).first(input.shape.size() - 1));
    View target = steps_.allocate(DType::kI64, node.types[0].shape);
    const View source = steps_.dense(input);
    steps_.add({.kind = Step::Kind::kSort,
                .node = &node,
                .inputs = {{{source.buffer, {input.shape.back(), 1}, source.offset}, {rows, input.shape.back()}}},
                .outputs = {dense_view(target.buffer, {rows, target.shape.back()})}});
    return target;
  }

  static View lower_slice(const Node& node, View view) {
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      view = narrowed(view, axis, node.attributes.dims("starts")[axis], node.types[0].shape[axis]);
      view.strides[axis] = view.strides[axis] * node.attributes.dims("steps")[axis];
    }
    return view;
  }

  /// Finds the concats that only append to an earlier one, as in a DenseNet. All of such a series share the buffer of
  /// its last, so that each part is stored once.
  void find_growing_concats() {
    std::unordered_map<int, const Node*> by_first_input;
    for (const Node* node : spec_.nodes) {
      if (node->op != Op::kConcat || alias_of(node->result()) != nullptr || output_ids_.contains(node->result().id()))
        continue;
      const Value first = node->inputs[0];
      const Node* earlier = std::exchange(by_first_input[first.id()], node);
      const bool repeats =
          earlier != nullptr && std::ranges::mismatch(earlier->inputs, node->inputs).in1 == earlier->inputs.end();
      const auto base = growths_.find(repeats ? earlier : &first.node());
      Growth growth{std::make_shared<Series>()};
      if (base != growths_.end() && base->second.series->last == base->first &&
          base->first->attributes.integer("axis") == node->attributes.integer("axis")) {
        growth = {base->second.series, repeats ? earlier->inputs.size() : 1};
      }
      growth.series->last = node;
      growths_[node] = std::move(growth);
    }
  }

  View lower_concat(const Node& node, const std::vector<View>& parts) {
    const auto found = growths_.find(&node);
    const Growth growth = found != growths_.end() ? found->second : Growth{std::make_shared<Series>(Series{&node})};
    std::optional<View>& whole = growth.series->whole;
    if (!whole) whole = allocate(growth.series->last->result(), order_like(parts));
    const auto axis = static_cast<size_t>(node.attributes.integer("axis"));
    Dim start = 0;
    for (size_t i = 0; i < parts.size(); start = start + parts[i++].shape[axis]) {
      if (i < growth.stored_parts) continue;
      steps_.copy(parts[i], narrowed(*whole, axis, start, parts[i].shape[axis]),
                  i == 0 && alias_of(node.result()) != nullptr);
    }
    return {*whole, node.types[0].shape};
  }

  /// Finds the values that only loops read, on the way to an output, which is row-major.
  void find_values_bound_for_outputs() {
    std::unordered_set<int> read_otherwise;
    for (const Node* node : spec_.nodes | std::views::reverse) {
      const bool is_loop = node->op == Op::kElementwise || node->op == Op::kCast || node->op == Op::kGather;
      if (is_loop && !read_otherwise.contains(node->first_value_id)) {
        bound_for_outputs_.insert(node->first_value_id);
        continue;
      }
      for (const Value input : node->inputs) read_otherwise.insert(input.id());
    }
  }

  View lower_gather(const Node& node, View data, const View& indices) {
    const Value result = node.result();
    const auto axis = static_cast<size_t>(node.attributes.integer("axis"));
    // What is enlarged changes its layout while it is still small: to the output's, or so that its rows are dense.
    const bool has_scattered_rows = axis + 1 < data.shape.size() && data.strides[axis] == 1;
    if ((bound_for_outputs_.contains(result.id()) || has_scattered_rows) && !steps_.is_constant(data) &&
        !is_row_major(data) && product(result.shape()).hint() > product(data.shape).hint()) {
      data = views_[node.inputs[0].id()] = steps_.copied(data);
    }
    View target = allocate(result, steps_.is_constant(data) ? ops::all_axes(result.rank()) : memory_order(data));
    Loop loop{.sizes = result.shape()};
    const int index = StepBuilder::cast(loop, steps_.load(loop, stretched(indices, result.shape())), DType::kI64);
    View base = stretched(data, result.shape());
    base.strides[axis] = 0;
    const int value = StepBuilder::append(
        loop, {.kind = Kind::kGather,
               .dtype = result.dtype(),
               .operands = {index, -1, -1},
               .access = base,
               .gather = {.size = data.shape[axis],
                          .stride = data.strides[axis],
                          .out_of_range = static_cast<IndexPolicy>(node.attributes.integer("out_of_range")),
                          .wraps = node.attributes.flag("wraps") && node.inputs[1].dtype() != DType::kU64,
                          .origin = node.origin}});
    steps_.store(std::move(loop), value, target);
    return target;
  }

  View lower_scatter(const Node& node, const std::vector<View>& inputs) {
    View target = steps_.allocate(node.types[0].dtype, node.types[0].shape);
    std::vector<View> operands = {steps_.in_memory(inputs[1]), steps_.in_memory(inputs[2])};
    steps_.copy(inputs[0], target, alias_of(node.result()) != nullptr);
    steps_.add({.kind = Step::Kind::kScatter, .node = &node, .inputs = std::move(operands), .outputs = {target}});
    return target;
  }

  View lower_product(const Node& node, std::vector<View> inputs) {
    if (!support_(node).has_kernel) return lower_product_to_loop(steps_, node, inputs);
    // Other readers of the first operand then share the copy, if one is needed.
    const bool needs_even_rows = node.op != Op::kMatMul || node.inputs[1].rank() == 2;
    inputs[0] = needs_even_rows ? steps_.with_even_pixels(inputs[0]) : steps_.with_unit_stride(inputs[0]);
    if (alias_of(node.inputs[0]) == nullptr) views_[node.inputs[0].id()] = inputs[0];
    return lower_product_to_kernel(steps_, node, std::move(inputs));
  }

  void lower_composite(const Node& node) {
    const Support support = support_(node);
    Step step{.kind = Step::Kind::kComposite, .node = &node, .origins = ops::merged_sources(node)};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const View view = view_of(node.inputs[i]);
      const bool needs_unit_stride = i < 32 && (support.unit_stride_inputs >> i & 1) != 0;
      step.inputs.push_back(needs_unit_stride ? steps_.with_unit_stride(view) : steps_.in_memory(view));
      // Other readers then share the copy, as the layers of a transformer share a bias.
      if (needs_unit_stride && alias_of(node.inputs[i]) == nullptr) views_[node.inputs[i].id()] = step.inputs.back();
    }
    if (support.takes_epilogue) {
      views_[node.result().id()] = steps_.add_with_epilogue(std::move(step), node.types[0].dtype, node.types[0].shape);
      return;
    }
    for (const Value result : node.results()) {
      step.outputs.push_back(views_[result.id()] = steps_.allocate(result.dtype(), result.shape()));
    }
    steps_.add(std::move(step));
  }

  const SegmentSpec& spec_;
  const SupportQuery& support_;
  LoweredSegment result_;
  StepBuilder steps_;
  std::unordered_map<int, View> views_;
  std::unordered_map<int, const Alias*> aliases_;
  std::unordered_map<const Node*, Growth> growths_;
  std::unordered_set<int> output_ids_;
  std::unordered_set<int> bound_for_outputs_;
};

}  // namespace

LoweredSegment lower_segment(const SegmentSpec& spec, const SupportQuery& support) {
  return Lowering(spec, support).run();
}

bool is_free_to_recompute(Value value) {
  constexpr int kMaxViews = 12;
  for (int views = 0; views < kMaxViews && is_view(value.node().op); ++views) value = value.input(0);
  return value.is(Op::kConstant) || value.is(Op::kSizes) || value.is(Op::kIota);
}

}  // namespace camshaft
