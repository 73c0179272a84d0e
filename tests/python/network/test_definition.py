import gc

import numpy as np
import pytest
from network_harness import Net, assert_close, f32, i32, randn

import camshaft as trt

RELU, SUM = trt.ActivationType.RELU, trt.ElementWiseOperation.SUM


@pytest.fixture
def net():
    return Net("cpu")


@pytest.fixture
def chain(net):
    tensor = net.add_input("a", trt.float32, [1])
    for name in ("Fritz", "Adam", "James"):
        tensor = net.add_activation(tensor, RELU).get_output(0)
        tensor.name = name
    return net.network


def test_tensors_keep_their_names(chain):
    assert [layer.get_output(0).name for layer in chain] == ["Fritz", "Adam", "James"]
    assert chain.get_layer(2).type == trt.LayerType.ACTIVATION


def test_renaming_a_layer_leaves_its_tensors_alone(chain):
    chain[1].name = "Eva"
    assert (chain[1].name, chain[1].get_output(0).name, chain[2].get_input(0).name) == ("Eva", "Adam", "Adam")


def test_inputs_and_outputs_are_listed_in_order(net):
    a, b = (net.add_input(name, trt.float32, [1]) for name in ("input_a", "input_b"))
    total = net.add_elementwise(a, b, SUM).get_output(0)
    total.name = "output_c"
    net.mark_output(total)
    assert [tensor.name for tensor in net.inputs] == ["input_a", "input_b"]
    assert (net.num_inputs, net.get_input(0), net.get_input(1)) == (2, a, b)
    assert ([tensor.name for tensor in net.outputs], net.num_outputs) == (["output_c"], 1)
    with pytest.raises(trt.Error, match="no input 2: there are 2"):
        net.get_input(2)


def test_an_input_is_not_a_layer(net):
    x = net.add_input("x", trt.float32, [1])
    added = [net.add_activation(x, kind) for kind in (RELU, trt.ActivationType.SIGMOID)]
    assert [layer.type for layer in net.network] == [trt.LayerType.ACTIVATION] * 2
    assert [layer.type for layer in added] == [RELU, trt.ActivationType.SIGMOID]
    assert len({layer.name for layer in added} | {layer.get_output(0).name for layer in added}) == 4


def test_shapes_and_types_follow_every_edit(net):
    x = net.add_input("x", trt.float32, (1, 3, 8, 8))
    pooling = net.add_pooling_nd(x, trt.PoolingType.MAX, (2, 2))
    last = net.add_activation(pooling.get_output(0), RELU).get_output(0)
    assert last.shape == (1, 3, 7, 7)
    pooling.stride_nd = trt.DimsHW(2, 2)
    assert last.shape == (1, 3, 4, 4)
    x.shape = (-1, 3, 4, -1)
    assert last.shape == (-1, 3, 2, -1)
    pooling.set_input(0, net.add_input("half", trt.float16, (2, 1, 2, 2)))
    assert (last.shape, last.dtype) == ((2, 1, 1, 1), trt.float16)
    with pytest.raises(trt.Error, match="only an input's shape"):
        last.shape = (1,)


def test_a_long_chain_needs_no_recursion(net):
    tensor = net.add_input("x", trt.float32, (-1, 4))
    for _ in range(20_000):
        tensor = net.add_identity(tensor).get_output(0)
    assert tensor.shape == (-1, 4)


@pytest.mark.parametrize(
    ("other", "message"),
    [(randn(3), "rank.*expected 2, got 1"), (i32([[1]]), "expected float32, got int32"), (randn(2, 4), "3.*4|4.*3")],
)
def test_a_shape_that_cannot_be_inferred_names_the_tensor_and_the_layer(net, other, message):
    layer = net.add_elementwise(net.input(randn(2, 3)), net.input(other), SUM)
    layer.name, layer.get_output(0).name = "adder", "total"
    with pytest.raises(trt.Error, match=f"tensor 'total'.*'adder'.*({message})"):
        _ = layer.get_output(0).shape


def test_a_cycle_is_refused(chain):
    chain[0].set_input(0, chain[2].get_output(0))
    with pytest.raises(trt.Error, match="depends on its own output"):
        _ = chain[2].get_output(0).shape


def test_tensors_of_another_network_are_refused(net):
    own, foreign = net.input(randn(1, 1, 2)), Net("cpu").input(randn(1, 1, 2), name="stranger")
    layer, moe, loop = net.add_identity(own), net.add_moe(own, own, own), net.add_loop()
    attempts = [
        lambda: net.add_concatenation([own, foreign]),
        lambda: layer.set_input(0, foreign),
        lambda: net.mark_output(foreign),
        lambda: net.mark_debug(foreign),
        lambda: loop.add_recurrence(foreign),
        lambda: moe.set_gated_weights(own, own, foreign, trt.MoEActType.SILU),
    ]
    for attempt in attempts:
        with pytest.raises(trt.Error, match="'stranger' belongs to another network"):
            attempt()
    assert (net.num_layers, net.num_outputs, layer.get_input(0), moe.num_inputs) == (2, 0, own, 3)


@pytest.mark.parametrize(
    ("option", "value"), [("stride_nd", (0, 1)), ("blend_factor", 2), ("padding_mode", 9), ("blend_factor", "x")]
)
def test_a_failed_setter_names_the_option_and_keeps_the_old_value(net, option, value):
    layer = net.add_pooling_nd(net.input(randn(1, 1, 4, 4)), trt.PoolingType.MAX, (2, 2))
    old = getattr(layer, option)
    with pytest.raises(trt.Error, match=option.removesuffix("_nd")):
        setattr(layer, option, value)
    assert getattr(layer, option) == old


def test_a_member_of_another_enumeration_is_refused(net):
    with pytest.raises(trt.Error, match="ActivationType.*EXP"):
        net.add_activation(net.input(randn(2)), trt.UnaryOperation.EXP)


def test_a_misspelt_option_is_an_error(net):
    with pytest.raises(AttributeError, match="reshape_dim"):
        net.add_shuffle(net.input(randn(2))).reshape_dim = (1, 2)


def test_an_option_and_its_input_replace_each_other(net):
    layer = net.add_slice(net.input(randn(4)), [0], [2], [1])
    layer.set_input(2, net.constant(i32([3])))
    assert (layer.num_inputs, layer.get_input(1), layer.shape, layer.get_output(0).shape) == (3, None, None, (3,))
    layer.shape = [1]
    assert (layer.num_inputs, layer.get_output(0).shape) == (1, (1,))


def test_names_are_checked(net):
    x = net.add_input("x", trt.float32, [1])
    for name, message in [("x", "already"), ("a\0b", "NUL"), ("a" * 4096, "4095 bytes"), ("", "empty")]:
        with pytest.raises(trt.Error, match=message):
            net.add_input(name, trt.float32, [1])
    with pytest.raises(trt.Error, match="is an input"):
        net.mark_output(x)
    output = net.add_identity(x).get_output(0)
    net.mark_output(output)
    with pytest.raises(trt.Error, match="already"):
        output.name = "x"


def test_outputs_can_be_unmarked_and_unused_inputs_removed(net):
    used, unused = net.input(randn(1)), net.input(randn(1))
    output = net.add_identity(used).get_output(0)
    net.mark_output(output)
    net.unmark_output(output)
    net.remove_tensor(unused)
    assert (net.inputs, net.outputs, output.is_network_output) == ([used], [], False)
    with pytest.raises(trt.Error, match="is used by"):
        net.remove_tensor(used)
    with pytest.raises(trt.Error, match="no outputs"):
        net.plan()


def test_roles_follow_from_the_whole_graph(net):
    x, sizes, model = net.input(randn(6)), net.input(i32([2, 3])), net.input(randn(3, 2))
    shuffle = net.add_shuffle(x)
    assert not (x.is_execution_tensor or sizes.is_shape_tensor)
    shuffle.set_input(1, net.add_identity(sizes).get_output(0))
    net.mark(shuffle, net.add_shape(model))
    roles = [(tensor.is_shape_tensor, tensor.is_execution_tensor) for tensor in (x, sizes, model)]
    assert roles == [(False, True), (True, False), (False, False)]


def test_weights_are_counted_and_named(net):
    weights, others = randn(6), randn(6, seed=1)
    with pytest.raises(trt.Error, match="expected 4.*got 6"):
        _ = net.add_constant((2, 2), weights).get_output(0).shape
    net.set_weights_name(weights, "w")
    with pytest.raises(trt.Error, match="already named 'w'"):
        net.set_weights_name(others, "w")
    with pytest.raises(trt.Error, match="same memory"):
        net.set_weights_name(weights[:3], "part")
    with pytest.raises(trt.Error, match="'v'"):
        net.mark_weights_refittable("v")
    net.mark_weights_refittable("w")
    assert (net.are_weights_marked_refittable("w"), net.are_weights_marked_refittable("v")) == (True, False)


def test_weights_are_read_at_the_build_and_never_after(net):
    weights = f32([1, 2])
    net.mark(net.add_elementwise(net.input(f32([0, 0])), net.constant(weights), SUM))
    weights += 1
    plan = net.plan()
    weights += 1
    assert_close(*trt.Session(plan).run(net.feeds).values(), [2, 3])


def test_a_handle_keeps_its_network_alive():
    tensor = trt.Builder(trt.Logger()).create_network(0).add_input("x", trt.bfloat16, (2, 0))
    gc.collect()
    assert (tensor.shape, tensor.dtype) == ((2, 0), trt.DataType.BF16)


def test_errors_go_to_the_recorder_or_else_the_logger(net):
    x = net.input(randn(1, 3, 2, 2))
    net.add_identity(x)
    assert net.log.lines[-1][0] == trt.Logger.VERBOSE and "'x0'" in net.log.lines[-1][1]
    for recorder in (None, trt.IErrorRecorder()):
        net.network.error_recorder = recorder
        with pytest.raises(trt.Error, match="LRN.*odd") as caught:
            net.add_lrn(x, 2, 1, 1, 1)
    assert net.log.lines.count((trt.Logger.ERROR, str(caught.value))) == 1
    assert (recorder.num_errors(), recorder.get_error_desc(0)) == (1, str(caught.value))
    assert recorder.get_error_code(0) == trt.ErrorCodeTRT.INVALID_ARGUMENT


def test_types_report_their_sizes():
    assert [dtype.bits for dtype in trt.DataType][:12] == [32, 16, 8, 32, 8, 8, 8, 16, 64, 4, 4, 8]
    assert trt.Weights(np.zeros(3, trt.nptype(trt.fp4))).nbytes == 2
