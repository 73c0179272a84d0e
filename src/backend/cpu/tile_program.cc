// Builds a TileProgram from a loop. tile_machine.cc runs it.
#include "backend/cpu/tile_program.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "base/convert.h"
#include "base/memory.h"

namespace camshaft::cpu {
namespace {

/// Whether results for operands within an integer type's range may lie outside it.
bool may_overflow(Fn fn) {
  return fn != Fn::kMin && fn != Fn::kMax && fn != Fn::kSelect && fn != Fn::kAnd && fn != Fn::kOr && fn != Fn::kXor &&
         fn != Fn::kShiftRight && !is_predicate(fn);
}

constexpr uint8_t kAlongRows = 1;
constexpr uint8_t kAlongColumns = 2;

/// The link that applies `fn` to a chain's value and, if `fn` takes two, to `other`.
std::optional<Link> link_for(Fn fn, DType dtype, const Instruction& other) {
  if (dtype == DType::kI32 && (fn == Fn::kAdd || fn == Fn::kSub))
    return fn == Fn::kAdd ? Link::kAddIntegers : Link::kSubtractIntegers;
  if (dtype != DType::kF32) return std::nullopt;
  if (other.kind == Instruction::Kind::kLiteral && !std::isnan(other.real) && (fn == Fn::kMax || fn == Fn::kMin)) {
    return fn == Fn::kMax ? Link::kAtLeast : Link::kAtMost;
  }
  // clang-format off
  switch (fn) {
    case Fn::kRound: return Link::kRound;
    case Fn::kAdd: return Link::kAdd;
    case Fn::kSub: return Link::kSubtract;
    case Fn::kMul: return Link::kMultiply;
    case Fn::kDiv: return Link::kDivide;
    default: return std::nullopt;
  }
  // clang-format on
}

/// The same with the two operands exchanged.
std::optional<Link> mirrored(Link link) {
  if (link == Link::kSubtract) return Link::kSubtractFrom;
  return link == Link::kAdd || link == Link::kMultiply || link == Link::kAddIntegers ? std::optional(link)
                                                                                     : std::nullopt;
}

}  // namespace

LoopPart LoopPart::whole(const Loop& loop) {
  LoopPart part;
  for (int i = 0; i < loop.code.size(); ++i) {
    if (loop.code[i].kind == Instruction::Kind::kStore) part.goals.push_back(i);
  }
  return part;
}

DType total_type(const Instruction& reduction) {
  const bool rounds = is_float(reduction.dtype) && (reduction.fn == Fn::kAdd || reduction.fn == Fn::kMul);
  return rounds ? DType::kF64 : computing_type(reduction.dtype);
}

class TileProgram::Builder {
 public:
  Builder(TileProgram& program, const Loop& loop, const LoopPart& part, const CompileContext& context)
      : program_(program), code_(loop.code), part_(part), context_(context), values_(code_.size(), -1) {}

  void build() {
    std::vector<bool> is_goal(code_.size());
    for (const int goal : part_.goals) is_goal[goal] = true;
    const std::vector<bool> is_needed = find_needed(is_goal);
    int reductions = 0;
    for (int i = 0; i < code_.size(); ++i) {
      const Instruction& instruction = code_[i];
      if (instruction.kind == Instruction::Kind::kReduce) {
        if (is_needed[i]) values_[i] = lower_reduction(instruction, reductions, is_goal[i]);
        ++reductions;
      } else if (is_needed[i] && instruction.kind != Instruction::Kind::kLiteral) {
        values_[i] = lower(instruction);
      }
    }
    drop_unread_maps();
    form_chains();
    assign_slots();
  }

 private:
  using Kind = Operation::Kind;

  std::vector<bool> find_needed(const std::vector<bool>& is_goal) const {
    std::vector<bool> is_needed = is_goal;
    for (size_t i = code_.size(); i-- > 0;) {
      const bool is_finished = code_[i].kind == Instruction::Kind::kReduce && !part_.has_whole_rows && !is_goal[i];
      if (!is_needed[i] || is_finished) continue;
      for (const int operand : code_[i].operands) {
        if (operand >= 0) is_needed[operand] = true;
      }
    }
    return is_needed;
  }

  int add(Operation operation, std::initializer_list<int> operands = {}) {
    for (const int operand : operands) operation.operands[operation.operand_count++] = operand;
    operation.element_bytes = static_cast<uint8_t>(element_size(operation.dtype));
    for (int i = 0; i < operation.operand_count; ++i)
      operation.variation |= program_.operations_[operation.operands[i]].variation;
    if (operation.kind == Kind::kFoldRows) operation.variation &= ~kAlongRows;
    if (operation.kind == Kind::kFoldColumns) operation.variation &= ~kAlongColumns;
    if (operation.kind == Kind::kResult) operation.variation = kAlongRows | kAlongColumns;
    if (operation.place >= 0) operation.variation |= variation_of(program_.places_[operation.place]);
    operation.copy = find_copy(operation.element_bytes);
    program_.operations_.push_back(operation);
    program_.cost_ += operation.kind != Kind::kLiteral;
    return static_cast<int>(program_.operations_.size()) - 1;
  }

  uint8_t variation_of(const Place& place) const {
    uint8_t variation = 0;
    for (const auto& [axis, stride] : place.strides) {
      variation |= axis == program_.axes_.row ? kAlongRows : axis == program_.axes_.column ? kAlongColumns : 0;
    }
    return variation;
  }

  int add_place(const Access& access) {
    SizeTable& sizes = context_.sizes;
    const TileAxes axes = program_.axes_;
    Place place{.buffer = access.buffer,
                .offset = sizes.add(access.offset),
                .row_stride = sizes.add(axes.row < 0 ? Dim(0) : access.strides[axes.row]),
                .column_stride = sizes.add(access.strides[axes.column])};
    for (int axis = 0; axis < access.strides.size(); ++axis) {
      if (access.strides[axis] != Dim(0)) place.strides.emplace_back(axis, sizes.add(access.strides[axis]));
    }
    program_.places_.push_back(std::move(place));
    return static_cast<int>(program_.places_.size()) - 1;
  }

  DType type_of(int value) const { return program_.operations_[value].dtype; }
  DType stored_type(const Instruction& instruction) const {
    return context_.schedule.buffers[instruction.access.buffer].dtype;
  }

  int converted(int value, DType dtype) {
    const DType from = type_of(value);
    if (from == dtype) return value;
    const auto [known, is_new] = conversions_.try_emplace({value, dtype});
    if (!is_new) return known->second;
    Operation map{.kind = Kind::kMap, .from = from, .dtype = dtype, .map = find_conversion(from, dtype)};
    if (from == DType::kI32 && dtype == DType::kF32) map.links[map.link_count++] = Link::kIntegerToFloat;
    return known->second = add(map, {value});
  }

  /// An instruction's value in its computing type. Until then it stays as it was loaded or cast, so that a value which
  /// is only moved is never converted.
  int computed(int position) {
    const Instruction& instruction = code_[position];
    const DType dtype = computing_type(instruction.dtype);
    if (instruction.kind != Instruction::Kind::kLiteral) return converted(values_[position], dtype);
    Operation literal{.kind = Kind::kLiteral, .dtype = dtype};
    if (is_float(dtype)) convert(&instruction.real, DType::kF64, literal.literal.data(), dtype, 1);
    if (is_integer(dtype)) convert(&instruction.integer, DType::kI64, literal.literal.data(), dtype, 1);
    return add(literal);
  }

  int wrapped(int value, const Instruction& instruction) {
    return is_integer(instruction.dtype) && may_overflow(instruction.fn) ? converted(value, instruction.dtype) : value;
  }

  int lower(const Instruction& instruction) {
    switch (instruction.kind) {
      case Instruction::Kind::kLoad:
        return add({.kind = Kind::kLoad, .dtype = stored_type(instruction), .place = add_place(instruction.access)});
      case Instruction::Kind::kGather:
        return lower_gather(instruction);
      case Instruction::Kind::kIndex:
        return add({.kind = Kind::kIndex, .dtype = DType::kI64, .place = add_place(instruction.access)});
      case Instruction::Kind::kResult:
        return add({.kind = Kind::kResult, .dtype = computing_type(instruction.dtype)});
      case Instruction::Kind::kCast:
        return lower_cast(instruction);
      case Instruction::Kind::kApply:
        return lower_apply(instruction);
      default:
        return lower_store(instruction);
    }
  }

  /// Whether it casts to an integer a float32 that has just been clamped to that type's range, as quantizing does.
  bool is_saturating_cast(const Instruction& cast) const {
    if (cast.kind != Instruction::Kind::kCast || !is_integer(cast.dtype) || bit_width(cast.dtype) > 16) return false;
    const auto is_bound = [&](const Instruction& clamp, Fn fn) {
      if (clamp.kind != Instruction::Kind::kApply || clamp.fn != fn || clamp.dtype != DType::kF32) return false;
      const Instruction& bound = code_[clamp.operands[1]];
      return bound.kind == Instruction::Kind::kLiteral && bound.real >= lowest_finite(cast.dtype) &&
             bound.real <= highest_finite(cast.dtype);
    };
    const Instruction& upper = code_[cast.operands[0]];
    return is_bound(upper, Fn::kMin) && is_bound(code_[upper.operands[0]], Fn::kMax);
  }

  int lower_cast(const Instruction& cast) {
    const Instruction& source = code_[cast.operands[0]];
    if (cast.dtype != DType::kF32 || !is_saturating_cast(source))
      return converted(computed(cast.operands[0]), cast.dtype);
    return add({.kind = Kind::kMap, .link_count = 1, .links = {Link::kTruncate}}, {computed(source.operands[0])});
  }

  int lower_gather(const Instruction& instruction) {
    const Instruction::Gather& gather = instruction.gather;
    program_.gathers_.push_back({context_.sizes.add(gather.size), context_.sizes.add(gather.stride),
                                 gather.out_of_range == IndexPolicy::kIgnore, gather.wraps, gather.origin});
    return add({.kind = Kind::kGather,
                .dtype = stored_type(instruction),
                .place = add_place(instruction.access),
                .ordinal = static_cast<int>(program_.gathers_.size()) - 1},
               {converted(computed(instruction.operands[0]), DType::kI64)});
  }

  int lower_apply(const Instruction& instruction) {
    Operation map{.kind = Kind::kMap, .dtype = computing_type(instruction.dtype)};
    for (int i = 0; i < operand_count(instruction.fn); ++i) {
      map.operands[map.operand_count++] = computed(instruction.operands[i]);
    }
    map.map = find_map(instruction.fn, type_of(map.operands[map.operand_count - 1]));
    const Instruction& last = code_[instruction.operands[map.operand_count - 1]];
    if (const auto link = link_for(instruction.fn, map.dtype, last)) map.links[map.link_count++] = *link;
    constexpr int kCostOfTranscendental = 8;
    if (instruction.fn >= Fn::kExp || instruction.fn == Fn::kPow) program_.cost_ += kCostOfTranscendental;
    return wrapped(add(map), instruction);
  }

  int lower_store(const Instruction& instruction) {
    const DType dtype = stored_type(instruction);
    int value = values_[instruction.operands[0]];
    if (value < 0 || type_of(value) != dtype) value = converted(computed(instruction.operands[0]), dtype);
    const int place = add_place(instruction.access);
    program_.operations_[value].destination = place;
    return add({.kind = Kind::kStore, .dtype = dtype, .place = place}, {value});
  }

  int lower_reduction(const Instruction& instruction, int ordinal, bool accumulates) {
    const DType wide = total_type(instruction);
    if (!part_.has_whole_rows && !accumulates) {
      return wrapped(add({.kind = Kind::kTotal, .dtype = wide, .ordinal = ordinal}), instruction);
    }
    const Instruction& term = code_[instruction.operands[0]];
    bool squares = instruction.fn == Fn::kAdd && term.kind == Instruction::Kind::kApply && term.fn == Fn::kMul &&
                   term.dtype == DType::kF32 && term.operands[0] == term.operands[1];
    int value = computed(squares ? term.operands[0] : instruction.operands[0]);
    const DType dtype = type_of(value);
    const auto fold = [&](Kind kind, FoldAxis axis) {
      const FoldFunction function =
          std::exchange(squares, false) ? find_sum_of_squares(axis) : find_fold(instruction.fn, dtype, axis);
      value = add({.kind = kind, .dtype = dtype, .fold = function}, {value});
    };
    if (!program_.keeps_rows_ && program_.axes_.row >= 0) fold(Kind::kFoldRows, FoldAxis::kRows);
    if (!program_.keeps_columns_) fold(Kind::kFoldColumns, FoldAxis::kColumns);
    if (!accumulates) return wrapped(value, instruction);
    return add({.kind = Kind::kAccumulate, .dtype = wide, .ordinal = ordinal, .map = find_map(instruction.fn, wide)},
               {converted(value, wide)});
  }

  std::vector<int> count_uses() const {
    std::vector<int> uses(program_.operations_.size());
    for (const Operation& operation : program_.operations_) {
      for (int i = 0; i < operation.operand_count; ++i) ++uses[operation.operands[i]];
    }
    return uses;
  }

  /// A map with no operands is dropped.
  void drop_unread_maps() {
    std::vector<int> uses = count_uses();
    for (size_t i = uses.size(); i-- > 0;) {
      Operation& operation = program_.operations_[i];
      if (uses[i] > 0 || operation.kind != Kind::kMap) continue;
      while (operation.operand_count > 0) --uses[operation.operands[--operation.operand_count]];
    }
  }

  /// Has each link take over the chain that it continues, unless that is smaller or has another reader.
  void form_chains() {
    std::vector<Operation>& operations = program_.operations_;
    const std::vector<int> uses = count_uses();
    for (Operation& next : operations) {
      for (int side = 0; side < next.operand_count && next.link_count == 1; ++side) {
        Operation& chain = operations[next.operands[side]];
        const std::optional<Link> link = side == 0 ? next.links[0] : mirrored(next.links[0]);
        const bool has_room = chain.link_count > 0 && chain.link_count + 1 < kMaxOperands;
        if (!link || !has_room || uses[next.operands[side]] > 1 || chain.variation != next.variation) continue;
        if (next.operand_count == 2) chain.operands[chain.operand_count++] = next.operands[1 - side];
        chain.links[chain.link_count++] = *link;
        next.operands = chain.operands;
        next.operand_count = std::exchange(chain.operand_count, 0);
        next.map = nullptr;
        next.links = chain.links;
        next.link_count = chain.link_count;
      }
    }
  }

  /// Gives each value the slot that was freed last, which is the likeliest to be in cache.
  void assign_slots() {
    std::vector<Operation>& operations = program_.operations_;
    std::vector<int> uses = count_uses();
    int64_t widest = 4;
    for (const Operation& operation : operations) {
      widest = std::max<int64_t>(widest, operation.element_bytes);
    }
    // Literals never write to their slots, so they keep to their own.
    std::array<std::vector<int>, 2> free_slots;
    const auto free_like = [&](const Operation& operation) -> auto& {
      return free_slots[operation.kind == Kind::kLiteral];
    };
    int slots = 0;
    for (int position = 0; position < operations.size(); ++position) {
      Operation& operation = operations[position];
      if (uses[position] > 0) {
        std::vector<int>& free = free_like(operation);
        if (free.empty()) free.push_back(slots++);
        operation.slot = free.back();
        free.pop_back();
      }
      for (int i = 0; i < operation.operand_count; ++i) {
        const Operation& source = operations[operation.operands[i]];
        if (--uses[operation.operands[i]] == 0) free_like(source).push_back(source.slot);
        operation.operands[i] = source.slot;
        operation.operand_bytes[i] = source.element_bytes;
      }
    }
    std::erase_if(operations, [](const Operation& operation) {
      return operation.kind == Kind::kMap && operation.operand_count == 0;
    });
    if (slots > kMaxSlots) {
      fail(Code::kResourceExhausted, "values alive at once in a fused loop: expected at most {}, got {}", kMaxSlots,
           slots);
    }
    // An odd number of cache lines, so that the slots do not compete for cache sets.
    const int64_t lines = kSlotSpace / kAlignment / std::max(slots, 1);
    program_.slot_bytes_ = (lines > 4 ? (lines - 1) | 1 : lines) * kAlignment;
    program_.capacity_ = program_.slot_bytes_ / widest / 16 * 16;
  }

  TileProgram& program_;
  const std::vector<Instruction>& code_;
  const LoopPart& part_;
  const CompileContext& context_;
  /// By instruction, the operation that gives its value.
  std::vector<int> values_;
  std::map<std::pair<int, DType>, int> conversions_;
};

TileProgram::TileProgram(const Loop& loop, TileAxes axes, const LoopPart& part, const CompileContext& context)
    : axes_(axes), sizes_(context.sizes.add(loop.sizes)) {
  if (sizes_.size() > kMaxLoopRank) {
    fail(Code::kResourceExhausted, "axes of a fused loop: expected at most {}, got {}", kMaxLoopRank, sizes_.size());
  }
  const int outer_axes = static_cast<int>(loop.sizes.size()) - loop.inner_axes;
  keeps_rows_ = axes.row >= 0 && axes.row < outer_axes;
  keeps_columns_ = axes.column < outer_axes;
  Builder(*this, loop, part, context).build();
}

}  // namespace camshaft::cpu
