#include "backend/cpu/epilogue_reader.h"

#include <algorithm>
#include <cmath>

namespace camshaft::cpu {

bool EpilogueReader::is_applied(Fn fn) const {
  const Instruction& instruction = at(position_);
  return instruction.kind == Instruction::Kind::kApply && instruction.fn == fn && instruction.dtype == DType::kF32;
}

bool EpilogueReader::is_matrix(const Instruction& instruction) const {
  return context_.schedule.buffers[instruction.access.buffer].dtype == DType::kF32 &&
         (instruction.access.strides[1] == Dim(1) || loop_.sizes[1] == Dim(1));
}

MatrixRef EpilogueReader::refer_to(const Instruction& instruction) const {
  const Access& access = instruction.access;
  return {access.buffer, context_.sizes.add(access.offset), context_.sizes.add(access.strides[0])};
}

MatrixRef EpilogueReader::take_matrix(Fn fn, bool must_be_one_row) {
  const Instruction* load = take_operand(fn, [&](const Instruction& operand) {
    return operand.kind == Instruction::Kind::kLoad && is_matrix(operand) &&
           (!must_be_one_row || operand.access.strides[0] == Dim(0) || loop_.sizes[0] == Dim(1));
  });
  return load != nullptr ? refer_to(*load) : MatrixRef();
}

float EpilogueReader::take_literal(Fn fn, float otherwise) {
  const Instruction* literal = take_operand(fn, [](const Instruction& operand) {
    return operand.kind == Instruction::Kind::kLiteral && !std::isnan(operand.real);
  });
  return literal != nullptr ? static_cast<float>(literal->real) : otherwise;
}

Activation EpilogueReader::take_clamp() {
  Activation clamp{Activation::Kind::kClamp, take_literal(Fn::kMax, -kInfinity), take_literal(Fn::kMin, kInfinity)};
  // A lower bound that is applied last wins over the upper one.
  clamp.high = std::max(clamp.low, clamp.high);
  clamp.low = std::max(clamp.low, take_literal(Fn::kMax, -kInfinity));
  return clamp.low == -kInfinity && clamp.high == kInfinity ? Activation() : clamp;
}

float EpilogueReader::take_factor() { return take_literal(Fn::kMul, 1) / take_literal(Fn::kDiv, 1); }

bool EpilogueReader::is_hard_sigmoid_of(int x, float factor) {
  factor *= take_factor();
  const Activation clamp = take_clamp();
  const float shift = take_literal(Fn::kAdd, 0);
  const float slope = position_ == x ? 1 : take_factor();
  const auto is_near = [&](float got, float expected) { return std::abs(got * factor - expected) <= 2e-7F * expected; };
  return position_ == x && clamp.low == 0 && is_near(clamp.high, 1) && is_near(shift, 0.5F) && is_near(slope, 1.0F / 6);
}

Activation EpilogueReader::take_gate() {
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

Activation EpilogueReader::take_leaky() {
  const int start = position_;
  const auto [condition, negative, x] = at(start).operands;
  const Instruction& test = at(condition);
  const bool tests_sign = test.kind == Instruction::Kind::kApply && test.fn == Fn::kLess && test.operands[0] == x &&
                          at(test.operands[1]).kind == Instruction::Kind::kLiteral && at(test.operands[1]).real == 0;
  position_ = negative;
  const float slope = take_literal(Fn::kMul, 1);
  if (tests_sign && position_ == x) return {.kind = Activation::Kind::kLeaky, .slope = slope};
  position_ = start;
  return {};
}

Activation EpilogueReader::take_activation() {
  if (is_applied(Fn::kSelect)) return take_leaky();
  if (is_applied(Fn::kGelu) || is_applied(Fn::kGeluTanh)) {
    const Activation gelu{is_applied(Fn::kGelu) ? Activation::Kind::kGelu : Activation::Kind::kGeluTanh};
    position_ = at(position_).operands[0];
    return gelu;
  }
  return is_applied(Fn::kMin) || is_applied(Fn::kMax) ? take_clamp() : take_gate();
}

}  // namespace camshaft::cpu
