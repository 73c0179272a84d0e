import numpy as np
import pytest
from network_harness import assert_close, dynamically_quantized, f32, i32, onnx_oracle, quantized, randn, run, spread
from test_engine_execution import Times

import camshaft as trt

SOFTMAX = trt.AttentionNormalizationOp.SOFTMAX
PACKED = trt.AttentionIOForm.PACKED_NHD


def attention(q, k, v, causal=trt.CausalMaskKind.NONE, mask=True, bias=0, norm=SOFTMAX, rounding=lambda p: p):
    """Over the last three axes: heads, tokens, size."""
    k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) + bias
    queries, keys = scores.shape[-2:]
    seen = np.tri(queries, keys, [keys, 0, keys - queries][causal], bool) & mask
    weights = np.where(seen, np.exp(scores) if norm == SOFTMAX else scores, 0)
    if norm == SOFTMAX:
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    return rounding(weights) @ v


def operands(queries, keys, batch=2):
    return randn(batch, 4, queries, 8) / 3, randn(batch, 2, keys, 8, seed=1), randn(batch, 2, keys, 8, seed=2)


@pytest.mark.parametrize("norm", trt.AttentionNormalizationOp)
@pytest.mark.parametrize("causal", trt.CausalMaskKind)
@pytest.mark.parametrize(("queries", "keys"), [(3, 7), (5, 3)])
def test_grouped_attention(net, norm, causal, queries, keys):
    arrays = operands(queries, keys)
    layer = net.add_attention_v2(*(net.input(x, [2]) for x in arrays), norm, causal)
    assert_close(net.run(layer), attention(*arrays, causal, norm=norm))


@pytest.mark.parametrize("norm", trt.AttentionNormalizationOp)
@pytest.mark.parametrize("kind", ["mask", "bias"])
def test_attention_mask(net, norm, kind):
    arrays, mask = operands(3, 5), randn(2, 1, 3, 5)
    if kind == "mask":
        mask = mask > 0
        mask[0, 0, 1] = False
    layer = net.add_attention(*map(net.input, arrays), norm, False)
    layer.mask = net.input(mask)
    assert_close(net.run(layer), attention(*arrays, norm=norm, **{kind: mask}))
    layer.causal = True
    with pytest.raises(trt.Error, match="a mask and a causal kind"):
        net.plan()


@pytest.mark.parametrize("causal", trt.CausalMaskKind)
@pytest.mark.parametrize("packs_queries", [False, True])
@pytest.mark.parametrize("packs_keys", [False, True])
def test_attention_with_lengths(net, causal, packs_queries, packs_keys):
    q, k, v = operands(4, 6, batch=3)
    query_lengths, key_lengths = [2, 0, 4] if packs_queries else [4] * 3, [5, 0, 3]
    for b, length in enumerate(key_lengths):
        k[b, :, length:] = v[b, :, length:] = np.nan

    def pack(items, lengths):
        spare = np.zeros((2, *items[0].shape[::2]), np.float32)
        return np.concatenate([x[:, :n].swapaxes(0, 1) for x, n in zip(items, lengths, strict=True)] + [spare])

    given = [pack(q, query_lengths) if packs_queries else q] + [
        pack(x, key_lengths) if packs_keys else x for x in (k, v)
    ]
    layer = net.add_attention_v2(*map(net.input, given), SOFTMAX, causal)
    layer.key_value_lengths = net.input(i32(np.cumsum([0, *key_lengths]) if packs_keys else key_lengths))
    layer.key_value_form = trt.AttentionIOForm(packs_keys)
    if packs_queries:
        layer.query_form, layer.query_lengths = PACKED, net.input(i32(np.cumsum([0, *query_lengths])))
    lengths = enumerate(zip(query_lengths, key_lengths, strict=True))
    want = [attention(q[b, :, :m], k[b, :, :n], v[b, :, :n], causal) for b, (m, n) in lengths]
    assert_close(net.run(layer), pack(want, query_lengths) if packs_queries else want)


@pytest.mark.parametrize("target", [trt.int8, trt.fp8])
def test_attention_with_quantized_weights(net, target):
    arrays, scale = operands(3, 5), f32(1 / 64)
    layer = net.add_attention(*map(net.input, arrays), SOFTMAX, False)
    assert layer.normalization_quantize_to_type == trt.float32
    layer.normalization_quantize_scale, layer.normalization_quantize_to_type = net.constant(scale), target
    assert_close(net.run(layer), attention(*arrays, rounding=lambda p: quantized(p / scale, target) * scale))


def test_attention_is_listed_as_two_layers(net):
    layer = net.add_attention(*map(net.input, operands(1, 2)), SOFTMAX, True)
    assert [part.type for part in net.network] == [trt.LayerType.ATTENTION_INPUT, trt.LayerType.ATTENTION_OUTPUT]
    assert net.get_layer(0).attention is net.get_layer(1).attention is layer
    assert (layer.causal_kind, layer.mask, layer.get_input(6)) == (trt.CausalMaskKind.UPPER_LEFT, None, None)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("rotated", [0, 4])
@pytest.mark.parametrize("positions", [None, np.array([[0, 5, 2], [1, 1, 6]])])
def test_rotary_embedding(net, interleaved, rotated, positions):
    x = randn(2, 4, 3, 8)
    angles = randn(*((2, 3) if positions is None else (7,)), (rotated or 8) // 2)
    cos, sin = np.cos(angles), np.sin(angles)
    layer = net.add_rotary_embedding(net.input(x, [0]), net.constant(cos), net.constant(sin), interleaved, rotated)
    if positions is not None:
        layer.set_input(3, net.input(positions))
    want = onnx_oracle(
        "RotaryEmbedding", x, cos, sin, positions, interleaved=int(interleaved), rotary_embedding_dim=rotated
    )
    assert_close(net.run(layer), want)


@pytest.mark.parametrize("form", trt.AttentionIOForm)
def test_kv_cache_update_ignores_writes_past_the_end(net, form):
    cache, update = randn(2, 3, 6, 4), randn(2, 3, 3, 4)
    lengths = [1, 3] if form == PACKED else [3, 3]
    packed = np.concatenate([update[b, :, :n].swapaxes(0, 1) for b, n in enumerate(lengths)])
    tensors = net.input(cache), net.input(packed if form == PACKED else update), net.input(i32([1, 4]))
    layer = net.add_kv_cache_update(*tensors, trt.KVCacheMode.LINEAR)
    if form == PACKED:
        layer.update_form, layer.update_lengths = form, net.input(i32([0, 1, 4]))
    want = cache.copy()
    want[0, :, 1 : 1 + lengths[0]], want[1, :, 4:] = update[0, :, : lengths[0]], update[1, :, :2]
    assert_close(net.run(layer), want)


def test_kv_cache_stays_in_place_in_a_program_of_several_segments(net):
    cache = net.input(randn(1, 2, 64, 4))
    update = net.add_unary(net.input(randn(1, 2, 1, 4)), trt.UnaryOperation.EXP).get_output(0)
    net.mark_debug(update)
    context = net.engine(net.add_kv_cache_update(cache, update, net.input(i32([5])))).create_execution_context()
    times = context.profiler = Times()
    assert_close(run(context, net.feeds)[0][:, :, 5:6], np.exp(randn(1, 2, 1, 4)))
    # The one step that did not run is the copy of the cache.
    assert len(times.names) == context.engine.num_layers - 1


def test_kv_cache_must_be_bound_in_place(net):
    layer = net.add_kv_cache_update(
        net.input(randn(1, 1, 4, 2), name="past"), net.input(randn(1, 1, 1, 2)), net.input(i32([0]))
    )
    layer.get_output(0).name = "present"
    engine = net.engine(layer)
    assert (engine.get_aliased_input_tensor("present"), engine.get_aliased_input_tensor("past")) == ("past", None)
    with pytest.raises(trt.Error, match="'present'.*'past'"):
        engine.create_execution_context().execute_v2([trt.DeviceBuffer(32, net.device) for _ in range(4)])


class Experts:
    def __init__(self, net, tokens, count, dynamic=()):
        self.x, self.scores = randn(2, tokens, 8), abs(randn(2, tokens, 2))
        self.choices = np.random.default_rng(0).integers(-1, count + 1, (2, tokens, 2)).astype(np.int32)
        shapes = [(count, 8, 16), (count, 8, 16), (count, 16, 8)]
        self.weights = [randn(*shape, seed=seed) / 3 for seed, shape in enumerate(shapes)]
        self.biases = [randn(count, shape[2], seed=seed) for seed, shape in enumerate(shapes)]
        self.layer = net.add_moe(*(net.input(x, dynamic) for x in (self.x, self.choices, self.scores)))
        self.layer.set_gated_weights(*map(net.constant, self.weights), trt.MoEActType.SILU)

    def expected(self, gated, has_biases=False):
        is_valid = (self.choices >= 0) & (self.choices < len(self.weights[0]))
        chosen = np.where(is_valid, self.choices, 0)

        def project(x, which):
            return (x[..., None, :] @ self.weights[which][chosen])[..., 0, :] + has_biases * self.biases[which][chosen]

        middle = gated(project(self.x[:, :, None], 0), project(self.x[:, :, None], 1))
        return (project(middle, 2) * (self.scores * is_valid)[..., None]).sum(2)


def swiglu(gate, up, limit=np.inf, alpha=1, beta=0):
    gate = np.minimum(gate, limit)
    return gate / (1 + np.exp(-alpha * gate)) * (np.clip(up, -limit, limit) + beta)


@pytest.mark.parametrize("activation", trt.MoEActType)
@pytest.mark.parametrize(("tokens", "count"), [(1, 8), (9, 3), (5, 1), (0, 2)])
@pytest.mark.parametrize("dynamic", [(), (1,)])
def test_moe(net, activation, tokens, count, dynamic):
    experts = Experts(net, tokens, count, dynamic)
    experts.layer.activation_type = activation
    assert_close(net.run(experts.layer), experts.expected(swiglu if activation else np.multiply))


@pytest.mark.parametrize("source", ["input", "transposed", "quantized"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(trt.float32, 2e-5), (trt.float16, 1e-2), (trt.bfloat16, 1e-1)])
def test_moe_with_weights_of_any_origin(net, source, dtype, tolerance):
    def tensor_for(weights):
        if source == "input":
            return net.input(weights.astype(trt.nptype(dtype)))
        if source == "quantized":
            return net.add_dequantize(
                net.constant((8 * weights).astype(np.int8)), net.constant(f32(1 / 8)), dtype
            ).get_output(0)
        shuffle = net.add_shuffle(net.constant(weights.swapaxes(1, 2).astype(trt.nptype(dtype))))
        shuffle.first_transpose = (0, 2, 1)
        return shuffle.get_output(0)

    experts = Experts(net, 20, 3)
    experts.weights = [np.round(8 * weights) / 8 for weights in experts.weights]
    experts.layer.set_gated_weights(*map(tensor_for, experts.weights), trt.MoEActType.SILU)
    experts.layer.set_input(0, net.add_cast(experts.layer.get_input(0), dtype).get_output(0))
    assert_close(net.run(experts.layer), experts.expected(swiglu), tolerance)


def test_moe_with_biases_and_swiglu_parameters(net):
    experts = Experts(net, 5, 4)
    experts.layer.set_gated_biases(*map(net.constant, experts.biases))
    experts.layer.set_swiglu_params(1.0, 1.702, 0.5)
    assert_close(net.run(experts.layer), experts.expected(lambda g, u: swiglu(g, u, 1.0, 1.702, 0.5), True))


@pytest.mark.parametrize("target", [trt.fp8, trt.fp4])
@pytest.mark.parametrize("block", [None, (1, 1, 1, 8)])
def test_moe_quantization(net, target, block):
    experts, scale = Experts(net, 5, 4), f32(0.25)

    def rounded(gate, up):
        middle = swiglu(gate, up)
        if block is None:
            return quantized(middle / scale, target) * scale
        codes, scales = dynamically_quantized(middle, block, target, trt.e8m0, scale)
        return codes * spread(scales * scale, middle.shape)

    experts.layer.set_quantization_dynamic_dbl_q(net.constant(scale), target, block or (1, 1, 1, 4), trt.e8m0)
    if block is None:
        experts.layer.set_quantization_static(net.constant(scale), target)
    assert_close(net.run(experts.layer), experts.expected(rounded))


@pytest.mark.parametrize("tokens", [1, 5])
def test_moe_quantization_with_a_scale_for_each_expert(net, tokens):
    experts, scales = Experts(net, tokens, 4), f32([1 / 64, 0.25, 3, 1000])
    scale = scales[experts.choices.clip(0, 3)][..., None]
    experts.layer.set_quantization_static(net.constant(scales), trt.fp8)
    assert_close(
        net.run(experts.layer), experts.expected(lambda g, u: quantized(swiglu(g, u) / scale, trt.fp8) * scale)
    )
