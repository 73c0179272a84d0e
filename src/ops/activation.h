// Activation functions beyond those in ops/math.h. Narrow floats are computed in float32 and rounded once.
#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// x, or slope * x where x is negative. `slope` broadcasts.
Value parametric_relu(Value x, Value slope);
Value leaky_relu(Value x, double slope);
/// x where it exceeds `threshold`, else 0.
Value thresholded_relu(Value x, double threshold);

/// x, or alpha * (e^x - 1) where x is negative.
Value elu(Value x, double alpha);
/// gamma * elu(x, alpha).
Value selu(Value x, double alpha, double gamma);
/// max(0, x) + min(0, alpha * (e^(x / alpha) - 1)).
Value celu(Value x, double alpha);

/// x / (1 + |x|).
Value softsign(Value x);
/// alpha * ln(1 + e^(beta * x)), without overflow.
Value softplus(Value x, double alpha = 1, double beta = 1);
/// alpha * tanh(beta * x).
Value scaled_tanh(Value x, double alpha, double beta);
/// alpha * x + beta, held within 0..1.
Value hard_sigmoid(Value x, double alpha, double beta);
Value hard_swish(Value x);
/// x * sigmoid(alpha * x), also known as SiLU.
Value swish(Value x, double alpha = 1);
/// x * tanh(softplus(x)).
Value mish(Value x);
/// x - bias above `threshold`, x + bias below its negative, and 0 between. It takes integers too.
Value shrink(Value x, double threshold, double bias);

}  // namespace camshaft::ops
