// Reads a Requantization off a loop. requantization_math.cc runs it.
#include "backend/cpu/requantization.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backend/cpu/epilogue_reader.h"
#include "backend/cpu/tile_program.h"
#include "base/convert.h"

namespace camshaft::cpu {
namespace {

using Kind = Instruction::Kind;

bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }

/// The earliest cast to a byte on which, with literals, the value at `position` alone depends. -1 if there is none.
int byte_behind(const Loop& loop, int position) {
  constexpr int kLiterals = -2;
  std::vector<int> sources;
  for (int i = 0; i <= position; ++i) {
    const Instruction& instruction = loop.code[i];
    const bool is_pure = instruction.kind == Kind::kApply || instruction.kind == Kind::kCast;
    int source = is_pure || instruction.kind == Kind::kLiteral ? kLiterals : -1;
    for (const int operand : instruction.operands) {
      if (operand < 0 || sources[operand] == kLiterals) continue;
      source = source == kLiterals || source == sources[operand] ? sources[operand] : -1;
    }
    sources.push_back(source == -1 && instruction.kind == Kind::kCast && is_byte(instruction.dtype) ? i : source);
  }
  return std::max(sources.back(), -1);
}

/// The byte at position `target` for each value of the byte at `source`.
std::array<uint8_t, 256> tabulate(Loop loop, int source, int target) {
  std::array<uint8_t, 256> bytes;
  std::array<uint8_t, 256> table;
  std::iota(bytes.begin(), bytes.end(), 0);
  Schedule schedule;
  const auto place = [&](int position) { return Access{schedule.add_temporary(loop.code[position].dtype, 256), {1}}; };
  loop.sizes = {256};
  loop.inner_axes = 0;
  loop.code[source] = {.kind = Kind::kLoad, .dtype = loop.code[source].dtype, .access = place(source)};
  loop.code.push_back(
      {.kind = Kind::kStore, .dtype = loop.code[target].dtype, .operands = {target, -1, -1}, .access = place(target)});
  SizeTable size_table;
  const TileProgram program(loop, {}, {.goals = {static_cast<int>(loop.code.size()) - 1}}, {schedule, size_table});
  Sizes sizes;
  size_table.update({}, sizes);
  for (int64_t first = 0; first < 256; first += 16) {
    program.run({std::array<void*, 2>{bytes.data(), table.data()}.data(), sizes.data()},
                {.index = &first, .columns = 16});
  }
  return table;
}

class Matcher : EpilogueReader {
 public:
  using EpilogueReader::EpilogueReader;

  std::optional<Requantization> match() {
    int real = -1;
    int code = -1;
    for (const int position : LoopPart::whole(loop_).goals) {
      const Instruction& store = at(position);
      const bool is_real = is_matrix(store);
      if ((is_real ? real : code) >= 0 || !(is_real || is_byte_matrix(store))) return std::nullopt;
      (is_real ? real : code) = store.operands[0];
      (is_real ? form_.reals : form_.codes) = refer_to(store);
    }
    if (code < 0) position_ = real;
    else if (!take_codes(code) || (real >= 0 && real != position_)) return std::nullopt;
    form_.activation = take_activation();
    if (!take_residual_and_sums()) return std::nullopt;
    if (!form_.has_integer_result && (!form_.codes || form_.first || form_.divisor != 1)) return std::nullopt;
    // Only floats bring a NaN, whose cast is 0.
    const bool reads_floats = !form_.has_integer_result || (form_.residual && !form_.residual_decoding);
    if (form_.codes && reads_floats && !is_lowest_code_zero_) return std::nullopt;
    if (form_.codes && !form_.reals) move_clamp_into_rounding();
    form_.rounding.lowest = static_cast<uint8_t>(std::lrint(form_.rounding.low) + form_.rounding.zero);
    return form_;
  }

 private:
  /// Dividing the scales by less could overflow.
  static bool can_join(float divisor) { return divisor >= 1e-20F && std::isfinite(divisor); }

  bool has_dense_rows(const Instruction& access) const { return access.access.strides[1] == 1 || loop_.sizes[1] == 1; }
  bool is_byte_matrix(const Instruction& access) const { return is_byte(access.dtype) && has_dense_rows(access); }

  /// Along `axis`, 0 or 1, and the same all along the other.
  std::optional<Coefficient> as_coefficient(const Instruction& instruction, int axis) const {
    if (instruction.kind == Kind::kLiteral) {
      return Coefficient{.bits = is_float(instruction.dtype)
                                     ? std::bit_cast<int32_t>(static_cast<float>(instruction.real))
                                     : static_cast<int32_t>(instruction.integer)};
    }
    if (instruction.kind != Kind::kLoad) return std::nullopt;
    const Access& access = instruction.access;
    if (access.strides[1 - axis] != 0 || (access.strides[axis] != 0 && access.strides[axis] != 1)) return std::nullopt;
    return Coefficient{access.buffer, context_.sizes.add(access.offset), access.strides[axis] != 0};
  }

  std::optional<Coefficient> take_coefficient(Fn fn) {
    const Instruction* operand =
        take_operand(fn, [&](const Instruction& x) { return as_coefficient(x, 1).has_value(); });
    return operand != nullptr ? as_coefficient(*operand, 1) : std::nullopt;
  }

  bool take_cast(DType from) {
    if (at(position_).kind != Kind::kCast || at(at(position_).operands[0]).dtype != from) return false;
    position_ = at(position_).operands[0];
    return true;
  }

  /// From a cast to a byte back to what is rounded.
  std::optional<Rounding> take_rounding() {
    const int lift = at(position_).dtype == DType::kI8 ? 128 : 0;
    if (!is_byte(at(position_).dtype) || !take_cast(DType::kF32)) return std::nullopt;
    const Activation clamp = take_clamp();
    const float zero = take_literal(Fn::kAdd, 0);
    const auto is_code = [&](float x) { return x == std::trunc(x) && x >= -lift && x <= 255 - lift; };
    if (clamp.kind == Activation::Kind::kNone || !is_code(clamp.low) || !is_code(clamp.high) || !is_code(zero) ||
        !is_applied(Fn::kRound)) {
      return std::nullopt;
    }
    position_ = at(position_).operands[0];
    return Rounding{clamp.low - zero, clamp.high - zero, static_cast<int32_t>(zero) + lift, static_cast<uint8_t>(lift)};
  }

  bool take_codes(int stored) {
    const int source = position_ = byte_behind(loop_, stored);
    const std::optional<Rounding> rounding = source < 0 ? std::nullopt : take_rounding();
    if (!rounding) return false;
    form_.rounding = *rounding;
    is_lowest_code_zero_ = static_cast<uint8_t>(static_cast<int>(rounding->low) + rounding->zero + rounding->wrap) == 0;
    if (source != stored) use_table(tabulate(loop_, source, stored));
    form_.shift = take_coefficient(Fn::kAdd);
    form_.factor = take_coefficient(Fn::kMul);
    form_.divisor = take_literal(Fn::kDiv, 1);
    return can_join(form_.divisor);
  }

  /// A table that only adds a number, as a change of signedness does, needs no look-up.
  void use_table(const std::array<uint8_t, 256>& table) {
    for (int byte = 0; byte < 256; ++byte) {
      if (static_cast<uint8_t>(table[byte] - byte) != table[0]) form_.table = table;
    }
    if (!form_.table) form_.rounding.wrap += table[0];
  }

  /// From a dequantized value back to its code.
  std::optional<Decoding> take_decoding() {
    const int start = position_;
    Decoding decoding;
    decoding.origin = take_coefficient(Fn::kAdd);
    decoding.step = take_coefficient(Fn::kMul);
    decoding.zero = take_literal(Fn::kSub, 0);
    if (take_cast(DType::kU8) || take_cast(DType::kI8)) return decoding;
    position_ = start;
    return std::nullopt;
  }

  bool take_residual() {
    const std::optional<Decoding> decoding = take_decoding();
    const Instruction& load = at(position_);
    if (load.kind != Kind::kLoad || !has_dense_rows(load)) return false;
    if (load.dtype != (decoding ? DType::kU8 : DType::kF32) || (!decoding && load.access.strides[0] == 0)) return false;
    form_.residual = refer_to(load);
    form_.residual_decoding = decoding;
    return true;
  }

  bool take_residual_and_sums() {
    const int start = position_;
    for (int side = 0; side < 2 && is_applied(Fn::kAdd); ++side, position_ = start) {
      position_ = at(start).operands[side];
      if (!take_residual()) continue;
      position_ = at(start).operands[1 - side];
      return take_sums();
    }
    return take_sums();
  }

  /// From the code that `decoding` reads, which may have changed its signedness since it was rounded.
  bool take_first_rounding(const Decoding& decoding) {
    const int source = byte_behind(loop_, position_);
    if (source < 0 || !decoding.step || decoding.step->buffer >= 0) return false;
    const std::array<uint8_t, 256> table = tabulate(loop_, source, position_);
    const bool is_signed = at(position_).dtype == DType::kI8;
    position_ = source;
    const std::optional<Rounding> rounding = take_rounding();
    if (!rounding) return false;
    for (int steps = static_cast<int>(rounding->low); steps <= static_cast<int>(rounding->high); ++steps) {
      const uint8_t code = table[static_cast<uint8_t>(steps + rounding->zero + rounding->wrap)];
      if ((is_signed ? static_cast<int8_t>(code) : code) - decoding.zero != steps) return false;
    }
    const float divisor = take_literal(Fn::kDiv, 1);
    if (!can_join(divisor)) return false;
    form_.first = {divisor, within(*rounding, take_clamp(), divisor), std::bit_cast<float>(decoding.step->bits),
                   decoding.origin};
    return true;
  }

  bool take_sums() {
    if (const std::optional<Decoding> decoding = take_decoding(); decoding && !take_first_rounding(*decoding))
      return false;
    while (const std::optional<Coefficient> bias = take_coefficient(Fn::kAdd)) form_.biases.push_back(*bias);
    while (const std::optional<Coefficient> scale = take_coefficient(Fn::kMul)) form_.scales.push_back(*scale);
    form_.has_integer_result = take_cast(DType::kI32);
    while (form_.has_integer_result && take_term()) continue;
    return at(position_).kind == Kind::kResult &&
           at(position_).dtype == (form_.has_integer_result ? DType::kI32 : DType::kF32);
  }

  std::optional<Requantization::Term> as_term(const Instruction& x) const {
    if (const std::optional<Coefficient> column = as_coefficient(x, 1)) return {{.column = *column}};
    if (const std::optional<Coefficient> row = as_coefficient(x, 0)) return {{row, {.bits = 1}}};
    for (int side = 0; side < 2 && x.kind == Kind::kApply && x.fn == Fn::kMul; ++side) {
      const std::optional<Coefficient> row = as_coefficient(at(x.operands[side]), 0);
      const std::optional<Coefficient> column = as_coefficient(at(x.operands[1 - side]), 1);
      if (row && column) return {{row, *column}};
    }
    return std::nullopt;
  }

  bool take_term() {
    const Instruction& sum = at(position_);
    if (sum.kind != Kind::kApply || (sum.fn != Fn::kAdd && sum.fn != Fn::kSub)) return false;
    std::optional<Requantization::Term> term = as_term(at(sum.operands[1]));
    if (!term) return false;
    term->sign = sum.fn == Fn::kAdd ? 1 : -1;
    form_.terms.push_back(*term);
    position_ = sum.operands[0];
    return true;
  }

  /// With the clamp that comes before the division.
  static Rounding within(Rounding rounding, const Activation& clamp, float divisor) {
    if (clamp.kind == Activation::Kind::kNone) return rounding;
    const float low = std::clamp(clamp.low / divisor, rounding.low, rounding.high);
    rounding.high = std::clamp(clamp.high / divisor, rounding.low, rounding.high);
    rounding.low = low;
    return rounding;
  }

  bool is_positive(const Coefficient& coefficient) const {
    if (coefficient.buffer < 0) return std::bit_cast<float>(coefficient.bits) > 0;
    const Buffer& buffer = context_.schedule.buffers[coefficient.buffer];
    return buffer.kind == Buffer::Kind::kConstant &&
           std::ranges::all_of(to_doubles(buffer.constant), [](double value) { return value > 0; });
  }

  /// With no activation between them, the factors after it can join those before it.
  void move_clamp_into_rounding() {
    const Activation& clamp = form_.activation;
    if (clamp.kind != Activation::Kind::kClamp || form_.shift) return;
    if (form_.factor && !(clamp.low == 0 && clamp.high == kInfinity && is_positive(*form_.factor))) return;
    form_.rounding = within(form_.rounding, clamp, form_.divisor);
    form_.activation = {};
  }

  Requantization form_;
  bool is_lowest_code_zero_ = false;
};

}  // namespace

std::shared_ptr<const Requantization> Requantization::of(const Loop& loop, const CompileContext& context) {
  std::optional<Requantization> form = loop.sizes.size() == 2 ? Matcher(loop, context).match() : std::nullopt;
  if (!form) return nullptr;
  form->routine = find_routine(*form);
  return std::make_shared<Requantization>(*std::move(form));
}

}  // namespace camshaft::cpu
