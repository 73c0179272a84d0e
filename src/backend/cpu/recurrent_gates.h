// The arithmetic of one step of a recurrent cell with the usual activations. ops/recurrent.h has the formulas.
#pragma once

#include <cstdint>

namespace camshaft::cpu {

/// Some consecutive hidden units of one item of the batch.
struct GateUnits {
  int64_t count = 0;
  /// The input's projections and the recurrent products, each with a stride from gate to gate.
  const float* projections = nullptr;
  int64_t projection_stride = 0;
  const float* products = nullptr;
  int64_t product_stride = 0;
  const float* candidate_bias = nullptr;
  const float* hidden = nullptr;
  /// An LSTM's cell state, updated in place, or a GRU's hidden state times its reset gate.
  float* cell = nullptr;
  /// Both get the new hidden state.
  float* next_hidden = nullptr;
  float* output = nullptr;
};

using GateFunction = void (*)(const GateUnits& units);

struct RecurrentGates {
  GateFunction tanh_rnn;
  GateFunction relu_rnn;
  GateFunction lstm;
  /// For a GRU that resets after the product.
  GateFunction gru;
  /// For one that resets before: the first fills `cell`, which the candidate's product then takes.
  GateFunction gru_reset;
  GateFunction gru_update;
};

RecurrentGates find_recurrent_gates();

}  // namespace camshaft::cpu
