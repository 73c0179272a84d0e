#include "backend/cuda/loop_printer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cuda/quantized/shortcuts.h"
#include "backend/cuda/scalar_code.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kVectorBytes = 16;
constexpr int kMaxWidth = 8;

constexpr double kLargestHalf = 65504;

/// How far from zero, on the side of `sign`, the clamps of a value let it be.
double reach(const Loop& loop, int value, int sign, int depth = 4) {
  const Instruction& op = loop.code[value];
  if (op.kind == Kind::kLiteral) return op.real * sign;
  if (depth == 0 || op.kind != Kind::kApply || (op.fn != Fn::kMin && op.fn != Fn::kMax)) return HUGE_VAL;
  const double first = reach(loop, op.operands[0], sign, depth - 1);
  const double second = reach(loop, op.operands[1], sign, depth - 1);
  return (op.fn == Fn::kMax) == (sign > 0) ? std::max(first, second) : std::min(first, second);
}

}  // namespace

LoopPrinter::LoopPrinter(KernelSource& source, const Loop& loop, int vector_axis, int width)
    : source_(source),
      loop_(loop),
      vector_axis_(vector_axis),
      width_(width),
      has_lanes_(loop.code.size()),
      chunks_(loop.code.size()) {
  source.include("loop.cuh");
  mark_lanes();
}

void LoopPrinter::mark_lanes() {
  const bool is_inner = vector_axis_ >= std::ssize(loop_.sizes) - loop_.inner_axes;
  for (int i = 0; i < std::ssize(loop_.code); ++i) {
    const Instruction& op = loop_.code[i];
    bool varies = op.kind == Kind::kResult || (op.has_access() && op.access.strides[vector_axis_] != Dim(0));
    for (const int operand : op.operands) varies = varies || (operand >= 0 && has_lanes_[operand]);
    if (is_inner && (op.is_per_row || op.kind == Kind::kReduce)) varies = false;
    has_lanes_[i] = has_lanes_[i] || varies;
  }
}

void LoopPrinter::spread(int i) {
  has_lanes_[i] = true;
  mark_lanes();
}

bool LoopPrinter::is_full() const { return is_multiple(loop_.sizes[vector_axis_], width_); }

bool LoopPrinter::loads_constant(int i) const {
  return loop_.code[i].kind == Kind::kLoad && source_.compilation().is_constant(loop_.code[i].access);
}

Dim LoopPrinter::extent(int first, int last) const {
  Dim count = 1;
  for (int axis = first; axis < last; ++axis) {
    count = count * (axis == vector_axis_ ? ceil_div(loop_.sizes[axis], width_) : loop_.sizes[axis]);
  }
  return count;
}

std::string LoopPrinter::coordinate(int axis, const std::string& position) const {
  const Dim& size = loop_.sizes[axis];
  const std::string_view type = size.upper() <= kSmallSize ? "int" : "i64";
  if (axis != vector_axis_) return format("const {} i{} = {};\n", type, axis, position);
  const std::string start = format("const {} i{} = ({}) * {};\n", type, axis, position, width_);
  if (is_full()) return start + format("constexpr int count = {};\n", width_);
  return start + format("const int count = scalar::min<{}>({}, {} - i{});\n", type, width_, source_.size(size), axis);
}

std::string LoopPrinter::coordinates(int first, int last, const std::string& position, bool fits_32_bits) const {
  if (first == last) return "";
  const std::string type = fits_32_bits ? "u32" : position_type(extent(first, last));
  const std::string rest = format("rest{}", first);
  std::string text = format("{} {} = {};\n", type, rest, position);
  for (int axis = last - 1; axis > first; --axis) {
    const std::string size = format("{}({})", type, source_.size(extent(axis, axis + 1)));
    text += coordinate(axis, format("{} % {}", rest, size)) + format("{} /= {};\n", rest, size);
  }
  return text + coordinate(first, rest);
}

std::string LoopPrinter::value(int i) const {
  return format("v{}{}{}", i, chunks_[i] > 0 ? "[c]" : "", has_lanes_[i] ? "[l]" : "");
}

std::string LoopPrinter::within_range(int i, DType stored) const {
  const bool is_narrowed = loop_.code[i].dtype == DType::kF32 && stored == DType::kF16;
  const bool is_safe = !is_narrowed || (reach(loop_, i, 1) <= kLargestHalf && reach(loop_, i, -1) <= kLargestHalf);
  return is_safe ? value(i) : format("saturated({})", value(i));
}

std::string LoopPrinter::stored_element(int i, DType stored) const {
  return encoded(within_range(i, stored), loop_.code[i].dtype, stored);
}

std::string LoopPrinter::declaration(int i) const {
  if (loop_.code[i].kind == Kind::kStore) return "";
  return format("{} v{}{}{};\n", value_type(loop_.code[i].dtype), i, chunks_[i] > 0 ? format("[{}]", chunks_[i]) : "",
                has_lanes_[i] ? format("[{}]", width_) : "");
}

std::string LoopPrinter::for_lanes(const std::string& statement) const {
  return format("UNROLL for (int l = 0; l < {}; ++l) {}\n", width_, statement);
}

std::string LoopPrinter::assignment(int i, const std::string& expression) const {
  const std::string text = format("{} = {};", value(i), expression);
  return has_lanes_[i] ? for_lanes(text) : text + "\n";
}

// Terms that are provably small are summed in 32 bits.
std::string LoopPrinter::position(const Access& access) const {
  std::string narrow = "0";
  std::string wide;
  int64_t reach = 0;
  for (size_t axis = 0; axis < loop_.sizes.size(); ++axis) {
    const Dim& stride = access.strides[axis];
    if (stride == Dim(0) || loop_.sizes[axis] == Dim(1)) continue;
    const int64_t magnitude = std::max(stride.upper(), saturating_mul(stride.lower(), -1));
    const int64_t further = saturating_add(reach, saturating_mul(loop_.sizes[axis].upper(), magnitude));
    if (further <= kSmallSize) {
      reach = further;
      narrow += format(" + i{} * {}", axis, source_.size(stride));
    } else {
      wide += format("i64(i{}) * {} + ", axis, source_.size(stride));
    }
  }
  return format("{}({})", wide, narrow);
}

std::string LoopPrinter::lane_step(const Access& access) const {
  return format("l * i64({})", source_.size(access.strides[vector_axis_]));
}

bool LoopPrinter::is_contiguous(const Access& access) const { return access.strides[vector_axis_] == Dim(1); }

bool LoopPrinter::is_aligned(const Access& access) const {
  Access others = {.buffer = access.buffer, .offset = access.offset};
  for (int axis = 0; axis < std::ssize(loop_.sizes); ++axis) {
    if (axis != vector_axis_ && loop_.sizes[axis] != Dim(1)) others.strides.push_back(access.strides[axis]);
  }
  others.strides.emplace_back(1);
  const auto size = static_cast<int>(element_size(source_.compilation().buffer(access.buffer).dtype));
  return (is_full() && source_.compilation().is_aligned(others, std::min(width_, kVectorBytes / size))) || width_ == 1;
}

std::string LoopPrinter::fetched(int i) const { return format("m{}{}", i, chunks_[i] > 0 ? "[c]" : ""); }

std::string LoopPrinter::fetched_declaration(int i) const {
  return format("VectorWords<{}, {}> m{}{};\n",
                storage_type(source_.compilation().buffer(loop_.code[i].access.buffer).dtype),
                has_lanes_[i] ? width_ : 1, i, chunks_[i] > 0 ? format("[{}]", chunks_[i]) : "");
}

std::string LoopPrinter::fetch(int i, const std::string& address) const {
  const Instruction& op = loop_.code[i];
  if (!has_lanes_[i]) return format("{}.vector[0] = *({});\n", fetched(i), address);
  if (!is_contiguous(op.access)) {
    return for_lanes(format("{{\n{0}.vector[l] = {{}};\nif (l < count) {0}.vector[l] = ({1})[{2}];\n}}", fetched(i),
                            address, lane_step(op.access)));
  }
  if (is_aligned(op.access) && (op.kind == Kind::kLoad || is_multiple(op.gather.stride, width_))) {
    return format("fetch_aligned({}, {});\n", fetched(i), address);
  }
  return format("{}.vector = load_vector<{}>({}, count);\n", fetched(i), width_, address);
}

std::string LoopPrinter::fetch(int i) const {
  const Access& access = loop_.code[i].access;
  return fetch(i, format("{} + {}", source_.read(access), position(access)));
}

std::string LoopPrinter::decode(int i) const {
  const DType stored = source_.compilation().buffer(loop_.code[i].access.buffer).dtype;
  return assignment(i, decoded(format("{}.vector[{}]", fetched(i), has_lanes_[i] ? "l" : "0"), stored));
}

std::string LoopPrinter::load(int i, const std::string& address) const {
  return format("{{\n{}{}{}}}\n", fetched_declaration(i), fetch(i, address), decode(i));
}

std::string LoopPrinter::gather(int i) const {
  const Instruction& op = loop_.code[i];
  const int index = op.operands[0];
  const std::string size = source_.size(op.gather.size);
  const std::string address = format("{} + {}", source_.read(op.access), position(op.access));
  const std::string start = format("{} + index * {}", address, source_.size(op.gather.stride));
  const std::string find =
      format("i64 index = {};\nif (resolve_index(index, {}, {}))", value(index), size, op.gather.wraps);
  const std::string report = op.gather.out_of_range == IndexPolicy::kError
                                 ? format("{}.report(index, {});\n", source_.faults(op.gather.origin), size)
                                 : "";
  const std::string zeros = assignment(i, "{}");
  if (!has_lanes_[index]) return format("{}{{\n{} {{\n{}}} else {{\n{}}}\n}}\n", zeros, find, load(i, start), report);
  const DType stored = source_.compilation().buffer(op.access.buffer).dtype;
  const std::string element = decoded(format("({})[{}]", start, lane_step(op.access)), stored);
  if (report.empty()) return zeros + for_lanes(format("if (l < count) {{\n{} {} = {};\n}}", find, value(i), element));
  // A report between two loads would make the second wait for the first.
  const std::string lanes = for_lanes(format(
      "if (l < count) {{\n{} {} = {};\nelse if (!is_bad) is_bad = true, bad = index;\n}}", find, value(i), element));
  return format("{}{{\nbool is_bad = false;\ni64 bad = 0;\n{}if (const i64 index = bad; is_bad) {}}}\n", zeros, lanes,
                report);
}

std::string LoopPrinter::store_lanes(int i, const std::string& address, DType dtype, bool is_aligned) const {
  std::string store = format("store_vector<{}>({}, stored, count)", width_, address);
  if (is_aligned && is_full()) store = format("store_aligned<{}>({}, stored)", width_, address);
  if (stores_in_pairs_ && dtype == DType::kF32 && width_ == 8 && is_multiple(loop_.sizes[vector_axis_], 16))
    store = format("store_in_pairs<{}>({}, stored)", is_aligned, address);
  return format("{{\nVector<{}, {}> stored;\n{}{};\n}}\n", storage_type(dtype), width_,
                for_lanes(format("stored[l] = {};", stored_element(i, dtype))), store);
}

std::string LoopPrinter::store(int i) const {
  const Instruction& op = loop_.code[i];
  const int operand = op.operands[0];
  const DType stored = source_.compilation().buffer(op.access.buffer).dtype;
  const std::string address = format("{} + {}", source_.write(op.access), position(op.access));
  if (has_lanes_[i] && is_contiguous(op.access)) return store_lanes(operand, address, stored, is_aligned(op.access));
  const std::string element = stored_element(operand, stored);
  if (!has_lanes_[i]) return format("*({}) = {};\n", address, element);
  return for_lanes(format("if (l < count) ({})[{}] = {};", address, lane_step(op.access), element));
}

std::string LoopPrinter::statement(int i) const {
  const Instruction& op = loop_.code[i];
  // In a loop that reduces, a value from before a reduction may be gone.
  if (const auto text = loop_.reduces() ? std::nullopt : shortcut(loop_, op, [&](int k) { return value(k); }))
    return assignment(i, *text);
  switch (op.kind) {
    case Kind::kLoad:
      return load(i, format("{} + {}", source_.read(op.access), position(op.access)));
    case Kind::kGather:
      return gather(i);
    case Kind::kLiteral:
      return assignment(i, literal(op.dtype, op.real, op.integer));
    case Kind::kIndex:
      return assignment(i, format("i64({}) + {} + {}", source_.size(op.access.offset), position(op.access),
                                  has_lanes_[i] ? lane_step(op.access) : "0"));
    case Kind::kResult:
      return assignment(i, format("result[{} * kWidth + l]", op.integer));
    case Kind::kCast:
      return assignment(i, cast(value(op.operands[0]), loop_.code[op.operands[0]].dtype, op.dtype));
    case Kind::kApply: {
      std::vector<std::string> operands;
      for (int k = 0; k < operand_count(op.fn); ++k) operands.push_back(value(op.operands[k]));
      const DType dtype = loop_.code[op.operands[operands.size() - 1]].dtype;
      return assignment(i, applied(source_.compilation().target, op.fn, dtype, operands));
    }
    case Kind::kStore:
      return store(i);
    default:
      fail(Code::kInternal, "a reduction is not a single statement");
  }
}

int dividing_width(const Dim& size, int limit) {
  while (!is_multiple(size, limit)) limit /= 2;
  return limit;
}

int natural_width(const Compilation& compilation, const Loop& loop, int axis) {
  size_t narrowest = kVectorBytes;
  for (const Instruction& op : loop.code) {
    if ((op.reads_memory() || op.kind == Kind::kStore) && op.access.strides[axis] == Dim(1)) {
      narrowest = std::min(narrowest, element_size(compilation.buffer(op.access.buffer).dtype));
    }
  }
  const int width = std::min(kMaxWidth, static_cast<int>(kVectorBytes / narrowest));
  const Dim& size = loop.sizes[axis];
  // Rows of an odd length start at odd addresses, where a vector would be moved one element at a time.
  const bool is_one_row = product(loop.sizes) == size;
  return size.is_constant() && !(is_one_row && size.value() > width) ? dividing_width(size, width) : width;
}

std::string position_type(const Dim& count) { return count.upper() <= kSmallSize ? "u32" : "u64"; }

std::string thread_position(const Dim& count, int threads, const std::string& block) {
  return format("{}({}) * {} + threadIdx.x", position_type(count), block, threads);
}

}  // namespace camshaft::cuda
