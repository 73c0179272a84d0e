#include "frontend/tensorflow/call.h"
#include "ops/control_flow.h"
#include "ops/normalization.h"
#include "ops/one_hot.h"

namespace camshaft::tf {
namespace {

using namespace ops;

int channel_axis(const Call& call) {
  const bool is_first = call.find("data_format") != nullptr && call.text("data_format").starts_with("NC");
  return normalize_axis(is_first ? 1 : -1, call[0].rank());
}

Value add_bias(const Call& call) {
  const int axis = channel_axis(call);
  const Value x = require_dim(call[0], axis, call.ranked(1, 1).dim(0), "number of channels");
  return x + along_axis(call[1], axis, x.rank());
}

Values fused_batch_norm(const Call& call) {
  const int axis = channel_axis(call);
  const Value x = cast(call[0], call[1].dtype());
  Value mean = call[3], variance = call[4], running_mean = mean, running_variance = variance;
  if (call.flag("is_training")) {
    Sizes axes = all_axes(x.rank());
    axes.erase(axes.begin() + axis);
    mean = reduce_mean(x, axes, kDropDims);
    const Value centred = x - along_axis(mean, axis, x.rank());
    variance = reduce_mean(centred * centred, axes, kDropDims);
    const Dim count = floor_div(product(x.shape()), x.dim(axis));
    const double weight = call.real("exponential_avg_factor");
    const auto blend = [&](Value old, Value now) { return weight == 1 ? now : old * (1 - weight) + now * weight; };
    running_mean = blend(running_mean, mean);
    running_variance = blend(running_variance, variance * scalar_like(x, count) / scalar_like(x, max(count - 1, 1)));
  }
  const Value y = batch_norm(x, axis, call[1], call[2], mean, variance, call.real("epsilon"));
  return {cast(y, call[0].dtype()), running_mean, running_variance, mean, variance, scalar_like(mean, 0.0)};
}

Value global_batch_norm(const Call& call) {
  const Value scale =
      call.flag("scale_after_normalization") ? call[4] : full(call.module(), call[0].dtype(), call[1].shape(), 1);
  return batch_norm(call[0], -1, scale, call[3], call[1], call[2], call.real("variance_epsilon"));
}

Value normalize_locally(const Call& call) {
  const int64_t radius = call.integer("depth_radius");
  return local_response_norm(call.ranked(0, 4), 3, radius, radius, call.real("bias"), call.real("alpha"),
                             call.real("beta"));
}

Values cross_entropy(const Call& call) {
  const Value logits = call.ranked(0, 2);
  return {-reduce_sum(call[1] * log_softmax(logits, 1), {1}, kDropDims), softmax(logits, 1) - call[1]};
}

Values sparse_cross_entropy(const Call& call) {
  const Value logits = call.ranked(0, 2), labels = call.ranked(1, 1);
  return {-squeeze(gather_along(log_softmax(logits, 1), unsqueeze(labels, {1}), 1, kNoWrap), {1}),
          softmax(logits, 1) -
              one_hot(labels, logits.dim(1), 1, scalar_like(logits, 1.0), scalar_like(logits, 0.0), false)};
}

/// Inputs from `first` on are x, the cell, the hidden state, weights, three peepholes and the bias. Results are the
/// input gate, cell, forget gate, output gate, candidate, squashed cell and hidden state.
Values lstm_step(const Call& call, size_t first, Value x, Value cell, Value hidden) {
  Values gates = split_evenly(matmul(concat({x, hidden}, 1), call.ranked(first + 3, 2)) + call[first + 7], 1, 4);
  const bool is_second_version = call.op() == "BlockLSTMV2";
  if (is_second_version) std::swap(gates[1], gates[2]);
  const auto peeped = [&](Value gate, size_t peephole, Value state) {
    return sigmoid(call.flag("use_peephole") ? gate + state * call[first + 4 + peephole] : gate);
  };
  const Value input = peeped(gates[0], 0, cell), candidate = tanh(gates[1]);
  const Value forget = peeped(is_second_version ? gates[2] : gates[2] + call.real("forget_bias"), 1, cell);
  cell = candidate * input + cell * forget;
  if (const double clip = call.real("cell_clip"); clip > 0) cell = clamp(cell, -clip, clip);
  const Value output = peeped(gates[3], 2, cell), squashed = tanh(cell);
  return {input, cell, forget, output, candidate, squashed, squashed * output};
}

Values block_lstm(const Call& call) {
  const Value x = call.ranked(1, 3);
  const Dim length = call.dim(0);
  Values results = loop(call.module(), from_dim(call.module(), length), {}, {call[2], call[3]},
                        [&](Value time, const Values& state) {
                          const Values step = lstm_step(call, 1, gather(x, time, 0), state[0], state[1]);
                          return LoopStep{.state = {step[1], step[6]}, .collected = step};
                        })
                       .collected;
  for (Value& result : results) result = pad(result, Shape(3, 0), {x.dim(0) - result.dim(0), 0, 0});
  return results;
}

Values gru_step(const Call& call) {
  const Value x = call.ranked(0, 2), hidden = call.ranked(1, 2);
  const Values gates = split_evenly(sigmoid(matmul(concat({x, hidden}, 1), call[2]) + call[4]), 1, 2);
  const Value candidate = tanh(matmul(concat({x, hidden * gates[0]}, 1), call[3]) + call[5]);
  return {gates[0], gates[1], candidate, gates[1] * (hidden - candidate) + candidate};
}

constexpr Definition kDefinitions[] = {
    {"BiasAdd", "value:T bias:T -> output:T; data_format='NHWC'", add_bias},
    {"BiasAddV1", "value:T bias:T -> output:T", add_bias},
    {"FusedBatchNorm",
     "x:T scale:T offset:T mean:T variance:T -> y:T batch_mean:T batch_variance:T reserve_space_1:T reserve_space_2:T; "
     "epsilon=0.0001 exponential_avg_factor=1.0 data_format='NHWC' is_training=true",
     fused_batch_norm},
    {"FusedBatchNormV2",
     "x:T scale:U offset:U mean:U variance:U -> y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U; "
     "epsilon=0.0001 exponential_avg_factor=1.0 data_format='NHWC' is_training=true",
     fused_batch_norm},
    {"FusedBatchNormV3",
     "x:T scale:U offset:U mean:U variance:U -> y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U "
     "reserve_space_3:U; epsilon=0.0001 exponential_avg_factor=1.0 data_format='NHWC' is_training=true",
     fused_batch_norm},
    {"BatchNormWithGlobalNormalization",
     "t:T m:T v:T beta:T gamma:T -> result:T; variance_epsilon:float scale_after_normalization:bool",
     global_batch_norm},
    {"LRN", "input:T -> output:T; depth_radius=5 bias=1.0 alpha=1.0 beta=0.5 T=Float", normalize_locally},
    {"Softmax", "logits:T -> softmax:T", [](const Call& call) { return softmax(call[0], -1); }},
    {"LogSoftmax", "logits:T -> logsoftmax:T", [](const Call& call) { return log_softmax(call[0], -1); }},
    {"SoftmaxCrossEntropyWithLogits", "features:T labels:T -> loss:T backprop:T", cross_entropy},
    {"SparseSoftmaxCrossEntropyWithLogits", "features:T labels:Tlabels -> loss:T backprop:T; Tlabels=Int64",
     sparse_cross_entropy},
    {"LSTMBlockCell",
     "x:T cs_prev:T h_prev:T w:T wci:T wcf:T wco:T b:T -> i:T cs:T f:T o:T ci:T co:T h:T; forget_bias=1.0 "
     "cell_clip=3.0 use_peephole=false",
     [](const Call& call) { return lstm_step(call, 0, call[0], call[1], call[2]); }},
    {"BlockLSTM",
     "seq_len_max:Int64 x:T cs_prev:T h_prev:T w:T wci:T wcf:T wco:T b:T -> i:T cs:T f:T o:T ci:T co:T h:T; "
     "forget_bias=1.0 cell_clip=3.0 use_peephole=false",
     block_lstm},
    {"BlockLSTMV2",
     "seq_len_max:Int64 x:T cs_prev:T h_prev:T w:T wci:T wcf:T wco:T b:T -> i:T cs:T f:T o:T ci:T co:T h:T; "
     "cell_clip=0.0 use_peephole=false",
     block_lstm},
    {"GRUBlockCell", "x:T h_prev:T w_ru:T w_c:T b_ru:T b_c:T -> r:T u:T c:T h:T", gru_step},
};
const Registration kRegistration("Layers", kDefinitions);

}  // namespace
}  // namespace camshaft::tf
