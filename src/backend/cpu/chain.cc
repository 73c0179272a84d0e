#include "backend/cpu/chain.h"

#include <algorithm>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/chain.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE F follow(Link link, F value, F operand) {
  // clang-format off
  switch (link) {
    case Link::kStart: return operand;
    case Link::kRound: return hn::Round(value);
    case Link::kIntegerToFloat: return hn::ConvertTo(kF, hn::BitCast(kI, value));
    case Link::kTruncate: return hn::IfThenElseZero(hn::Ge(hn::Abs(value), hn::Set(kF, 1.0F)), hn::Trunc(value));
    case Link::kAdd: return hn::Add(value, operand);
    case Link::kSubtract: return hn::Sub(value, operand);
    case Link::kSubtractFrom: return hn::Sub(operand, value);
    case Link::kMultiply: return hn::Mul(value, operand);
    case Link::kDivide: return hn::Div(value, operand);
    case Link::kAtLeast: return at_least(value, operand);
    case Link::kAtMost: return at_most(value, operand);
    case Link::kAddIntegers: return hn::BitCast(kF, hn::Add(hn::BitCast(kI, value), hn::BitCast(kI, operand)));
    case Link::kSubtractIntegers: return hn::BitCast(kF, hn::Sub(hn::BitCast(kI, value), hn::BitCast(kI, operand)));
  }
  // clang-format on
  return value;
}

/// Enough vectors that choosing each link costs little beside them. Rows past the last repeat it.
template <int kRows, int kVectors>
class Registers {
 public:
  static HWY_INLINE void run(const ChainCall& call, int64_t row, int64_t column, size_t lanes) {
    Registers registers(call, row, column, lanes);
    const Block* operand = call.operands;
    registers.template take<Link::kStart>(*operand++);
    for (const Link link : call.links) {
      // clang-format off
      switch (link) {
        case Link::kStart: break;
        case Link::kRound: registers.template change<Link::kRound>(); break;
        case Link::kIntegerToFloat: registers.template change<Link::kIntegerToFloat>(); break;
        case Link::kTruncate: registers.template change<Link::kTruncate>(); break;
        case Link::kAdd: registers.template take<Link::kAdd>(*operand++); break;
        case Link::kSubtract: registers.template take<Link::kSubtract>(*operand++); break;
        case Link::kSubtractFrom: registers.template take<Link::kSubtractFrom>(*operand++); break;
        case Link::kMultiply: registers.template take<Link::kMultiply>(*operand++); break;
        case Link::kDivide: registers.template take<Link::kDivide>(*operand++); break;
        case Link::kAtLeast: registers.template take<Link::kAtLeast>(*operand++); break;
        case Link::kAtMost: registers.template take<Link::kAtMost>(*operand++); break;
        case Link::kAddIntegers: registers.template take<Link::kAddIntegers>(*operand++); break;
        case Link::kSubtractIntegers: registers.template take<Link::kSubtractIntegers>(*operand++); break;
      }
      // clang-format on
    }
    registers.store({call.result.data, call.result.row_stride, sizeof(float)});
  }

 private:
  static constexpr int kCount = kRows * kVectors;

  HWY_INLINE Registers(const ChainCall& call, int64_t row, int64_t column, size_t lanes)
      : column_(column), lanes_(lanes) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) rows_[i] = i == 0 ? row : std::min(row + i, call.rows - 1);
  }

  /// From the block's own stride, or the compiler would keep each vector's offset in a register of its own.
  HWY_INLINE float* address(const Block& block, int i) const {
    return &block.at<float>(rows_[i / kVectors], column_) + i % kVectors * kLanes;
  }

  template <Link kLink>
  HWY_INLINE void change() {
#pragma GCC unroll 8
    for (F& value : values_) value = follow(kLink, value, value);
  }

  template <Link kLink>
  HWY_INLINE void take(const Block& operand) {
    if (operand.column_stride == 0) {
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) {
        const F x = hn::Set(kF, *operand.row<float>(rows_[i / kVectors]));
        values_[i] = follow(kLink, values_[i], x);
      }
    } else {
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) {
        const F x = load_first(kF, address(operand, i), lanes_);
        values_[i] = follow(kLink, values_[i], x);
      }
    }
  }

  HWY_INLINE void store(const Block block) const {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) store_first(values_[i], kF, address(block, i), lanes_);
  }

  F values_[kCount] = {};
  int64_t rows_[kRows];
  int64_t column_;
  size_t lanes_;
};

/// Four rows at a time, so that memory is read nearly in order.
void run_chain(const ChainCall& call) {
  const int64_t wide = call.columns / (8 * kLanes) * (8 * kLanes);
  for (int64_t first = 0; first < call.rows; first += 4) {
    const int64_t end = std::min(first + 4, call.rows);
    for (int64_t row = first; row < end; ++row) {
      for (int64_t column = 0; column < wide; column += 8 * kLanes) Registers<1, 8>::run(call, row, column, kLanes);
    }
    int64_t column = wide;
    if (call.columns - column >= 4 * kLanes) {
      for (int64_t row = first; row < end; row += 2) Registers<2, 4>::run(call, row, column, kLanes);
      column += 4 * kLanes;
    }
    if (call.columns - column >= 2 * kLanes) {
      Registers<4, 2>::run(call, first, column, kLanes);
      column += 2 * kLanes;
    }
    for (; column < call.columns; column += kLanes) Registers<4, 1>::run(call, first, column, call.columns - column);
  }
}

}  // namespace

ChainFunction chain_function() { return run_chain; }

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
ChainFunction find_chain() { return CAMSHAFT_DISPATCH(chain_function)(); }
}  // namespace camshaft::cpu
#endif
