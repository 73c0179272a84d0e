#include "passes/schedule.h"

#include <algorithm>

namespace camshaft {
namespace {

using Kind = Instruction::Kind;

std::vector<BufferId> without_repeats(std::vector<BufferId> buffers) {
  std::ranges::sort(buffers);
  buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
  return buffers;
}

std::string main_name(const Step& step) {
  if (step.kind == Step::Kind::kConv) {
    const Shape& weights = step.inputs[1].shape;
    const int64_t groups = step.node->attributes.integer("groups");
    const std::string_view kind = groups == 1 ? "" : weights[3] == 1 ? "depthwise " : "grouped ";
    return format("{}conv {}x{}", kind, weights[1].value(), weights[2].value());
  }
  if (step.kind == Step::Kind::kWindow) return format("{} window", to_string(step.node->fn));
  return std::string(operation_name(*step.node));
}

std::string print(const Access& access) {
  return format("b{}{} + {}", access.buffer, to_string(access.strides), to_string(access.offset));
}

std::string print(const Instruction& instruction) {
  static constexpr std::array kNames = {"load", "gather", "literal", "index", "result", "", "cast", "reduce ", "store"};
  std::string text = kNames[static_cast<size_t>(instruction.kind)];
  if (instruction.kind == Kind::kApply || instruction.kind == Kind::kReduce) text += to_string(instruction.fn);
  for (const int operand : instruction.operands) text += operand < 0 ? "" : format(" v{}", operand);
  if (instruction.has_access()) text += " " + print(instruction.access);
  if (instruction.kind == Kind::kLiteral) {
    text += is_float(instruction.dtype) ? format(" {}", instruction.real) : format(" {}", instruction.integer);
  }
  return format("{}: {}{}", text, to_string(instruction.dtype), instruction.is_per_row ? " per row" : "");
}

}  // namespace

bool Loop::reduces() const { return std::ranges::count(code, Kind::kReduce, &Instruction::kind) > 0; }

std::vector<BufferId> Step::reads() const {
  std::vector<BufferId> buffers;
  for (const View& input : inputs) buffers.push_back(input.buffer);
  if (kind == Kind::kScatter) buffers.push_back(outputs[0].buffer);
  for (const Instruction& instruction : loop.code) {
    if (instruction.reads_memory()) buffers.push_back(instruction.access.buffer);
  }
  return without_repeats(std::move(buffers));
}

std::vector<BufferId> Step::writes() const {
  std::vector<BufferId> buffers;
  for (const View& output : outputs) buffers.push_back(output.buffer);
  for (const Instruction& instruction : loop.code) {
    if (instruction.kind == Instruction::Kind::kStore) buffers.push_back(instruction.access.buffer);
  }
  return without_repeats(std::move(buffers));
}

BufferId Schedule::add_temporary(DType dtype, const Dim& elements) {
  buffers.push_back({.dtype = dtype, .elements = elements});
  return static_cast<BufferId>(buffers.size()) - 1;
}

std::string step_name(const Step& step) {
  std::vector<std::string> parts;
  if (step.kind != Step::Kind::kLoop) parts.push_back(main_name(step));
  for (const Instruction& instruction : step.loop.code) {
    std::string part;
    if (instruction.kind == Kind::kApply) part = to_string(instruction.fn);
    if (instruction.kind == Kind::kReduce) part = format("reduce {}", to_string(instruction.fn));
    if (instruction.kind == Kind::kGather) part = "gather";
    if (instruction.kind == Kind::kCast) part = "cast";
    if (!part.empty() && std::ranges::count(parts, part) == 0) parts.push_back(part);
  }
  return parts.empty() ? "copy" : join(parts, " + ", std::identity());
}

Dim operation_count(const Step& step) {
  const auto arithmetic = std::ranges::count_if(step.loop.code, [](const Instruction& instruction) {
    return (instruction.kind == Kind::kApply && !instruction.is_per_row) || instruction.kind == Kind::kReduce;
  });
  const Dim in_loop = product(step.loop.sizes) * arithmetic;
  const Dim results = product(step.result_shape);
  switch (step.kind) {
    case Step::Kind::kMatMul:
      return in_loop + 2 * results * step.inputs[0].shape.back();
    case Step::Kind::kConv:
      return in_loop + 2 * results * product(std::span(step.inputs[1].shape).subspan(1));
    case Step::Kind::kWindow:
      return in_loop + results * element_count(step.node->attributes.integers("kernel"));
    default:
      break;
  }
  if (step.kind != Step::Kind::kComposite) return in_loop;
  const std::string& name = step.node->name;
  if (name.ends_with("_matmul")) return in_loop + 2 * results * step.inputs[0].shape.back();
  if (name == "integer_conv" || name == "integer_grouped_conv")
    return in_loop + 2 * results * product(std::span(step.inputs[1].shape).subspan(1));
  if (name == "recurrence") return 2 * product(step.inputs[0].shape) * step.inputs[1].shape.back();
  if (name != "attention") return in_loop;
  const Shape& query = step.inputs[0].shape;
  const Shape& value = step.inputs[2].shape;
  return in_loop + 2 * product(std::span(query).first(3)) * value[2] * (query[3] + value[3]);
}

std::string to_string(const Schedule& schedule) {
  static constexpr std::array kKinds = {"temporary", "input", "output", "constant"};
  std::string text;
  for (const Step& step : schedule.steps) {
    text += format("{}  # {}\n", step_name(step), step.origins.empty() ? "" : step.origins.front()->name);
    for (const View& view : step.inputs) text += format("  in {} {}\n", to_string(view.shape), print(view));
    for (const View& view : step.outputs) text += format("  out {} {}\n", to_string(view.shape), print(view));
    if (!step.loop.code.empty())
      text += format("  loop {}, {} inner\n", to_string(step.loop.sizes), step.loop.inner_axes);
    for (size_t i = 0; i < step.loop.code.size(); ++i) text += format("    v{} = {}\n", i, print(step.loop.code[i]));
    for (const BufferId id : step.writes()) {
      const Buffer& buffer = schedule.buffers[id];
      text += format("  b{}: {} {}\n", id, kKinds[static_cast<size_t>(buffer.kind)], to_string(buffer.dtype));
    }
  }
  return text;
}

}  // namespace camshaft
