#include "backend/cuda/quantized/shortcuts.h"

#include "backend/cuda/kernel_source.h"
#include "backend/cuda/scalar_code.h"
#include "base/convert.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

bool applies(const Instruction& op, Fn fn) {
  return op.kind == Kind::kApply && op.fn == fn && is_computed_in_float(op.dtype);
}

/// If instruction `position` is `fn` of something and `bound`, the former. Else, and for -1, it gives -1.
int bounded(const Loop& loop, int position, Fn fn, double bound) {
  if (position < 0 || !applies(loop.code[position], fn)) return -1;
  const std::array<int, 3>& operands = loop.code[position].operands;
  for (const int side : {0, 1}) {
    const Instruction& limit = loop.code[operands[side]];
    if (limit.kind == Kind::kLiteral && limit.real == bound) return operands[1 - side];
  }
  return -1;
}

}  // namespace

std::optional<std::string> shortcut(const Loop& loop, const Instruction& op,
                                    const std::function<std::string(int)>& value) {
  if (applies(op, Fn::kDiv)) {
    const Instruction& divisor = loop.code[op.operands[1]];
    if (divisor.kind != Kind::kLiteral || !(divisor.real > 0x1p-40 && divisor.real < 0x1p40)) return std::nullopt;
    return format("exact::divide({}, {}, {})", value(op.operands[0]), value(op.operands[1]),
                  literal(DType::kF32, 1.0F / static_cast<float>(divisor.real), 0));
  }
  if (op.kind != Kind::kCast || (op.dtype != DType::kI8 && op.dtype != DType::kU8)) return std::nullopt;
  const int raised = bounded(loop, op.operands[0], Fn::kMin, highest_finite(op.dtype));
  const int source = bounded(loop, raised, Fn::kMax, lowest_finite(op.dtype));
  if (source < 0) return std::nullopt;
  const bool rounds = applies(loop.code[source], Fn::kRound);
  return format("exact::saturate<{}, {}>({})", storage_type(op.dtype), rounds,
                value(rounds ? loop.code[source].operands[0] : source));
}

}  // namespace camshaft::cuda
