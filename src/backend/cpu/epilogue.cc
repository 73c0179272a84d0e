#include "backend/cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cpu/tile_program.h"

namespace camshaft::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Reads a SimpleEpilogue off a loop, from its store back to the step's result.
class SimpleMatcher {
 public:
  SimpleMatcher(const Loop& loop, const CompileContext& context) : loop_(loop), context_(context) {}

  std::optional<SimpleEpilogue> match() {
    const std::vector<int> stores = LoopPart::whole(loop_).goals;
    if (loop_.sizes.size() != 2 || stores.size() != 1 || !is_matrix(at(stores[0]))) return std::nullopt;
    for (const bool has_late_residual : {false, true}) {
      SimpleEpilogue simple{.output = refer_to(at(stores[0]))};
      position_ = at(stores[0]).operands[0];
      if (has_late_residual) simple.late_residual = take_matrix(Fn::kAdd, false);
      simple.activation = take_activation();
      take_addends(simple);
      simple.scale = take_matrix(Fn::kMul, true);
      if (at(position_).kind == Instruction::Kind::kResult) return simple;
    }
    return std::nullopt;
  }

 private:
  const Instruction& at(int position) const { return loop_.code[position]; }

  bool is_applied(Fn fn) const {
    const Instruction& instruction = at(position_);
    return instruction.kind == Instruction::Kind::kApply && instruction.fn == fn && instruction.dtype == DType::kF32;
  }

  bool is_matrix(const Instruction& instruction) const {
    return context_.schedule.buffers[instruction.access.buffer].dtype == DType::kF32 &&
           (instruction.access.strides[1] == Dim(1) || loop_.sizes[1] == Dim(1));
  }

  MatrixRef refer_to(const Instruction& instruction) const {
    const Access& access = instruction.access;
    return {access.buffer, context_.sizes.add(access.offset), context_.sizes.add(access.strides[0])};
  }

  /// If the current value is `fn` of another and of something that `accepts` takes, moves on to the other.
  template <class Accepts>
  const Instruction* take_operand(Fn fn, Accepts accepts) {
    if (!is_applied(fn)) return nullptr;
    const std::array<int, 3>& operands = at(position_).operands;
    for (int side = 1; side >= (is_commutative(fn) ? 0 : 1); --side) {
      if (!accepts(at(operands[side]))) continue;
      position_ = operands[1 - side];
      return &at(operands[side]);
    }
    return nullptr;
  }

  MatrixRef take_matrix(Fn fn, bool must_be_one_row) {
    const Instruction* load = take_operand(fn, [&](const Instruction& operand) {
      return operand.kind == Instruction::Kind::kLoad && is_matrix(operand) &&
             (!must_be_one_row || operand.access.strides[0] == Dim(0) || loop_.sizes[0] == Dim(1));
    });
    return load != nullptr ? refer_to(*load) : MatrixRef();
  }

  float take_literal(Fn fn, float otherwise) {
    const Instruction* literal = take_operand(fn, [](const Instruction& operand) {
      return operand.kind == Instruction::Kind::kLiteral && !std::isnan(operand.real);
    });
    return literal != nullptr ? static_cast<float>(literal->real) : otherwise;
  }

  void take_addends(SimpleEpilogue& simple) {
    simple.bias = take_matrix(Fn::kAdd, true);
    simple.residual = take_matrix(Fn::kAdd, false);
    if (!simple.bias) simple.bias = take_matrix(Fn::kAdd, true);
  }

  Activation take_clamp() {
    Activation clamp{Activation::Kind::kClamp, take_literal(Fn::kMax, -kInfinity), take_literal(Fn::kMin, kInfinity)};
    // A lower bound that is applied last wins over the upper one.
    clamp.high = std::max(clamp.low, clamp.high);
    clamp.low = std::max(clamp.low, take_literal(Fn::kMax, -kInfinity));
    return clamp.low == -kInfinity && clamp.high == kInfinity ? Activation() : clamp;
  }

  float take_factor() { return take_literal(Fn::kMul, 1) / take_literal(Fn::kDiv, 1); }

  /// Whether `factor` times the current value is clamp(x / 6 + 1 / 2, 0, 1), however it is scaled inside.
  bool is_hard_sigmoid_of(int x, float factor) {
    factor *= take_factor();
    const Activation clamp = take_clamp();
    const float shift = take_literal(Fn::kAdd, 0);
    const float slope = position_ == x ? 1 : take_factor();
    const auto is_near = [&](float got, float expected) {
      return std::abs(got * factor - expected) <= 2e-7F * expected;
    };
    return position_ == x && clamp.low == 0 && is_near(clamp.high, 1) && is_near(shift, 0.5F) &&
           is_near(slope, 1.0F / 6);
  }

  /// x times a function of x.
  Activation take_gate() {
    const int start = position_;
    const float factor = take_factor();
    if (is_applied(Fn::kMul)) {
      const std::array<int, 3>& operands = at(position_).operands;
      for (const int side : {0, 1}) {
        const int x = operands[side];
        position_ = operands[1 - side];
        const bool is_silu = factor == 1 && is_applied(Fn::kSigmoid) && at(position_).operands[0] == x;
        if (!is_silu && !is_hard_sigmoid_of(x, factor)) continue;
        position_ = x;
        return {is_silu ? Activation::Kind::kSilu : Activation::Kind::kHardSwish};
      }
    }
    position_ = start;
    return {};
  }

  Activation take_activation() {
    if (is_applied(Fn::kGelu) || is_applied(Fn::kGeluTanh)) {
      const Activation gelu{is_applied(Fn::kGelu) ? Activation::Kind::kGelu : Activation::Kind::kGeluTanh};
      position_ = at(position_).operands[0];
      return gelu;
    }
    return is_applied(Fn::kMin) || is_applied(Fn::kMax) ? take_clamp() : take_gate();
  }

  const Loop& loop_;
  const CompileContext& context_;
  int position_ = 0;
};

/// Sets the axes in [first, end) of `index` to the `position`-th index over them.
void unravel(const Frame& frame, const std::vector<SizeRef>& sizes, int first, int end, int64_t position,
             LoopIndex& index) {
  for (int axis = end - 1; axis > first; --axis) {
    index[axis] = position % frame[sizes[axis]];
    position /= frame[sizes[axis]];
  }
  index[first] = position;
}

}  // namespace

std::optional<SimpleEpilogue> simple_form(const Loop& loop, const CompileContext& context) {
  return SimpleMatcher(loop, context).match();
}

Epilogue::Epilogue(const Step& step, const CompileContext& context) : simple_(simple_form(step.loop, context)) {
  const Loop& loop = step.loop;
  result_bytes_ = step.node->types[0].dtype == DType::kF64 ? sizeof(double) : sizeof(float);
  const int last = static_cast<int>(loop.sizes.size()) - 1;
  program_ =
      std::make_shared<TileProgram>(loop, TileAxes{last - loop.inner_axes, last}, LoopPart::whole(loop), context);
}

void Epilogue::run(const Frame& frame, const ResultTile& result) const {
  const std::vector<SizeRef>& sizes = program_->sizes();
  const auto [row_axis, column_axis] = program_->axes();
  const int64_t elements = std::min(program_->capacity(), TileProgram::kPreferredElements);
  const Block all{static_cast<std::byte*>(const_cast<void*>(result.data)), result.row_stride * result_bytes_,
                  result_bytes_};
  LoopIndex index;
  Tile tile{.index = index.data(), .result = all};
  for (int64_t column = 0; column < result.columns; column += tile.columns) {
    unravel(frame, sizes, row_axis + 1, column_axis + 1, result.first_column + column, index);
    tile.columns = std::min({result.columns - column, frame[sizes[column_axis]] - index[column_axis], elements});
    const int64_t width = TileProgram::padded(tile.columns);
    const int64_t max_rows = result.rows * width <= elements ? result.rows : elements / width;
    for (int64_t row = 0; row < result.rows; row += tile.rows) {
      unravel(frame, sizes, 0, row_axis + 1, result.first_row + row, index);
      tile.rows = std::min({result.rows - row, frame[sizes[row_axis]] - index[row_axis], max_rows});
      tile.result.data = &all.at<std::byte>(row, column);
      program_->run(frame, tile);
    }
  }
}

}  // namespace camshaft::cpu
