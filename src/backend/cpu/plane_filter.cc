#include "backend/cpu/plane_filter.h"

#include <algorithm>

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/plane_filter.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMaxOutputs = 4;

template <int kOutputs>
void filter_outputs(const PlaneFilter& filter, int64_t first) {
  constexpr int kVectors = kVectorRegisters == 32 || kOutputs <= 2 ? 4 : 2;
  static_assert(kVectors * kLanes <= kPlaneFilterStep);
  const auto taps = std::ssize(filter.offsets);
  const float* weights = filter.weights + first * taps;
  for (int64_t i = 0; i < filter.length; i += kVectors * kLanes) {
    F sums[kOutputs * kVectors];
    CAMSHAFT_UNROLL for (F& sum : sums) sum = hn::Zero(kF);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* source = filter.source + filter.offsets[tap] + i;
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const F pixels = hn::LoadU(kF, source + v * kLanes);
        CAMSHAFT_UNROLL for (int output = 0; output < kOutputs; ++output) {
          F& sum = sums[output * kVectors + v];
          sum = hn::MulAdd(pixels, hn::Set(kF, weights[output * taps + tap]), sum);
        }
      }
    }
    CAMSHAFT_UNROLL for (int k = 0; k < kOutputs * kVectors; ++k) {
      hn::StoreU(sums[k], kF,
                 filter.sums.data + (first + k / kVectors) * filter.sums.stride + i + k % kVectors * kLanes);
    }
  }
}

}  // namespace

void filter_all_outputs(const PlaneFilter& filter) {
  constexpr std::array kByCount = {filter_outputs<1>, filter_outputs<2>, filter_outputs<3>, filter_outputs<4>};
  for (int64_t first = 0; first < filter.outputs; first += kMaxOutputs)
    kByCount[std::min<int64_t>(filter.outputs - first, kMaxOutputs) - 1](filter, first);
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

void filter_planes(const PlaneFilter& filter) { CAMSHAFT_DISPATCH(filter_all_outputs)(filter); }

}  // namespace camshaft::cpu
#endif
