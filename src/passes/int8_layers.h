// Quantizing a trained network's products to int8, from statistics of their inputs.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace camshaft {

/// A float32 matmul or ungrouped convolution with constant weights, deep enough to gain.
bool can_quantize(const Node& node);

/// For each channel, the last axis, of a layer's input.
class ChannelStatistics {
 public:
  /// What `add` takes, computed from x within the graph.
  static Value measure(Value x);
  void add(const Tensor& measured);

  size_t channels() const { return lowest.size(); }
  double mean(size_t channel) const { return sum[channel] / count; }
  double variance(size_t channel) const;

  std::vector<double> lowest;
  std::vector<double> highest;
  std::vector<double> sum;
  std::vector<double> squares;
  double count = 0;
};

/// A channel's value is near `origin` + `step` * (code - `zero`), with a code of 0 to 255.
struct InputCoding {
  std::vector<double> origin;
  std::vector<double> step;
  int zero = 0;
};

/// Channels with a narrow range get finer steps, which the weights then make up for. How much finer is chosen to give
/// the least rounding noise in all the layers that read this input. Nothing if its range is not finite.
std::optional<InputCoding> choose_coding(const ChannelStatistics& input, const std::vector<const Node*>& readers);

struct QuantizedWeights {
  /// int8 [outputs, taps..., channels].
  Tensor codes;
  /// For each output. The bias makes up for the coding's origin, and for the mean of the weights' rounding errors.
  Tensor scales;
  Tensor bias;
};

QuantizedWeights quantize_weights(const Node& layer, const ChannelStatistics& input, const InputCoding& coding);

/// The uint8 codes of x. With `pools_codes`, a max pooling that makes x takes place after the rounding.
Value encode_input(Value x, const InputCoding& coding, bool pools_codes);
Value decode_input(Value codes, const InputCoding& coding);
/// The layer in the quantize-dequantize form that back ends have integer kernels for.
Value quantized_layer(const Node& layer, Value codes, const InputCoding& coding, const QuantizedWeights& weights);

}  // namespace camshaft
