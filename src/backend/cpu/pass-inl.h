// What the tiles of one PanelProduct share. It is read once for each instruction set.
#if defined(CAMSHAFT_PASS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_PASS_INL_H_
#undef CAMSHAFT_PASS_INL_H_
#else
#define CAMSHAFT_PASS_INL_H_
#endif

#include "backend/cpu/finish-inl.h"
#include "backend/cpu/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

struct Pass {
  HWY_INLINE Pass(const PanelProduct& product, const Destination& to)
      : product(product),
        finishing(to),
        start(product.is_first ? finishing.bias : Rows<const float>{to.output.data, to.output.stride}) {
    if (!product.is_last) finishing = Finishing({.output = to.output});
  }

  /// Call it after each tile. Sums are slow to load while they are still being stored, so it finishes several together.
  HWY_INLINE void finish_up_to(int64_t end_row) {
    constexpr int64_t kRowsPerFinish = 24;
    if (!finishing.has_rest || (end_row - finished_rows < kRowsPerFinish && end_row < product.rows)) return;
    finish(finishing.rest, finished_rows, end_row - finished_rows, product.columns);
    finished_rows = end_row;
  }

  const PanelProduct& product;
  Finishing finishing;
  /// The bias or the earlier parts' sums.
  Rows<const float> start;
  const char* upcoming = nullptr;
  int64_t upcoming_step = 0;
  int64_t finished_rows = 0;
};

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
