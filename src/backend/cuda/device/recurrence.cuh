// All the steps of a recurrent layer in one kernel. A cluster takes one direction of one item, and its blocks share the
// units. A few lanes hold each unit's weights in registers, so a step costs one exchange of the hidden state.
#pragma once

#include "async.cuh"
#include "loop.cuh"

namespace recurrence {

enum Cell { kTanh, kRelu, kGru, kGruResettingAfterProduct, kLstm };

/// What belongs to one unit of one item in one direction.
struct Unit {
  /// Of the first gate, at step 0.
  const float* projections;
  const float* weights;
  float* outputs;
  i64 projection_step, projection_gate, weight_gate, output_step;
  i64 steps, length;
  bool is_backward;
  float hidden, cell, candidate_bias;
};

/// kLanes threads share a unit, and the first kKeptQuads quads of each one's weights stay in registers.
template <Cell kCell, int kUnits, int kRanks, int kLanes, int kKeptQuads>
class Layer {
 public:
  static constexpr int kGates = kCell == kLstm ? 4 : kCell >= kGru ? 3 : 1;
  static constexpr int kQuads = (kUnits + 4 * kLanes - 1) / (4 * kLanes);
  static constexpr int kPitch = 4 * kLanes * kQuads;

  /// `index` may lie past the last unit, and `unit` is then any other.
  INLINE Layer(Unit& unit, int index) : unit_(unit), index_(index) {
    UNROLL for (int i = 0; i < kKeptQuads * kGates; ++i) kept_[i / kGates][i % kGates] =
        load_weights(i / kGates, i % kGates);
    for (int i = threadIdx.x; i < 2 * kPitch; i += blockDim.x) states()[i] = 0;
    synchronize();
  }

  INLINE void run() {
    float upcoming[kGates];
    fetch(0, upcoming);
    for (i64 step = 0; step < unit_.length; ++step) {
      float projections[kGates];
      UNROLL for (int gate = 0; gate < kGates; ++gate) projections[gate] = upcoming[gate];
      share(unit_.hidden);
      if (step > 0) put(position(step - 1), unit_.hidden);
      fetch(step + 1, upcoming);
      advance(projections);
    }
    if (unit_.length > 0) put(position(unit_.length - 1), unit_.hidden);
    for (i64 at = unit_.length; at < unit_.steps; ++at) put(at, 0);
  }

 private:
  INLINE static float* states() { return reinterpret_cast<float*>(shared_memory); }
  INLINE static int column(int quad) { return 4 * (quad * kLanes + threadIdx.x % kLanes); }
  INLINE i64 position(i64 step) const { return unit_.is_backward ? unit_.length - 1 - step : step; }

  INLINE Vector<float, 4> load_weights(int quad, int gate) const {
    return load_vector<4>(unit_.weights + gate * unit_.weight_gate + column(quad), kUnits - column(quad));
  }

  INLINE void fetch(i64 step, float (&projections)[kGates]) const {
    const float* row = unit_.projections + position(step) * unit_.projection_step;
    UNROLL for (int gate = 0; gate < kGates; ++gate) projections[gate] =
        step < unit_.length ? row[gate * unit_.projection_gate] : 0;
  }

  INLINE void put(i64 at, float value) const {
    if (index_ < kUnits && threadIdx.x % kLanes == 0) unit_.outputs[at * unit_.output_step] = value;
  }

  INLINE static void synchronize() {
    if constexpr (kRanks > 1) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    else __syncthreads();
  }

  /// Gives every block all the units' values. Two buffers take turns, so that slower threads can still read the last.
  INLINE void share(float value) {
    current_ = kPitch - current_;
    float* const target = states() + current_ + index_;
    for (int rank = threadIdx.x % kLanes; rank < kRanks && index_ < kUnits; rank += kLanes) {
      if constexpr (kRanks == 1) *target = value;
      else
        asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address_in_block(shared_address(target), rank)),
                     "f"(value)
                     : "memory");
    }
    synchronize();
  }

  /// The products of what was shared last with the weights of gates kFirst to kLast.
  template <int kFirst, int kLast>
  INLINE void multiply(float (&sums)[kGates]) const {
    const auto add = [&](int quad, auto weights_of) {
      const auto state = load_aligned<4>(states() + current_ + column(quad));
      UNROLL for (int gate = kFirst; gate <= kLast; ++gate) {
        const Vector<float, 4> weights = weights_of(gate);
        UNROLL for (int l = 0; l < 4; ++l) sums[gate] += state[l] * weights[l];
      }
    };
    UNROLL for (int quad = 0; quad < kKeptQuads; ++quad) add(quad, [&](int gate) { return kept_[quad][gate]; });
#pragma unroll 2
    for (int quad = kKeptQuads; quad < kQuads; ++quad) add(quad, [&](int gate) { return load_weights(quad, gate); });
    all_reduce<kLanes, 1, 32, kLast - kFirst + 1>(sums + kFirst, [](float x, float y) { return x + y; });
  }

  INLINE void advance(const float (&p)[kGates]) {
    float r[kGates] = {};
    multiply<0, kCell == kGru ? 1 : kGates - 1>(r);
    if constexpr (kCell == kLstm) {
      unit_.cell = scalar::sigmoid(p[2] + r[2]) * unit_.cell + scalar::sigmoid(p[0] + r[0]) * scalar::tanh(p[3] + r[3]);
      unit_.hidden = scalar::sigmoid(p[1] + r[1]) * scalar::tanh(unit_.cell);
    } else if constexpr (kCell >= kGru) {
      const float update = scalar::sigmoid(p[0] + r[0]);
      const float reset = scalar::sigmoid(p[1] + r[1]);
      if constexpr (kCell == kGru) {
        share(reset * unit_.hidden);
        multiply<2, 2>(r);
      }
      const float memory = (kCell == kGru ? 1.0f : reset) * (r[2] + unit_.candidate_bias);
      unit_.hidden = (1.0f - update) * scalar::tanh(p[2] + memory) + update * unit_.hidden;
    } else {
      unit_.hidden = kCell == kRelu ? scalar::max(p[0] + r[0], 0.0f) : scalar::tanh(p[0] + r[0]);
    }
  }

  Unit& unit_;
  int index_;
  int current_ = 0;
  Vector<float, 4> kept_[kKeptQuads][kGates];
};

}  // namespace recurrence
