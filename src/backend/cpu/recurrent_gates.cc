#include "backend/cpu/recurrent_gates.h"

#include "backend/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/recurrent_gates.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

/// One vector's worth of units.
struct Lanes {
  const GateUnits& units;
  int64_t first;

  HWY_INLINE F load(const float* row) const { return load_first(kF, row + first, units.count - first); }
  HWY_INLINE void store(F value, float* row) const { store_first(value, kF, row + first, units.count - first); }
  HWY_INLINE F projection(int gate) const { return load(units.projections + gate * units.projection_stride); }
  HWY_INLINE F product(int gate) const { return load(units.products + gate * units.product_stride); }
  HWY_INLINE F sum(int gate) const { return hn::Add(projection(gate), product(gate)); }
  HWY_INLINE F gate(int gate) const { return sigmoid(kF, sum(gate)); }
  HWY_INLINE void finish(F hidden) const {
    store(hidden, units.next_hidden);
    store(hidden, units.output);
  }
};

HWY_INLINE void tanh_rnn(const Lanes& lanes) { lanes.finish(tanh(kF, lanes.sum(0))); }
HWY_INLINE void relu_rnn(const Lanes& lanes) { lanes.finish(at_least(lanes.sum(0), hn::Zero(kF))); }

HWY_INLINE void lstm(const Lanes& lanes) {
  const F cell =
      hn::MulAdd(lanes.gate(2), lanes.load(lanes.units.cell), gated(kF, tanh(kF, lanes.sum(3)), lanes.sum(0)));
  lanes.store(cell, lanes.units.cell);
  lanes.finish(hn::Mul(lanes.gate(1), tanh(kF, cell)));
}

template <bool kResets>
HWY_INLINE void gru(const Lanes& lanes) {
  const F recurrent = hn::Add(lanes.product(2), lanes.load(lanes.units.candidate_bias));
  const F candidate = tanh(kF, hn::Add(lanes.projection(2), kResets ? gated(kF, recurrent, lanes.sum(1)) : recurrent));
  const F update = lanes.gate(0);
  lanes.finish(hn::MulAdd(update, lanes.load(lanes.units.hidden), hn::NegMulAdd(update, candidate, candidate)));
}

HWY_INLINE void gru_reset(const Lanes& lanes) {
  lanes.store(gated(kF, lanes.load(lanes.units.hidden), lanes.sum(1)), lanes.units.cell);
}

template <void (*kUpdate)(const Lanes&)>
void for_each_vector(const GateUnits& units) {
  for (int64_t first = 0; first < units.count; first += hn::Lanes(kF)) kUpdate({units, first});
}

}  // namespace

RecurrentGates recurrent_gates() {
  return {for_each_vector<tanh_rnn>,  for_each_vector<relu_rnn>,  for_each_vector<lstm>,
          for_each_vector<gru<true>>, for_each_vector<gru_reset>, for_each_vector<gru<false>>};
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
RecurrentGates find_recurrent_gates() { return CAMSHAFT_DISPATCH(recurrent_gates)(); }
}  // namespace camshaft::cpu
#endif
