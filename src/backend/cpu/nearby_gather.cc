#include "backend/cpu/nearby_gather.h"

#include <algorithm>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/nearby_gather.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

bool gather_nearby(const Block source, int64_t size, const int64_t* indices, const Block target, int64_t rows,
                   int64_t columns) {
  if (size < kLanes || columns < kLanes) return false;
  const hn::ScalableTag<int64_t> wide;
  for (int64_t next = 0; next < columns; next += kLanes) {
    const int64_t column = std::min(next, columns - kLanes);
    const int64_t first = std::clamp<int64_t>(indices[column], 0, size - kLanes);
    const auto low = hn::Sub(hn::LoadU(wide, indices + column), hn::Set(wide, first));
    const auto high = hn::Sub(hn::LoadU(wide, indices + column + kLanes / 2), hn::Set(wide, first));
    const auto past_vector = hn::AndNot(hn::Set(wide, kLanes - 1), hn::Or(low, high));
    if (!hn::AllTrue(wide, hn::Eq(past_vector, hn::Zero(wide)))) return false;
    const auto lanes = hn::IndicesFromVec(kF, hn::ConcatEven(kI, hn::BitCast(kI, high), hn::BitCast(kI, low)));
    for (int64_t row = 0; row < rows; ++row) {
      const F window = hn::LoadU(kF, source.row<float>(row) + first);
      hn::StoreU(hn::TableLookupLanes(window, lanes), kF, target.row<float>(row) + column);
    }
  }
  return true;
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

bool try_gather_nearby(const Block& source, int64_t size, const int64_t* indices, const Block& target, int64_t rows,
                       int64_t columns) {
  return CAMSHAFT_DISPATCH(gather_nearby)(source, size, indices, target, rows, columns);
}

}  // namespace camshaft::cpu
#endif
