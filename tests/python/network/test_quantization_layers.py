import numpy as np
import pytest
from network_harness import assert_close, dynamically_quantized, f32, quantized, randn, run, spread

import camshaft as trt

TARGETS = [trt.int8, trt.fp8, trt.int4, trt.fp4]


@pytest.mark.parametrize("target", TARGETS, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize(
    ("scale_shape", "options"),
    [
        ((), {}),
        ((4,), {"axis": 0}),
        ((4, 2), {}),
        ((2, 4), {"block_shape": (2, 4)}),
        ((1, 3), {"block_shape": (-1, 6)}),
    ],
)
def test_quantize_and_back(net, target, scale_shape, options):
    x = randn(4, 16) * f32([1, 1, 10, 1000])[:, None]
    x[0, :4] = [0.125, 0.375, 0.625, -0.375]
    scale = np.asarray(2 ** np.round(randn(*scale_shape)) / 4, np.float32)
    forth = net.add_quantize(net.input(x), net.constant(scale), target)
    back = net.add_dequantize(forth.get_output(0), net.constant(scale), trt.float32)
    for name, value in options.items():
        setattr(forth, name, value)
        setattr(back, name, value)
    per_element = spread(scale.reshape(*scale_shape, *[1] * (2 - scale.ndim)), x.shape)
    codes, values = net.run(forth, back)
    assert_close(codes, quantized(x / per_element, target), 0)
    assert_close(values, quantized(x / per_element, target) * per_element, 0)


@pytest.mark.parametrize("dtype", [trt.float16, trt.bfloat16])
def test_dequantize_to_a_half_type_with_a_zero_point(net, dtype):
    codes, scale = np.array([-128, 0, 127], np.int8), np.array(0.5, trt.nptype(dtype))
    layer = net.add_dequantize(net.input(codes), net.constant(scale), dtype)
    layer.set_input(2, net.constant(np.array(-1, np.int8)))
    assert_close(net.run(layer), [-63.5, 0.5, 64], 0)


def test_packed_four_bit_weights_have_the_first_element_in_the_low_half(net):
    packed = np.array([0x21, 0x8F, 0x07], np.uint8)
    weights = net.add_constant((5,), trt.Weights(trt.int4, packed.ctypes.data, 5)).get_output(0)
    assert_close(net.run(net.add_dequantize(weights, net.input(f32(2)))), [2, 4, -2, -16, 14])


@pytest.mark.parametrize("real", [trt.float32, trt.float16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize(
    ("target", "scale_type", "block"),
    [(trt.int4, None, 64), (trt.int8, None, 192), (trt.fp4, trt.fp8, 16), (trt.fp8, trt.e8m0, 32)],
)
def test_a_product_with_weights_in_blocks(net, real, target, scale_type, block):
    x, codes = randn(2, 7, 192).astype(trt.nptype(real)), quantized(4 * randn(1, 350, 192), target)
    scales = 2 ** np.round(randn(1, 350, 192 // block)) / 32
    scale = net.constant(scales.astype(trt.nptype(scale_type or real)))
    if scale_type == trt.fp8:
        scale = net.add_dequantize(scale, net.constant(np.array(0.5, x.dtype)), real).get_output(0)
        scales = 0.5 * scales
    weights = net.add_dequantize(net.constant(codes.astype(trt.nptype(target))), scale, real).get_output(0)
    product = net.add_matrix_multiply(net.input(x), trt.MatrixOperation.NONE, weights, trt.MatrixOperation.TRANSPOSE)
    net.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    engine = net.engine(product)
    want = x.astype(np.float32) @ (codes * spread(scales, codes.shape))[0].T
    assert_close(run(engine.create_execution_context(), net.feeds)[0], want, 1e-4 if real == trt.float32 else 4e-3)
    steps = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    assert "block_matmul" in steps or (net.device == "cpu" and target in (trt.fp4, trt.fp8))


def test_four_bit_inputs_are_packed(net):
    x = net.add_input("x", trt.int4, (3,))
    engine = net.engine(net.add_dequantize(x, net.constant(f32(1))))
    result = np.zeros(3, np.float32)
    engine.create_execution_context().execute_v2([np.array([0xE1, 0x05], np.uint8), result])
    assert_close(result, [1, -2, 5])


@pytest.mark.parametrize("target", [trt.fp4, trt.fp8, trt.int8], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("scale_type", [trt.fp8, trt.e8m0, trt.float32], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("block", [(1, 16), (2, -1)])
def test_dynamic_quantize_and_back(net, target, scale_type, block):
    x, global_scale = 5 * randn(4, 32), f32(0.25)
    x[:2] = 0
    tensor, outer = net.input(x), net.constant(global_scale)
    if block[0] == 1:
        layer = net.add_dynamic_quantize(tensor, 1, 16, target, scale_type)
    else:
        layer = net.add_dynamic_quantize_v2(tensor, block, target, scale_type)
    layer.set_input(1, outer)
    real_scales = net.add_dequantize(layer.get_output(1), outer).get_output(0)
    codes, scales, values = net.run(layer, net.add_dequantize(layer.get_output(0), real_scales))
    want_codes, want_scales = dynamically_quantized(x, block, target, scale_type, global_scale)
    np.testing.assert_allclose(scales.astype(np.float32), want_scales, rtol=1e-6)
    assert_close(codes, want_codes, 0)
    assert_close(values, want_codes * spread(want_scales * global_scale, x.shape))


@pytest.mark.parametrize("block", [(0, 4), (1, -2)])
def test_block_shape_is_checked(net, block):
    layer = net.add_quantize(net.input(randn(2, 8)), net.constant(f32([[1, 1]] * 2)))
    with pytest.raises(trt.Error, match="block_shape"):
        layer.block_shape = block
    assert layer.block_shape == ()
