// Lower precision is a matter of storage: loops compute in float32 either way. Only what is multiplied is narrowed, so
// masks, statistics and a residual stream that only norms read keep their range.
#include "passes/precision.h"

#include "passes/lowering.h"

namespace camshaft {

void narrow_buffers(Schedule& schedule, const SupportQuery& support, DType narrow) {
  std::vector<bool> is_wanted(schedule.buffers.size());
  std::vector<bool> is_barred(schedule.buffers.size());
  for (const Step& step : schedule.steps) {
    const bool is_product =
        step.kind != Step::Kind::kLoop && (step.has_epilogue() || step.kind == Step::Kind::kComposite);
    const uint32_t narrow_inputs = is_product && !keeps_float32(*step.node) ? support(*step.node).narrow_inputs : 0;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      (i < 32 && (narrow_inputs >> i & 1) != 0 ? is_wanted : is_barred)[step.inputs[i].buffer] = true;
    }
    for (const View& output : step.outputs) is_barred[output.buffer] = true;
  }
  for (size_t id = 0; id < schedule.buffers.size(); ++id) {
    Buffer& buffer = schedule.buffers[id];
    const bool is_ours = buffer.kind == Buffer::Kind::kTemporary || buffer.kind == Buffer::Kind::kConstant;
    if (is_ours && buffer.dtype == DType::kF32 && is_wanted[id] && !is_barred[id]) buffer.dtype = narrow;
  }
}

}  // namespace camshaft
