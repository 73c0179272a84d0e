#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "base/convert.h"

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

  void scan_strip(const Frame& frame, int64_t start, int64_t length, int64_t inner, int64_t width) const {
    std::array<T, kChunk> totals;
    std::array<T, kChunk> values;
    std::fill_n(totals.begin(), width, adds_ ? -T{0} : T{1});
    // Whole rows lie end to end, so several are converted at once.
    const int64_t batch = width == inner ? kChunk / width : 1;
    for (int64_t row = 0; row < length; row += batch) {
      const int64_t count = std::min(batch, length - row) * width;
      convert(source_.element(frame, start + row * inner), source_.dtype, values.data(), dtype_of<T>(), count);
      for (T* line = values.data(); line < values.data() + count; line += width) {
        for (int64_t i = 0; i < width; ++i) {
          line[i] = totals[i] = adds_ ? scalar::add(totals[i], line[i]) : scalar::mul(totals[i], line[i]);
        }
      }
      convert(values.data(), dtype_of<T>(), target_.element(frame, start + row * inner), target_.dtype, count);
    }
  }

  bool adds_;
  ViewRef source_;
  ViewRef target_;
};

}  // namespace

std::unique_ptr<Kernel> make_scan_kernel(const Step& step, const CompileContext& context) {
  if (is_float(step.node->types[0].dtype)) return std::make_unique<ScanKernel<double>>(step, context);
  return std::make_unique<ScanKernel<int64_t>>(step, context);
}

}  // namespace camshaft::cpu
