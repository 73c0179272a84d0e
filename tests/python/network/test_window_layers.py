import itertools

import numpy as np
import pytest
from network_harness import assert_close, i32, onnx_oracle, randn

import camshaft as trt


def padding_for(mode, sizes, spans, strides, pre, post):
    """For each axis: the padding before, the padding after, and the number of windows."""
    for size, span, stride, before, after in zip(sizes, spans, strides, pre, post, strict=True):
        if mode.name.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
            before = total // 2 if mode == trt.PaddingMode.SAME_UPPER else total - total // 2
            after = total - before
        slack = size + before + after - span
        yield before, after, (-(-slack // stride) if mode == trt.PaddingMode.EXPLICIT_ROUND_UP else slack // stride) + 1


def windows(x, kernel, strides, dilations, mode, pre, post, padding, overhang):
    """[N, C, output..., taps]."""
    spans = [1 + dilation * (size - 1) for size, dilation in zip(kernel, dilations, strict=True)]
    plan = list(padding_for(mode, x.shape[2:], spans, strides, pre, post))
    x = np.pad(x, [(0, 0)] * 2 + [axis[:2] for axis in plan], constant_values=padding)
    x = np.pad(x, [(0, 0)] * 2 + [(0, stride) for stride in strides], constant_values=overhang)
    taps = []
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, dilations, strides, plan, strict=True)
        taps.append(x[(..., *(slice(k * d, k * d + s * (p[2] - 1) + 1, s) for k, d, s, p in axes))])
    return np.stack(taps, -1)


@pytest.mark.parametrize("mode", trt.PaddingMode)
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("groups", [1, 2])
def test_convolution(net, mode, rank, groups):
    kernel, strides, dilations = (3, 2, 2)[:rank], (2, 3, 1)[:rank], (1, 2, 1)[:rank]
    pre, post = (1, 0, 1)[:rank], (0, 2, 1)[:rank]
    x, weights, bias = randn(2, 4, *(9, 8, 3)[:rank]), randn(6, 4 // groups, *kernel), randn(6)
    layer = net.add_convolution_nd(net.input(x, [0, 2]), 6, kernel, weights, bias)
    layer.stride_nd, layer.dilation_nd, layer.num_groups = strides, dilations, groups
    layer.pre_padding, layer.post_padding, layer.padding_mode = pre, post, mode
    cells = windows(x, kernel, strides, dilations, mode, pre, post, 0, 0)
    cells = cells.reshape(2, groups, -1, *cells.shape[2:])
    want = np.einsum("ngc...t,gmct->ngm...", cells, weights.reshape(groups, 6 // groups, 4 // groups, -1))
    assert_close(net.run(layer), want.reshape(2, 6, *want.shape[3:]) + bias.reshape(6, *[1] * rank))


def test_convolution_with_weights_from_tensors(net):
    x, weights, bias = randn(1, 3, 6, 6), randn(4, 3, 3, 3), randn(4)
    layer = net.add_convolution_nd(net.input(x), 4, (3, 3), trt.Weights())
    layer.set_input(1, net.input(weights))
    layer.set_input(2, net.input(bias))
    layer.padding_nd = (1, 1)
    assert_close(net.run(layer), onnx_oracle("Conv", x, weights, bias, pads=[1] * 4))


@pytest.mark.parametrize("mode", trt.PaddingMode)
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("groups", [1, 2])
def test_deconvolution(net, mode, rank, groups):
    kernel, strides, dilations = (3, 2, 2)[:rank], (2, 4, 1)[:rank], (1, 2, 1)[:rank]
    pre, post = (1, 0, 1)[:rank], (0, 2, 0)[:rank]
    x, weights, bias = randn(2, 4, *(4, 3, 3)[:rank]), randn(4, 6 // groups, *kernel), randn(6)
    layer = net.add_deconvolution_nd(net.input(x, [0, 2]), 6, kernel, weights, bias)
    layer.stride_nd, layer.dilation_nd, layer.num_groups = strides, dilations, groups
    layer.pre_padding, layer.post_padding, layer.padding_mode = pre, post, mode

    parts = zip(np.split(x, groups, 1), np.split(weights, groups), strict=True)
    full = np.concatenate(
        [onnx_oracle("ConvTranspose", *part, strides=strides, dilations=dilations) for part in parts], 1
    )
    if mode.name.startswith("SAME"):
        trimmed = np.maximum(1 + np.multiply(dilations, np.subtract(kernel, 1)) - strides, 0)
        pre = trimmed // 2 if mode == trt.PaddingMode.SAME_UPPER else trimmed - trimmed // 2
        post = trimmed - pre
    kept = (slice(a, size - b) for a, b, size in zip(pre, post, full.shape[2:], strict=True))
    assert_close(net.run(layer), full[(..., *kept)] + bias.reshape(6, *[1] * rank))


@pytest.mark.parametrize("kind", trt.PoolingType)
@pytest.mark.parametrize("mode", trt.PaddingMode)
@pytest.mark.parametrize(("rank", "excludes_padding"), [(2, True), (2, False), (3, True)])
def test_pooling(net, kind, mode, rank, excludes_padding):
    kernel, strides, pre, post = (3, 3, 2)[:rank], (2, 2, 1)[:rank], (1, 0, 1)[:rank], (0, 1, 0)[:rank]
    x = randn(2, 3, *(7, 9, 3)[:rank]) - 2
    layer = net.add_pooling_nd(net.input(x, [0, 3]), kind, kernel)
    assert (layer.stride_nd, layer.average_count_excludes_padding) == ((1,) * rank, True)
    layer.stride_nd, layer.pre_padding, layer.post_padding, layer.padding_mode = strides, pre, post, mode
    layer.average_count_excludes_padding, layer.blend_factor = excludes_padding, 0.25
    geometry = (x, kernel, strides, (1,) * rank, mode, pre, post)
    largest = np.nanmax(windows(*geometry, np.nan, np.nan), -1)
    average = np.nanmean(windows(*geometry, np.nan if excludes_padding else 0, np.nan), -1)
    assert_close(net.run(layer), [largest, average, 0.75 * largest + 0.25 * average][kind])


ROUNDINGS = {"HALF_UP": "round_prefer_ceil", "HALF_DOWN": "round_prefer_floor", "FLOOR": "floor", "CEIL": "ceil"}
FILTERS = [("NEAREST", rounding, False) for rounding in trt.ResizeRoundMode] + [
    (mode, trt.ResizeRoundMode.FLOOR, excludes)
    for mode, excludes in [("LINEAR", False), ("CUBIC", False), ("CUBIC", True)]
]


@pytest.mark.parametrize("coordinates", trt.ResizeCoordinateTransformation)
@pytest.mark.parametrize(("mode", "rounding", "excludes_outside"), FILTERS)
@pytest.mark.parametrize("size", [(8, 3), (7, 12)])
def test_resize(net, coordinates, mode, rounding, excludes_outside, size):
    x, shape = randn(1, 1, 4, 6), (1, 1, *size)
    layer = net.add_resize(net.input(x))
    layer.shape, layer.resize_mode, layer.coordinate_transformation = shape, trt.InterpolationMode[mode], coordinates
    layer.nearest_rounding, layer.exclude_outside, layer.cubic_coeff = rounding, excludes_outside, -0.5
    want = onnx_oracle(
        "Resize",
        x,
        None,
        None,
        np.array(shape),
        mode=mode.lower(),
        coordinate_transformation_mode=coordinates.name.lower(),
        nearest_mode=ROUNDINGS[rounding.name],
        exclude_outside=int(excludes_outside),
        cubic_coeff_a=-0.5,
    )
    assert_close(net.run(layer), want)


def test_resize_by_scales_or_by_a_tensor(net):
    x = randn(1, 2, 5, 4)
    tensor = net.input(x, [2, 3])
    scaled, shaped = net.add_resize(tensor), net.add_resize(tensor)
    scaled.scales = shaped.scales = (1, 1, 1.5, 2)
    shaped.set_input(1, net.input(i32([1, 2, 7, 8])))
    assert shaped.scales is None
    with pytest.raises(trt.Error, match="while input 1"):
        shaped.shape = (1, 2, 3, 4)
    for got in net.run(scaled, shaped):
        assert_close(got, x[:, :, np.arange(7) * 5 // 7].repeat(2, 3))


@pytest.mark.parametrize("selector", trt.ResizeSelector)
def test_resize_to_one_pixel(net, selector):
    x = randn(1, 1, 2, 5)
    layer = net.add_resize(net.input(x))
    layer.shape, layer.resize_mode, layer.selector_for_single_pixel = (
        (1, 1, 2, 1),
        trt.InterpolationMode.LINEAR,
        selector,
    )
    layer.coordinate_transformation = trt.ResizeCoordinateTransformation.HALF_PIXEL
    assert_close(net.run(layer), x[..., [0 if selector == trt.ResizeSelector.UPPER else 2]])


@pytest.mark.parametrize("mode", trt.InterpolationMode)
@pytest.mark.parametrize(("sample", "padding"), [("FILL", "zeros"), ("CLAMP", "border"), ("REFLECT", "reflection")])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample(net, mode, sample, padding, align_corners):
    x, grid = randn(2, 2, 4, 5), randn(2, 3, 4, 2)
    if (mode.name, sample) == ("CUBIC", "CLAMP"):
        # Outside the input, ONNX's reference clamps the position, while PyTorch and Camshaft clamp each tap.
        grid = np.tanh(grid)
    layer = net.add_grid_sample(net.input(x, [2]), net.input(grid))
    layer.interpolation_mode, layer.sample_mode, layer.align_corners = mode, trt.SampleMode[sample], align_corners
    want = onnx_oracle(
        "GridSample", x, grid, mode=mode.name.lower(), padding_mode=padding, align_corners=int(align_corners)
    )
    assert_close(net.run(layer), want)
