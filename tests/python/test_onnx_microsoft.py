"""The com.microsoft operators, against ONNX Runtime. A quantized result may differ by one step."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx_oracle import Weight, case, compare, integers, normal

op = partial(case, domain="com.microsoft")
stepwise = partial(op, atol=1)
i32 = partial(np.array, dtype=np.int32)


def codes(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def signed(*shape):
    """Narrow enough for a runtime that adds pairs of products in 16 bits."""
    return integers(-64, 64, *shape, dtype=np.int8)


def step(scale=0.05, zero=120):
    return Weight(np.float32(scale)), Weight(np.uint8(zero))


def grouped(new, past, lengths, total, *more, packed=False, **attributes):
    batch = len(lengths)
    heads = [normal(batch, new, 128), None, None] if packed else [normal(batch, new, n * 16) for n in (4, 2, 2)]
    # Runtimes differ in what they leave past an item's length.
    used = np.arange(past)[:, None] < i32(lengths)[:, None, None, None] - new
    caches = [normal(batch, 2, past, 16) * used for _ in range(2)]
    inputs = [*heads, *caches, i32(lengths) - 1, i32(total), *more]
    return op("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


def packed_product(bits, zero_points=None, bias=None):
    weights = Weight(codes(5, 3, 4 * bits)), Weight(normal(5, 3) / 2**bits), zero_points, None, bias
    return op("MatMulNBits", normal(2, 3, 80), *weights, K=80, N=5, bits=bits, block_size=32, atol=1e-4)


X = normal(2, 3, 8)
IMAGE = codes(1, 4, 6, 6)
ANGLES = Weight(normal(12, 8)), Weight(normal(12, 8))
PROJECTION = Weight(normal(8, 24)), Weight(normal(24))
MASK = i32([[1, 1, 0], [1, 0, 1]])

ATTENTION = [
    op("Attention", X, *PROJECTION, num_heads=2, atol=1e-4),
    op("Attention", X, *PROJECTION, MASK, None, normal(1, 2, 3, 3), num_heads=2, scale=0.1),
    op("Attention", X, *PROJECTION, i32([3, 2]), num_heads=2, scale=0.1),
    op("Attention", X, *PROJECTION, i32([3, 2, 1, 0]), num_heads=2, scale=0.1),
    op("Attention", X, *PROJECTION, None, normal(2, 2, 2, 5, 4), outputs=2, num_heads=2, unidirectional=1, scale=0.1),
    op("Attention", X, *PROJECTION, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.1),
    op(
        "QAttention",
        codes(2, 3, 8),
        Weight(signed(8, 24)),
        normal(24),
        np.float32(0.01),
        np.float32(0.01),
        MASK,
        np.uint8(128),
        np.int8(0),
        num_heads=2,
    ),
    op("MultiHeadAttention", X, normal(2, 3, 8), normal(2, 3, 12), normal(28), MASK, num_heads=2),
    op("MultiHeadAttention", X, normal(2, 2, 5, 4), normal(2, 2, 5, 4), num_heads=2),
    op(
        "MultiHeadAttention",
        X,
        X,
        X,
        None,
        None,
        normal(2, 1, 3, 5),
        normal(2, 2, 2, 4),
        normal(2, 2, 2, 4),
        outputs=3,
        num_heads=2,
    ),
    op(
        "MultiHeadAttention",
        X,
        X,
        X,
        None,
        None,
        None,
        normal(2, 2, 2, 4),
        normal(2, 2, 2, 4),
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
    grouped(4, 0, [4, 4], 4),
    grouped(1, 5, [6, 3], 6, *ANGLES, do_rotary=1),
    grouped(1, 9, [6, 3], 6, *ANGLES, do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(3, 4, [7], 7, local_window_size=2),
    grouped(3, 4, [7], 7, softcap=1.5, scale=0.5),
    grouped(3, 4, [7], 7, smooth_softmax=1),
    grouped(1, 4, [5], 5, *ANGLES, np.array([[9]]), normal(1, 1, 1, 5), normal(4), do_rotary=1),
    op("RotaryEmbedding", normal(2, 3, 32), np.array([2]), *ANGLES),
    op("RotaryEmbedding", normal(2, 2, 3, 16), integers(0, 12, 2, 3, dtype=np.int64), *ANGLES, interleaved=1),
    op("RotaryEmbedding", normal(2, 3, 48), np.array([0]), *ANGLES, num_heads=2, rotary_embedding_dim=16),
]

FUSED = [
    op("SkipLayerNormalization", X, normal(2, 3, 8), normal(8), normal(8), normal(8), outputs=[1, 0, 0, 1]),
    op("SkipSimplifiedLayerNormalization", X, normal(1, 3, 8), normal(8), outputs=[1, 0, 0, 1], epsilon=0.1),
    case("SimplifiedLayerNormalization", X, normal(8), epsilon=0.1),
    op(
        "EmbedLayerNormalization",
        integers(0, 9, 2, 3),
        MASK,
        normal(9, 8),
        normal(5, 8),
        normal(2, 8),
        normal(8),
        normal(8),
        MASK,
        outputs=3,
    ),
    op("Gelu", X),
    op("GatherND", X, np.array([[1, 2], [0, 0]])),
    op("GridSample", normal(1, 2, 4, 4), normal(1, 3, 3, 2), mode="bilinear"),
    op("Trilu", X, upper=0),
    op("BiasGelu", X, normal(8)),
    op("FastGelu", X, normal(8)),
    op("QuickGelu", X),
    op("FusedConv", normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3), normal(1, 3, 3, 3), activation="Relu"),
    op("FusedConv", normal(1, 2, 5, 5), normal(3, 2, 3, 3), activation="Clip", activation_params=[-1.0, 2.0]),
    op("FusedGemm", normal(3, 4), normal(5, 4), normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.3),
    op("FusedMatMul", X, normal(2, 5, 8), transB=1, alpha=0.5),
    op("FusedMatMul", normal(3, 2, 8), normal(8, 2, 4), transBatchA=1, transBatchB=1),
    op("CDist", normal(3, 4), normal(5, 4), metric="euclidean"),
]

QUANTIZED = [
    *[packed_product(bits) for bits in (2, 4, 8)],
    packed_product(4, Weight(codes(5, 2)), Weight(normal(5))),
    packed_product(4, Weight(normal(5, 3))),
    op("GatherBlockQuantized", Weight(codes(6, 24)), np.array([[5, -1], [0, 2]]), normal(6, 3), block_size=16),
    op("GatherBlockQuantized", Weight(codes(6, 24)), np.array([4]), normal(6, 3), codes(6, 2), block_size=16),
    op("GatherBlockQuantized", Weight(codes(6, 32)), np.array([4]), normal(6, 2), block_size=16, bits=8),
    op(
        "GatherBlockQuantized",
        Weight(integers(-8, 8, 32, 4, dtype=ml_dtypes.int4)),
        np.array([3, 20]),
        normal(2, 4),
        block_size=16,
        quantize_axis=0,
    ),
    op("DynamicQuantizeMatMul", X, Weight(signed(8, 5)), normal(5), signed(5) // 8, normal(5), atol=1e-4),
    op(
        "MatMulIntegerToFloat",
        codes(2, 3, 8),
        Weight(signed(8, 5)),
        np.float32(0.01),
        normal(5),
        np.uint8(9),
        None,
        normal(5),
        atol=1e-4,
    ),
    stepwise(
        "QGemm", codes(3, 8), *step(), Weight(codes(5, 8)), *step(0.01), integers(-99, 99, 5), *step(0.2), transB=1
    ),
    stepwise("QLinearAdd", IMAGE, *step(), codes(6), *step(0.02, 3), *step(0.1)),
    stepwise("QLinearMul", IMAGE, *step(), codes(6), *step(0.02, 3), *step(0.2)),
    stepwise("QLinearSigmoid", IMAGE, *step(), *step(1 / 256, 0)),
    stepwise("QLinearLeakyRelu", IMAGE, *step(), *step(), alpha=0.2),
    stepwise("QLinearSoftmax", IMAGE, *step(), *step(1 / 256, 0), axis=1, attributes={"opset": 13}),
    stepwise("QLinearAveragePool", IMAGE, *step(), *step(0.04), kernel_shape=[3, 3], pads=[1, 1, 0, 0]),
    stepwise("QLinearGlobalAveragePool", IMAGE, *step(), *step(0.01), channels_last=1),
    stepwise("QLinearConcat", *step(), IMAGE, *step(), IMAGE, *step(0.02), axis=2),
    stepwise("QLinearWhere", IMAGE > 99, IMAGE, *step(), codes(6), *step(0.02), *step()),
    # ONNX Runtime also rounds the inputs and the state to 8 bits.
    op(
        "DynamicQuantizeLSTM",
        X,
        Weight(signed(1, 8, 16)),
        Weight(signed(1, 4, 16)),
        *[None] * 5,
        *[np.full([1], 0.01, np.float32), np.zeros(1, np.int8)] * 2,
        outputs=3,
        hidden_size=4,
        atol=0.02,
    ),
]


@pytest.mark.parametrize(("model", "feeds", "atol"), ATTENTION + FUSED + QUANTIZED)
def test_matches_onnx_runtime(model, feeds, atol, device):
    compare(model, feeds, atol, device)
