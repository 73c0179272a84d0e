import numpy as np
import pytest
from network_harness import assert_close, f32, i32, onnx_oracle, randn, run

import camshaft as trt


def test_shuffle(net):
    x = randn(2, 3, 4)
    layer = net.add_shuffle(net.input(x, [0]))
    layer.first_transpose, layer.reshape_dims = (1, 2, 0, 7), (0, -1, 2)
    layer.second_transpose = trt.Permutation([2, 0, 1])
    assert_close(net.run(layer), x.transpose(1, 2, 0).reshape(3, -1, 2).transpose(2, 0, 1))


def test_shuffle_with_sizes_from_tensors(net):
    x = randn(2, 3, 4)
    tensor = net.input(x, [0, 1])
    mirrored, given, empty = net.add_shuffle(tensor), net.add_shuffle(tensor), net.add_shuffle(net.input(randn(3, 0)))
    mirrored.set_input(1, net.add_slice(net.add_shape(tensor).get_output(0), [2], [3], [-1]).get_output(0))
    given.set_input(1, net.input(i32([-1, 8])))
    empty.reshape_dims, empty.zero_is_placeholder = (0, 5), False
    assert mirrored.get_output(0).shape == (4, -1, -1)
    for got, want in zip(
        net.run(mirrored, given, empty), [x.reshape(4, 3, 2), x.reshape(3, 8), np.zeros((0, 5))], strict=True
    ):
        assert_close(got, want)


def test_shuffle_cannot_infer_a_size_beside_zero(net):
    layer = net.add_shuffle(net.input(randn(0, 3)))
    layer.reshape_dims, layer.zero_is_placeholder = (0, -1), False
    with pytest.raises(trt.Error, match="cannot be inferred beside"):
        net.plan(layer)


def test_slice_within_bounds(net):
    x = randn(5, 6, 3)
    tensor = net.input(x, [0])
    fixed, chosen = net.add_slice(tensor, (4, 1, 2), (3, 2, 4), (-2, 3, 0)), net.add_slice(tensor, [0], [0], [1])
    chosen.axes = [-2]
    chosen.set_input(1, net.input(i32([2])))
    chosen.set_input(2, net.input(i32([3])))
    everywhere, on_one_axis = net.run(fixed, chosen)
    assert_close(everywhere, x[::-2, 1::3, [2] * 4])
    assert_close(on_one_axis, x[:, 2:5])


@pytest.mark.parametrize(
    ("mode", "padding"), [("WRAP", "wrap"), ("CLAMP", "edge"), ("FILL", "constant"), ("REFLECT", "reflect")]
)
@pytest.mark.parametrize("rows", [1, 4])
def test_slice_out_of_bounds(net, mode, padding, rows):
    x = randn(rows, 3)
    layer = net.add_slice(net.input(x, [0]), (-9, 8), (10, 6), (2, -3))
    layer.mode = trt.SampleMode[mode]
    fill = {"constant_values": 7} if mode == "FILL" else {}
    if fill:
        layer.set_input(4, net.constant(f32(7)))
    assert_close(net.run(layer), np.pad(x, 20, padding, **fill)[11:31:2, 28:10:-3])


def test_strict_slice_fails_out_of_bounds(net):
    layer = net.add_slice(net.input(randn(4), [0]), [2], [3], [1])
    layer.name = "too_far"
    with pytest.raises(trt.Error, match="too_far"):
        net.run(layer)


def test_padding_concatenation_and_unit_axes(net):
    x, y = randn(2, 1, 4, 5), randn(2, 3, 4, 5)
    tensor = net.input(x)
    rows = net.add_concatenation([tensor, tensor])
    rows.axis = 2
    layers = [
        net.add_padding_nd(tensor, (1, -2), (-1, 3)),
        net.add_concatenation([tensor, net.input(y, [1])]),
        rows,
        net.add_squeeze(tensor, net.constant(i32([-3]))),
        net.add_unsqueeze(tensor, net.constant(i32([0, -1]))),
        net.add_shape(tensor),
    ]
    padded = np.pad(x[:, :, :-1, 2:], [(0, 0), (0, 0), (1, 0), (0, 3)])
    wants = [padded, np.concatenate([x, y], 1), np.concatenate([x, x], 2), x[:, 0], x[None, ..., None], x.shape]
    for got, want in zip(net.run(*layers), wants, strict=True):
        assert_close(got, want)


def test_gather_gives_zero_out_of_range(net):
    x = randn(2, 3, 4)
    got = net.run(net.add_gather(net.input(x), net.input(i32([[0, -1], [3, -4]])), 1))
    assert_close(got, np.stack([x[:, [0, 2]], np.zeros((2, 2, 4))], 1))


@pytest.mark.parametrize(("data_items", "index_items"), [(2, 2), (1, 2), (2, 1)])
def test_gather_for_each_item(net, data_items, index_items):
    x, indices = randn(data_items, 3, 4), i32([[[0, 3]], [[2, 1]]])[:index_items]
    layer = net.add_gather(net.input(x), net.input(indices), 2)
    layer.num_elementwise_dims = 1
    assert_close(net.run(layer), [x[b % data_items][:, indices[b % index_items]] for b in range(2)])


def test_gather_elements_and_nd(net):
    x, elements, tuples = randn(2, 3, 4), i32([[[0, -1], [2, 1]]]), i32([[[0], [2]], [[-1], [1]]])
    tensor = net.input(x)
    by_element = net.add_gather_v2(tensor, net.input(elements), trt.GatherMode.ELEMENT)
    by_element.axis = 2
    plain, batched = (net.add_gather_v2(tensor, net.input(t), trt.GatherMode.ND) for t in (i32([[1, -2]]), tuples))
    batched.num_elementwise_dims = 1
    wants = [np.take_along_axis(x[:1, :2], elements, 2), x[[1], [-2]], [x[0, [0, 2]], x[1, [-1, 1]]]]
    for got, want in zip(net.run(by_element, plain, batched), wants, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("mode", trt.ScatterMode)
def test_scatter_drops_writes_out_of_range(net, mode):
    x = randn(3, 4)
    want = x.copy()
    if mode == trt.ScatterMode.ELEMENT:
        indices, updates = i32([[1, -1], [4, 0]]), randn(2, 2)
        want[[0, 0, 1], [1, 3, 0]] = updates[[0, 0, 1], [0, 1, 1]]
    else:
        indices, updates = i32([[2], [3], [-3]]), randn(3, 4, seed=1)
        want[[2, 0]] = updates[[0, 2]]
    layer = net.add_scatter(net.input(x), net.input(indices), net.input(updates), mode)
    layer.axis = 1
    assert_close(net.run(layer), want)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(net, axis):
    layer = net.add_one_hot(net.input(i32([[0, -1], [3, 1]])), net.constant(f32([-2, 5])), net.constant(i32(3)), axis)
    hot = np.array([[[1, 0, 0], [0, 0, 1]], [[0, 0, 0], [0, 1, 0]]])
    assert_close(net.run(layer), np.moveaxis(np.where(hot, 5, -2), 2, axis))


@pytest.mark.parametrize("batch_axis", [0, 1])
def test_reverse_sequence(net, batch_axis):
    x, lengths = randn(4, 4, 2), i32([1, 4, 2, 3])
    layer = net.add_reverse_sequence(net.input(x), net.input(lengths))
    assert (layer.batch_axis, layer.sequence_axis) == (1, 0)
    layer.batch_axis, layer.sequence_axis = batch_axis, 1 - batch_axis
    assert_close(
        net.run(layer), onnx_oracle("ReverseSequence", x, lengths, batch_axis=batch_axis, time_axis=1 - batch_axis)
    )


@pytest.mark.parametrize("threshold", [0, 100])
@pytest.mark.parametrize("dtype", [trt.int32, trt.int64])
def test_non_zero(net, threshold, dtype):
    x = randn(3, 4, 2) * (randn(3, 4, 2) > threshold)
    assert_close(net.run(net.add_non_zero(net.input(x), dtype)), np.nonzero(x))


def test_linspace(net):
    fixed, exact = (
        net.add_fill([4], trt.FillOperation.LINSPACE),
        net.add_fill([2], trt.FillOperation.LINSPACE, trt.int64),
    )
    assert (fixed.alpha, fixed.beta) == (0, 1)
    fixed.alpha, fixed.beta, exact.alpha, exact.beta = 1.5, -0.5, 2**60 + 1, 3
    given = net.add_fill([], trt.FillOperation.LINSPACE, trt.int32)
    for index, value in enumerate([[2, 3], 7, [10, 1]]):
        given.set_input(index, net.input(i32(value)))
    wants = [[1.5, 1, 0.5, 0], [2**60 + 1, 2**60 + 4], [[7, 8, 9], [17, 18, 19]]]
    for got, want in zip(net.run(fixed, exact, given), wants, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(("op", "mean", "deviation"), [("RANDOM_UNIFORM", 3.5, 3 / 12**0.5), ("RANDOM_NORMAL", 2, 5)])
def test_random_fill(net, op, mean, deviation):
    layers = [net.add_fill([100, 200], trt.FillOperation[op]) for _ in range(2)]
    for layer in layers:
        layer.alpha, layer.beta = 2, 5
    context = net.engine(*layers).create_execution_context()
    first, twin = run(context, {})
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    assert not np.array_equal(first, twin)
    assert not np.array_equal(first, run(context, {})[0])
    assert_close(run(net.engine().create_execution_context(), {})[0], first, 0)


def random_boxes(*shape):
    return np.concatenate([randn(*shape, 2), 1 + abs(randn(*shape, 2, seed=1))], -1)


@pytest.mark.parametrize("box_format", trt.BoundingBoxFormat)
def test_nms_orders_by_score_across_classes(net, box_format):
    boxes, scores = random_boxes(2, 12), randn(2, 12, 3)
    layer = net.add_nms(net.input(boxes), net.input(scores), net.constant(i32(3)))
    layer.set_input(3, net.constant(f32(0.3)))
    layer.bounding_box_format = box_format
    kept, count = net.run(layer)
    by_class = onnx_oracle(
        "NonMaxSuppression",
        boxes,
        scores.transpose(0, 2, 1),
        np.array([3]),
        f32([0.3]),
        f32([0]),
        center_point_box=int(box_format),
    )
    assert_close(kept, sorted(by_class.tolist(), key=lambda row: (row[0], -scores[row[0], row[2], row[1]])))
    assert count == len(by_class)


def test_nms_with_boxes_for_each_class_and_a_candidate_limit(net):
    apart, together = [[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]], [[0, 0, 1, 1]] * 3
    boxes, scores = f32([apart, together]).transpose(1, 0, 2)[None], f32([[[0.9, 0.8], [0.6, 0.7], [0.5, 0.1]]])
    layer = net.add_nms(net.input(boxes), net.input(scores), net.constant(i32(5)), trt.int64)
    layer.topk_box_limit = 4
    assert_close(net.run(layer)[0], [[0, 0, 0], [0, 1, 0], [0, 0, 1]])


def test_axes_to_squeeze_cannot_be_an_input(net):
    layer = net.add_squeeze(net.input(randn(1, 3)), net.input(i32([0]), name="axes"))
    for needs_the_axes in (lambda: layer.get_output(0).shape, lambda: net.plan(layer)):
        with pytest.raises(trt.Error, match="needs its axes.*input 'axes' must be a constant"):
            needs_the_axes()
