#include "backend/cpu/vector_gather.h"

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/vector_gather.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

/// As int32, or -1 where out of range.
HWY_INLINE I read_positions(const int64_t* indices, const WordGather& gather) {
  const hn::ScalableTag<int64_t> wide;
  const auto size = hn::Set(wide, gather.size);
  const auto half = [&](int64_t first) HWY_ATTR {
    auto index = hn::LoadU(wide, indices + first);
    if (gather.wraps) index = hn::Add(index, hn::And(hn::BroadcastSignBit(index), size));
    const auto is_bad = hn::Or(hn::BroadcastSignBit(index), hn::VecFromMask(wide, hn::Not(hn::Lt(index, size))));
    return hn::BitCast(kI, hn::Or(index, is_bad));
  };
  return hn::ConcatEven(kI, half(kLanes / 2), half(0));
}

/// One vector's worth of columns, in rows that share their indices.
HWY_INLINE bool gather_columns(const WordGather& gather, int64_t first_row, int64_t end_row, int64_t column) {
  const I positions = read_positions(gather.indices.row<int64_t>(first_row) + column, gather);
  const auto is_bad = hn::Lt(positions, hn::Zero(kI));
  if (!gather.ignores_bad_indices && !hn::AllFalse(kI, is_bad)) return false;
  const int64_t column_step = gather.source.column_stride / 4;
  const auto store = [&](int64_t row, I words) HWY_ATTR {
    hn::StoreU(hn::IfThenZeroElse(is_bad, words), kI, gather.target.row<int32_t>(row) + column);
  };
  // Neighbours that lie within one vector, as when an image is enlarged or padded, take a shuffle.
  if (column_step == 0 && gather.stride == 1 && gather.size >= kLanes) {
    const int64_t start = std::clamp<int64_t>(hn::GetLane(positions), 0, gather.size - kLanes);
    const I lanes = hn::Sub(positions, hn::Set(kI, start));
    if (hn::AllTrue(kI, hn::Eq(hn::And(lanes, hn::Set(kI, kLanes - 1)), lanes))) {
      for (int64_t row = first_row; row < end_row; ++row) {
        const I window = hn::LoadU(kI, gather.source.row<int32_t>(row) + start);
        store(row, hn::TableLookupLanes(window, hn::IndicesFromVec(kI, lanes)));
      }
      return true;
    }
  }
  const I offsets = hn::Add(hn::Mul(hn::IfThenZeroElse(is_bad, positions), hn::Set(kI, gather.stride)),
                            hn::Mul(hn::Iota(kI, 0), hn::Set(kI, column_step)));
  for (int64_t row = first_row; row < end_row; ++row)
    store(row, hn::GatherIndex(kI, &gather.source.at<int32_t>(row, column), offsets));
  return true;
}

}  // namespace

bool gather_words(const WordGather gather) {
  const int64_t reach = gather.size * std::max<int64_t>(std::abs(gather.stride), 1);
  if (gather.columns < kLanes || gather.size == 0 || reach + kLanes * std::abs(gather.source.column_stride) > INT32_MAX)
    return false;
  const int64_t together = gather.indices.row_stride == 0 ? gather.rows : 1;
  for (int64_t row = 0; row < gather.rows; row += together) {
    // The last vector overlaps the one before it.
    for (int64_t column = 0; column < gather.columns; column += kLanes) {
      if (!gather_columns(gather, row, row + together, std::min(column, gather.columns - kLanes))) return false;
    }
  }
  return true;
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

bool try_gather(const WordGather& gather) { return CAMSHAFT_DISPATCH(gather_words)(gather); }

}  // namespace camshaft::cpu
#endif
