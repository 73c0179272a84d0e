import numpy as np
import pytest
from network_harness import Net, assert_close, f32, randn, run, upload
from onnx import TensorProto, helper, numpy_helper, save_model

import camshaft as trt

SHAPES = {"kernel": (16, 8, 3, 3), "bias": (16,), "scale": (16,), "matrix": (1, 1, 4, 5)}


def random_weights(seed):
    return {name: randn(*shape, seed=seed) for name, shape in SHAPES.items()}


def convolutional(device, weights, *flags):
    """Its kernel is packed, and its scale would be folded into the kernel."""
    net = Net(device)
    convolution = net.add_convolution_nd(net.input(randn(1, 8, 6, 6)), 16, (3, 3), weights["kernel"], weights["bias"])
    convolution.name = "conv"
    scaled = net.add_scale(convolution.get_output(0), trt.ScaleMode.CHANNEL, scale=weights["scale"]).get_output(0)
    plain = trt.MatrixOperation.NONE
    net.mark(net.add_matrix_multiply(scaled, plain, net.constant(weights["matrix"]), plain))
    for name, array in weights.items():
        net.set_weights_name(array, name)
    for flag in flags:
        net.config.set_flag(trt.BuilderFlag[flag])
    return net


@pytest.mark.parametrize("flag", ["REFIT", "REFIT_IDENTICAL"])
def test_a_refitted_engine_equals_a_fresh_one(device, flag):
    old, new = random_weights(0) | {"scale": np.ones(16, np.float32)}, random_weights(1)
    net = convolutional(device, old, flag)
    engine = net.engine()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, net.log)
    assert_close(run(context, net.feeds)[0], convolutional(device, old).run(), 1e-4)
    assert sorted(refitter.get_all_weights()) == sorted(SHAPES) and not refitter.get_missing_weights()

    on_device = upload(new["scale"], device)
    refitter.set_named_weights("scale", trt.Weights(trt.float32, on_device.ptr, 16), trt.TensorLocation.DEVICE)
    refitter.set_weights("conv", trt.WeightsRole.KERNEL, new["kernel"])
    refitter.set_named_weights("matrix", new["matrix"])
    refitter.refit_cuda_engine()
    new["bias"] = old["bias"]
    got = run(context, net.feeds)[0]
    assert_close(got, convolutional(device, new, flag).run(), 0)
    assert_close(got, convolutional(device, new).run(), 1e-4)
    assert_close(*trt.Session(engine.serialize(), device).run(net.feeds).values(), got, 0)


def test_only_marked_weights_are_refittable_and_new_ones_are_checked(device):
    net = convolutional(device, random_weights(0))
    with pytest.raises(trt.Error, match="not built to be refitted"):
        trt.Refitter(net.engine(), net.log)
    net.config.set_flag(trt.BuilderFlag.REFIT_INDIVIDUAL)
    net.mark_weights_refittable("bias")
    refitter = trt.Refitter(net.engine(), net.log)
    assert (refitter.get_all(), refitter.get_weights_prototype("bias").size) == ((["conv"], [trt.WeightsRole.BIAS]), 16)
    for name, array, message in [
        ("scale", randn(16), "'scale'"),
        ("bias", randn(15), "16.*15"),
        ("bias", np.zeros(16, np.float16), "float16"),
    ]:
        with pytest.raises(trt.Error, match=message):
            refitter.set_named_weights(name, array)


def test_a_stripped_engine_gets_its_weights_after_loading(device):
    weights = random_weights(0)
    net, whole = convolutional(device, weights, "STRIP_PLAN"), convolutional(device, weights, "REFIT")
    assert weights["kernel"].tobytes()[:4] not in net.plan() and len(net.plan()) < len(whole.plan())
    engine = net.engine()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, net.log)
    assert engine.get_engine_stat(trt.EngineStat.STRIPPED_WEIGHTS_SIZE) == sum(
        array.nbytes for array in weights.values()
    )
    for name, array in weights.items():
        with pytest.raises(trt.Error, match="refit"):
            run(context, net.feeds)
        with pytest.raises(trt.Error, match=f"'{name}'"):
            refitter.refit_cuda_engine()
        refitter.set_named_weights(name, array)
    refitter.refit_cuda_engine()
    assert_close(run(context, net.feeds)[0], whole.run(), 0)
    with pytest.raises(trt.Error, match="refit"):
        trt.Session(net.plan(), device).run(net.feeds)


def onnx_model(matrix, activation="Relu", columns=4):
    def branch(op):
        return helper.make_graph(
            [helper.make_node(op, ["active"], [op])], op, [], [helper.make_empty_tensor_value_info(op)]
        )

    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], "project"),
        helper.make_node(activation, ["product"], ["active"], "activate"),
        helper.make_node("If", ["negates"], ["signed"], then_branch=branch("Neg"), else_branch=branch("Identity")),
        helper.make_node("Reshape", ["signed", "flat"], ["y"]),
    ]
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", columns]),
        helper.make_tensor_value_info("negates", TensorProto.BOOL, []),
    ]
    weights = [numpy_helper.from_array(matrix, "w"), numpy_helper.from_array(np.array([-1]), "flat")]
    graph = helper.make_graph(nodes, "model", inputs, [helper.make_empty_tensor_value_info("y")], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture
def parser(net):
    net.feeds = {"x": randn(2, 4), "negates": np.array(True)}
    net.profile.set_shape("x", (1, 4), (2, 4), (8, 4))
    return trt.OnnxParser(net.network, net.log)


def test_a_parsed_model_can_be_edited(net, parser, tmp_path):
    matrix = randn(4, 3)
    save_model(onnx_model(matrix), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert parser.parse_from_file(tmp_path / "model.onnx")
    assert (net.get_input(0).shape, net.get_input(0).get_dimension_name(0)) == ((-1, 4), "batch")
    layers = {layer.name: layer for layer in net.network}
    product = layers["project"].get_output(0)
    assert (layers["project"].op_type, product.name, product.shape) == ("MatMul", "product", (-1, 3))
    layers["activate"].set_input(
        0, net.add_elementwise(product, net.constant(f32([[1]])), trt.ElementWiseOperation.SUM).get_output(0)
    )
    y, inner = net.run(product)
    assert_close(inner, net.feeds["x"] @ matrix)
    assert_close(y, -np.maximum(inner + 1, 0).ravel())


def test_weights_can_come_separately_and_from_a_later_model(net, parser):
    first, second = randn(4, 3), randn(4, 3, seed=1)
    assert parser.load_model_proto(onnx_model(0 * first).SerializeToString())
    assert parser.load_initializer("w", first.tobytes()) and parser.parse_model_proto()
    net.config.set_flag(trt.BuilderFlag.REFIT)
    context = net.engine().create_execution_context()
    assert_close(run(context, net.feeds)[0], -np.maximum(net.feeds["x"] @ first, 0).ravel())
    refitter = trt.Refitter(context.engine, net.log)
    assert trt.OnnxParserRefitter(refitter, net.log).refit_from_bytes(onnx_model(second).SerializeToString())
    refitter.refit_cuda_engine()
    assert_close(run(context, net.feeds)[0], -np.maximum(net.feeds["x"] @ second, 0).ravel())


@pytest.mark.parametrize(
    ("model", "code", "node"),
    [
        (onnx_model(randn(4, 3), "Nonsense").SerializeToString(), "UNSUPPORTED_NODE", (1, "activate", "Nonsense")),
        (onnx_model(randn(4, 3), columns=5).SerializeToString(), "INVALID_NODE", (0, "project", "MatMul")),
        (b"\x08\x07junk", "MODEL_DESERIALIZE_FAILED", (-1, "", "")),
    ],
    ids=["operator", "shape", "bytes"],
)
def test_a_failed_parse_lists_its_errors_and_adds_nothing(net, parser, model, code, node):
    assert not parser.parse(model)
    error = parser.get_error(0)
    assert (parser.num_errors, error.code().name, (error.node(), error.node_name(), error.node_operator())) == (
        1,
        code,
        node,
    )
    assert (net.num_layers, net.num_inputs) == (0, 0)
    assert parser.supports_operator("Relu") and not parser.supports_operator("Nonsense")


@pytest.mark.parametrize("validates", [True, False])
def test_a_refit_warns_of_weights_that_overflow_float16(net, validates):
    weights, keep = f32([[1, 2], [3, 4]]), trt.MatrixOperation.NONE
    product = net.add_matrix_multiply(net.input(f32([[1, 1]])), keep, net.constant(weights), keep)
    net.set_weights_name(weights, "matrix")
    net.config.flags = 1 << trt.BuilderFlag.FP16 | 1 << trt.BuilderFlag.REFIT
    refitter = trt.Refitter(net.engine(product))
    refitter.weights_validation = validates
    refitter.set_named_weights("matrix", f32([1, 2, 3, -7e4]))
    refitter.refit_cuda_engine()
    assert ((trt.Logger.WARNING, "the weights 'matrix' exceed the range of float16") in net.log.lines) == validates


def test_a_model_that_needs_a_fixed_shape_parses_and_builds_once_it_has_one(net):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3])
    graph = helper.make_graph(
        [helper.make_node("Squeeze", ["x"], ["y"])], "g", [x], [helper.make_empty_tensor_value_info("y")]
    )
    assert trt.OnnxParser(net.network, net.log).parse(helper.make_model(graph).SerializeToString())
    net.profile.set_shape("x", (1, 3), (1, 3), (2, 3))
    for needs_the_rank in (lambda: net.get_output(0).shape, net.plan):
        with pytest.raises(trt.Error, match="which sizes are 1.*input 'x' must have a fixed shape"):
            needs_the_rank()
    net.profile.set_shape("x", (1, 3), (1, 3), (1, 3))
    assert net.engine().get_tensor_shape("y") == (3,)
    net.get_input(0).shape = (1, 3)
    assert net.get_output(0).shape == (3,)


def test_initializers_that_steer_a_branch_or_function_are_not_refittable(net):
    def branch(op):
        nodes = [helper.make_node("Neg", ["axes"], [f"{op}_axes"]), helper.make_node(op, ["loud", f"{op}_axes"], [op])]
        return helper.make_graph(nodes, op, [], [helper.make_empty_tensor_value_info(op)])

    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    body = [helper.make_node("Squeeze", ["a", "b"], ["c"])]
    nodes = [
        helper.make_node("Mul", ["x", "gain"], ["loud"]),
        helper.make_node("If", ["flag"], ["z"], then_branch=branch("ReduceSum"), else_branch=branch("ReduceMax")),
        helper.make_node("Drop", ["z", "dropped"], ["y"], domain="own"),
    ]
    x, values = randn(2, 6), {"axes": np.array([1]), "dropped": np.array([1]), "gain": f32(2)}
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape),
        helper.make_tensor_value_info("flag", TensorProto.BOOL, []),
    ]
    constants = [numpy_helper.from_array(value, name) for name, value in values.items()]
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info("y")], constants)
    function = helper.make_function("own", "Drop", ["a", "b"], ["c"], body, opsets)
    model = helper.make_model(graph, opset_imports=opsets, functions=[function])
    assert trt.OnnxParser(net.network, net.log).parse(model.SerializeToString())
    net.config.set_flag(trt.BuilderFlag.REFIT)
    engine = net.engine()
    assert trt.Refitter(engine).get_all_weights() == ["gain"]
    assert_close(run(engine.create_execution_context(), {"x": x, "flag": np.array(True)})[0], 2 * x.sum(1))


def test_initializers_that_steer_a_transform_are_not_refittable(net):
    x, steering = randn(2, 6, 1), {"length": np.array(4), "axis": np.array(1)}
    nodes = [helper.make_node("Mul", ["x", "gain"], ["loud"]), helper.make_node("DFT", ["loud", *steering], ["y"])]
    constants = [numpy_helper.from_array(value, name) for name, value in (steering | {"gain": f32(2)}).items()]
    declared = (
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_empty_tensor_value_info("y")],
    )
    model = helper.make_model(helper.make_graph(nodes, "g", *declared, constants))
    assert trt.OnnxParser(net.network, net.log).parse(model.SerializeToString())
    net.config.set_flag(trt.BuilderFlag.REFIT)
    engine = net.engine()
    assert trt.Refitter(engine).get_all_weights() == ["gain"]
    want = np.fft.fft(2 * x[..., 0], 4)
    assert_close(run(engine.create_execution_context(), {"x": x})[0], np.stack([want.real, want.imag], -1))
