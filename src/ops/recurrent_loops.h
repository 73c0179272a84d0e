#pragma once

#include "ops/control_flow.h"

namespace camshaft::ops {

/// If a counted loop spells out an RNN, GRU or LSTM cell over the rows of a tensor, adds that layer to the current
/// graph, which then projects all steps at once and has a kernel for the rest. Gives what replaces the loop's results.
std::optional<LoopResults> as_recurrent_layer(const Node& loop, const Dim& trips);

}  // namespace camshaft::ops
