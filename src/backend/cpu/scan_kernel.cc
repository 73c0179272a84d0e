#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "base/scalar_math.h"

namespace camshaft::cpu {
namespace {

/// Keeps its running totals as T, which is double or int64_t, so that long sums lose nothing on the way.
template <class T>
class ScanKernel final : public Kernel {
 public:
  ScanKernel(const Step& step, const CompileContext& context)
      : adds_(step.node->fn == Fn::kAdd), source_(step.inputs[0], context), target_(step.outputs[0], context) {}

  void run(const Frame& frame) const override {
    const int64_t outer = source_.size(frame, 0);
    const int64_t length = source_.size(frame, 1);
    const int64_t inner = source_.size(frame, 2);
    const int64_t strips = divide_up(inner, kChunk);
    constexpr int64_t kCostPerElement = 32;
    share_work(frame, outer * strips, outer * length * inner * kCostPerElement, [&](int64_t begin, int64_t end, int) {
      for (int64_t strip = begin; strip < end; ++strip) {
        const int64_t column = strip % strips * kChunk;
        scan_strip(frame, strip / strips * length * inner + column, length, inner, std::min(kChunk, inner - column));
      }
    });
  }

 private:
  static constexpr int64_t kChunk = 256;

  /// Replaces rows of `width` values with their running totals.
  template <T (*kCombine)(T, T)>
  static void accumulate(T* values, int64_t count, T* totals, int64_t width) {
    if (count == width) {
      for (int64_t i = 0; i < width; ++i) values[i] = totals[i] = kCombine(totals[i], values[i]);
      return;
    }
    for (int64_t column = 0; column < width; ++column) {
      T total = totals[column];
      for (int64_t i = column; i < count; i += width) values[i] = total = kCombine(total, values[i]);
      totals[column] = total;
    }
  }

  void scan_strip(const Frame& frame, int64_t start, int64_t length, int64_t inner, int64_t width) const {
    std::array<T, kChunk> totals;
    std::array<T, kChunk> values;
    const Block wide{reinterpret_cast<std::byte*>(values.data()), 0, sizeof(T)};
    std::fill_n(totals.begin(), width, adds_ ? -T{0} : T{1});
    // Whole rows lie end to end, so several are converted at once.
    const int64_t batch = width == inner ? kChunk / width : 1;
    for (int64_t row = 0; row < length; row += batch) {
      const int64_t count = std::min(batch, length - row) * width;
      widen_({1,
              count,
              wide,
              {{{source_.element(frame, start + row * inner), 0, source_.element_bytes}}},
              source_.dtype,
              dtype_of<T>()});
      (adds_ ? accumulate<scalar::add> : accumulate<scalar::mul>)(values.data(), count, totals.data(), width);
      narrow_({1, count, {target_.element(frame, start + row * inner)}, {wide}, dtype_of<T>(), target_.dtype});
    }
  }

  bool adds_;
  ViewRef source_;
  ViewRef target_;
  MapFunction widen_ = find_conversion(source_.dtype, dtype_of<T>());
  MapFunction narrow_ = find_conversion(dtype_of<T>(), target_.dtype);
};

}  // namespace

std::unique_ptr<Kernel> make_scan_kernel(const Step& step, const CompileContext& context) {
  if (is_float(step.node->types[0].dtype)) return std::make_unique<ScanKernel<double>>(step, context);
  return std::make_unique<ScanKernel<int64_t>>(step, context);
}

}  // namespace camshaft::cpu
