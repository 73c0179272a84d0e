// Recurrent layers. D is the number of directions, H the hidden size and G the number of gates.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace camshaft::ops {

/// With p the input's projection, r(h) the product of h with the gate's recurrent weights, and f, g, k the activations:
enum class Cell : uint8_t {
  /// h' = f(p + r(h))
  kRnn,
  /// Gates in the order update z, reset s, candidate n: z, s = f(p + r(h)); n = g(p + r(s h) + candidate_bias) or, with
  /// `resets_after_product`, g(p + s (r(h) + candidate_bias)); h' = (1 - z) n + z h
  kGru,
  /// Gates in the order input i, output o, forget e, candidate n: i, o, e = f(p + r(h)); n = g(p + r(h));
  /// c' = e c + i n; h' = o k(c')
  kLstm,
};

constexpr int gate_count(Cell cell) { return cell == Cell::kRnn ? 1 : (cell == Cell::kGru ? 3 : 4); }
constexpr int activation_count(Cell cell) { return static_cast<int>(cell) + 1; }

struct GateActivation {
  enum class Kind : uint8_t {
    kSigmoid,
    kTanh,
    kRelu,
    kSoftsign,
    kSoftplus,
    kLeakyRelu,
    kThresholdedRelu,
    kElu,
    kAffine,
    kScaledTanh,
    kHardSigmoid,
  };
  Kind kind = Kind::kTanh;
  double alpha = 0;
  double beta = 0;

  bool operator==(const GateActivation&) const = default;
};

struct RecurrentOptions {
  Cell cell = Cell::kLstm;
  /// For D = 1. With D = 2, the second direction is the one that runs backward.
  bool runs_backward = false;
  bool resets_after_product = false;
  /// The forget gate is 1 - i.
  bool couples_forget_gate = false;
  /// If positive, what goes into f and g is held within ±clip.
  double clip = 0;
  /// f, g, k as far as the cell has them, for each direction. Empty means the usual: tanh; sigmoid, tanh; sigmoid,
  /// tanh, tanh.
  std::vector<GateActivation> activations;

  bool is_backward(int64_t direction) const { return runs_backward || direction == 1; }
};

struct RecurrentResults {
  Value outputs;  ///< [T, B, D, H], zero past an item's length.
  Value hidden;   ///< [D, B, H]
  Value cell;     ///< [D, B, H], for an LSTM.
};

/// The composite "recurrence": the part of a layer that has to go step by step. Floats are float32 or float64.
struct Recurrence {
  Value projections;     ///< [T, B, D, G * H], with the biases added.
  Value weights;         ///< [D, G * H, H]
  Value hidden;          ///< [D, B, H]
  Value cell;            ///< [D, B, H], for an LSTM.
  Value candidate_bias;  ///< [D, H], for a GRU.
  Value peepholes;       ///< Optional, for an LSTM: [D, 3 * H]. Gates i and e also get these times c, and o times c'.
  Value lengths;         ///< Optional: int32 [B], within 0..T. An item's state stands still at later positions.
  RecurrentOptions options;

  /// The node's inputs are the values that are present, in the order above, and its results a RecurrentResults.
  static Recurrence of(const Node& node);
  /// The usual cells, which back ends have kernels for: `options.activations` is empty, or all ReLU in a simple RNN.
  bool is_plain() const;
};

RecurrentResults recurrence(const Recurrence& operands);

/// A whole layer. All but the first three may be absent, which means zeros or the full length.
struct RecurrentLayer {
  Value x;                  ///< [T, B, I]
  Value input_weights;      ///< [D, G * H, I]
  Value recurrent_weights;  ///< [D, G * H, H]
  Value input_bias;         ///< [D, G * H]
  Value recurrent_bias;     ///< [D, G * H]
  Value hidden;
  Value cell;
  Value peepholes;
  Value lengths;
  RecurrentOptions options;
};

/// Projects the inputs of all steps in one product, then runs the recurrence. Results have x's type.
RecurrentResults recurrent_layer(const RecurrentLayer& layer);

}  // namespace camshaft::ops
