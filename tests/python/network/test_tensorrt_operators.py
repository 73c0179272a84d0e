"""The ONNX operators that exporters write for TensorRT, against NumPy."""

import numpy as np
import pytest
from network_harness import assert_close, dynamically_quantized, f32, quantized, randn, spread
from onnx import TensorProto, helper, numpy_helper

import camshaft as trt


def run_nodes(net, nodes, inputs, outputs, weights=None):
    """The first axis of each input is dynamic."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["batch", *x.shape[1:]])
        for name, x in inputs.items()
    ]
    constants = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "g", declared, list(map(helper.make_empty_tensor_value_info, outputs)), constants)
    parser = trt.OnnxParser(net.network, net.log)
    assert parser.parse(helper.make_model(graph).SerializeToString()), parser.get_error(0)
    for name, x in inputs.items():
        net.feeds[name] = x
        net.profile.set_shape(name, (1, *x.shape[1:]), x.shape, (8, *x.shape[1:]))
    return net.run()


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def detections(corners, scores, room, background, is_agnostic):
    """For one image, with thresholds of 0.75 for scores and 0.2 for overlaps."""
    kept = []
    for box, label in zip(*np.unravel_index(np.argsort(-scores, None), scores.shape), strict=True):
        place = corners[box, label % corners.shape[1]]
        rivals = [other for other, _, kind in kept if is_agnostic or kind == label]
        if label != background and scores[box, label] >= 0.75 and all(overlap(place, other) <= 0.2 for other in rivals):
            kept.append((place, scores[box, label], label))
    padded = (kept + [(np.zeros(4), 0, 0)] * room)[:room]
    return [min(len(kept), room)], *zip(*padded, strict=True)


@pytest.mark.parametrize(
    ("domain", "options", "has_anchors", "box_classes"),
    [
        ("TRT", {}, False, ()),
        ("", {"box_coding": 1, "background_class": 1}, False, ()),
        ("trt", {"class_agnostic": 1, "score_activation": 1}, False, (3,)),
        ("", {"box_coding": 1}, True, (3,)),
        ("", {"class_agnostic": 1}, True, ()),
    ],
)
def test_efficient_nms(net, domain, options, has_anchors, box_classes):
    boxes, scores = abs(randn(4, 20, *box_classes, 4)), randn(4, 20, 3)
    # Images with few detections, and with none.
    scores[1] -= 1
    scores[2] -= 9
    anchors = abs(randn(1, 20, 4)) if has_anchors else None
    if not options.get("box_coding"):
        boxes[..., 2:] += boxes[..., :2]
    corners = boxes.reshape(4, 20, -1, 4)
    if options.get("box_coding"):
        center, size = corners[..., :2], corners[..., 2:]
        if has_anchors:
            center, size = (
                center * anchors[..., None, 2:] + anchors[..., None, :2],
                np.exp(size) * anchors[..., None, 2:],
            )
        corners = np.concatenate([center - size / 2, center + size / 2], -1)
    elif has_anchors:
        anchors[..., 2:] += anchors[..., :2]
        corners = corners + anchors[:, :, None]
    if not options.get("score_activation"):
        scores[2, 0, 0] = 0.75 if domain == "TRT" else 0
    outputs, weights = ["count", "corners", "confidences", "classes"], {"anchors": anchors} if has_anchors else {}
    limits = {"score_threshold": 0.75, "iou_threshold": 0.2, "max_output_boxes": 6, "plugin_version": "1"}
    node = helper.make_node(
        "EfficientNMS_TRT", ["boxes", "scores", *weights], outputs, domain=domain, **limits, **options
    )
    got = run_nodes(net, [node], {"boxes": boxes, "scores": scores}, outputs, weights)

    scores = 1 / (1 + np.exp(-scores)) if options.get("score_activation") else scores
    rules = options.get("background_class", -1), options.get("class_agnostic")
    want = [detections(*image, 6, *rules) for image in zip(corners, scores, strict=True)]
    assert [x.dtype for x in got] == [np.int32, np.float32, np.float32, np.int32]
    for result, expected in zip(got, zip(*want, strict=True), strict=True):
        assert_close(result, expected)


def node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), domain="trt", **attributes)


def test_fp8(net):
    x, scale = 40 * randn(3, 16), f32(0.125)
    nodes = [node("TRT_FP8QuantizeLinear", "x scale", "q"), node("TRT_FP8DequantizeLinear", "q scale", "y")]
    assert_close(run_nodes(net, nodes, {"x": x}, ["y"], {"scale": scale}), quantized(x / scale, trt.fp8) * scale)


def test_nvfp4(net):
    x, scale = randn(3, 32), f32(1 / 64)
    nodes = [
        node("TRT_FP4DynamicQuantize", "x scale", "q s", axis=-1, block_size=16, scale_type=TensorProto.FLOAT8E4M3FN),
        node("DequantizeLinear", "s scale", "steps"),
        node("DequantizeLinear", "q steps", "y", axis=-1, block_size=16),
    ]
    codes, scales = dynamically_quantized(x, (1, 16), trt.fp4, trt.fp8, scale)
    assert_close(run_nodes(net, nodes, {"x": x}, ["y"], {"scale": scale}), codes * spread(scales * scale, x.shape))


def test_mxfp8(net):
    x, weights, exponents = randn(3, 64), randn(1, 64).astype(trt.nptype(trt.fp8)), np.uint8([[120, 130]])
    blocks = {"axis": -1, "block_size": 32}
    nodes = [
        node("TRT_MXFP8DynamicQuantize", "x", "q s", output_dtype=TensorProto.FLOAT8E4M3FN, **blocks),
        node("TRT_MXFP8DequantizeLinear", "q s", "y", output_dtype=TensorProto.FLOAT, **blocks),
        node("TRT_MXFP8DequantizeLinear", "weights exponents", "w", **blocks),
    ]
    y, w = run_nodes(net, nodes, {"x": x}, ["y", "w"], {"weights": weights, "exponents": exponents})
    codes, scales = dynamically_quantized(x, (1, 32), trt.fp8, trt.e8m0, 1)
    assert_close(y, codes * spread(scales, x.shape))
    assert_close(w, f32(weights) * spread(f32([[2**-7, 8]]), w.shape), 0)
