#pragma once

#include <limits>

#include "backend/cpu/epilogue.h"

namespace camshaft::cpu {

/// Walks an epilogue of two axes from a store back towards the step's result. Each `take_` function moves past the
/// float32 operations that it recognizes, and stays put if there are none.
class EpilogueReader {
 public:
  EpilogueReader(const Loop& loop, const CompileContext& context) : loop_(loop), context_(context) {}

 protected:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  const Instruction& at(int position) const { return loop_.code[position]; }
  bool is_applied(Fn fn) const;
  bool is_matrix(const Instruction& instruction) const;
  MatrixRef refer_to(const Instruction& instruction) const;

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

  MatrixRef take_matrix(Fn fn, bool must_be_one_row);
  float take_literal(Fn fn, float otherwise);
  Activation take_clamp();
  Activation take_activation();

  const Loop& loop_;
  const CompileContext& context_;
  int position_ = 0;

 private:
  float take_factor();
  /// Whether `factor` times the current value is clamp(x / 6 + 1 / 2, 0, 1), however it is scaled inside.
  bool is_hard_sigmoid_of(int x, float factor);
  /// x times a function of x.
  Activation take_gate();
  /// x < 0 ? x * slope : x.
  Activation take_leaky();
};

}  // namespace camshaft::cpu
