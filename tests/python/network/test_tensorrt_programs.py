"""Whole programs, written as TensorRT's users write them."""

import io
import json

import numpy as np
import pytest
from network_harness import Log, assert_close, randn
from onnx import TensorProto, helper, numpy_helper

import camshaft.network as trt

WEIGHTS = {"conv.weight": randn(64, 32, 3, 3) / 17, "conv.bias": randn(64), "fc.weight": randn(10, 64) / 8}


@pytest.fixture(autouse=True)
def preferred_device(monkeypatch, device):
    """These programs name no device."""
    monkeypatch.setattr("camshaft._core.execution.preferred_device", lambda: device)


def classifier(weights=WEIGHTS):
    nodes = [
        helper.make_node("Conv", ["images", "conv.weight", "conv.bias"], ["features"], "conv"),
        helper.make_node("Relu", ["features"], ["active"], "relu"),
        helper.make_node("GlobalAveragePool", ["active"], ["pooled"], "pool"),
        helper.make_node("Flatten", ["pooled"], ["flat"], "flatten"),
        helper.make_node("Gemm", ["flat", "fc.weight"], ["logits"], "fc", transB=1),
    ]
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 32, 6, 6])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])
    constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    return helper.make_model(helper.make_graph(nodes, "classifier", [images], [logits], constants)).SerializeToString()


def classify(images, weights=WEIGHTS):
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (2, 3))
    features = np.einsum("nchwij,mcij->nhwm", windows, weights["conv.weight"]) + weights["conv.bias"]
    return np.maximum(features, 0).mean((1, 2)) @ weights["fc.weight"].T


class Export:
    """The opening of an export script."""

    def __init__(self):
        self.logger = Log()
        trt.init_libnvinfer_plugins(self.logger, namespace="")
        self.builder = trt.Builder(self.logger)
        self.config = self.builder.create_builder_config()
        assert int(trt.__version__.split(".")[0]) >= 10
        self.config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
        self.network = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
        self.parser = trt.OnnxParser(self.network, self.logger)
        assert self.parser.parse(classifier())
        self.profile = self.builder.create_optimization_profile()
        for tensor in (self.network.get_input(i) for i in range(self.network.num_inputs)):
            self.profile.set_shape(tensor.name, min=(1, *tensor.shape[1:]), opt=(4, 32, 6, 6), max=(8, 32, 6, 6))
        self.config.add_optimization_profile(self.profile)

    def engine(self):
        with (
            self.builder.build_serialized_network(self.network, self.config) as plan,
            trt.Runtime(self.logger) as runtime,
        ):
            return runtime.deserialize_cuda_engine(plan)

    def logged(self, severity):
        return [text for level, text in self.logger.lines if level == severity]


def infer(engine, images, context=None):
    """Allocates for each tensor by the profile's largest shape, and runs."""
    context, buffers = context or engine.create_execution_context(), {}
    for name in (engine.get_tensor_name(i) for i in range(engine.num_io_tensors)):
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            context.set_input_shape(name, engine.get_tensor_profile_shape(name, 0)[-1])
        buffers[name] = trt.DeviceBuffer(
            trt.volume(context.get_tensor_shape(name)) * engine.get_tensor_dtype(name).itemsize
        )
        context.set_tensor_address(name, int(buffers[name]))
    context.set_input_shape("images", images.shape)
    buffers["images"].copy_from_host(images)
    assert context.all_binding_shapes_specified and context.execute_async_v3(stream_handle=0)
    logits = np.empty(context.get_tensor_shape("logits"), trt.nptype(engine.get_tensor_dtype("logits")))
    return buffers["logits"].copy_to_host(logits)


def test_export_with_a_timing_cache_and_settings_that_are_left_out(tmp_path):
    path, images = tmp_path / "timing.cache", randn(3, 32, 6, 6)
    for _ in range(2):
        export = Export()
        export.config.avg_timing_iterations = 8
        export.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        export.config.set_timing_cache(
            export.config.create_timing_cache(path.read_bytes() if path.exists() else b""), True
        )
        engine = export.engine()
        with export.config.get_timing_cache().serialize() as buffer:
            path.write_bytes(memoryview(buffer))
        assert_close(infer(engine, images), classify(images))
        assert export.logged(trt.Logger.WARNING) == [
            "IBuilderConfig has no setting 'avg_timing_iterations': it is ignored"
        ]
    assert "the plugin EfficientNMS_TRT is built in" in export.logged(trt.Logger.VERBOSE)
    layers = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))[
        "Layers"
    ]
    assert "conv" in layers[0]["Name"] or "conv" in layers[1]["Name"]


def test_a_node_of_a_parsed_model_becomes_an_output():
    export = Export()
    assert (
        export.parser.get_layer_output_tensor("pool", 1) is export.parser.get_layer_output_tensor("absent", 0) is None
    )
    export.network.mark_output(export.parser.get_layer_output_tensor("pool", 0))
    engine = export.builder.build_engine_with_config(export.network, export.config)
    assert engine.get_tensor_shape("pooled") == (-1, 64, 1, 1)


class Calibrator(trt.IInt8EntropyCalibrator2):
    def __init__(self, batches, size):
        trt.IInt8EntropyCalibrator2.__init__(self)
        self.batches = (randn(size, 32, 6, 6, seed=seed) for seed in range(batches))
        self.memory = trt.DeviceBuffer(size * 32 * 6 * 6 * 4)

    def get_batch(self, names):
        assert names == ["images"]
        if (batch := next(self.batches, None)) is None:
            return None
        self.memory.copy_from_host(batch)
        return [int(self.memory)]


@pytest.mark.parametrize("has_own_profile", [False, True])
def test_export_with_an_int8_calibrator(has_own_profile):
    export, images = Export(), randn(5, 32, 6, 6, seed=99)
    assert export.builder.platform_has_fast_int8
    export.config.set_flag(trt.BuilderFlag.INT8)
    with pytest.raises(trt.Error, match="INT8 needs an int8_calibrator"):
        export.engine()
    export.config.int8_calibrator = Calibrator(0, 4)
    with pytest.raises(trt.Error, match="calibration batches: expected at least 2"):
        export.engine()
    if has_own_profile:
        profile = export.builder.create_optimization_profile()
        profile.set_shape("images", *[(8, 32, 6, 6)] * 3)
        export.config.set_calibration_profile(profile)
    export.config.int8_calibrator = Calibrator(8, 8 if has_own_profile else 4)
    engine = export.engine()
    assert engine.get_engine_stat(trt.EngineStat.TOTAL_WEIGHTS_SIZE) < WEIGHTS["conv.weight"].nbytes / 2
    assert engine.get_tensor_profile_shape("images", 0)[2] == (8, 32, 6, 6)
    assert np.linalg.norm(infer(engine, images) - classify(images)) < 0.02 * np.linalg.norm(classify(images))


class Writer(trt.IStreamWriter):
    """Takes a little at a time."""

    def __init__(self):
        trt.IStreamWriter.__init__(self)
        self.file = io.BytesIO()

    def write(self, data):
        return self.file.write(data[:1000])


class Reader(trt.IStreamReaderV2):
    def __init__(self, data):
        trt.IStreamReaderV2.__init__(self)
        self.file = io.BytesIO(data)

    def read(self, num_bytes, stream):
        return self.file.read(min(num_bytes, 1000))


def test_a_stripped_engine_travels_by_streams_and_is_refitted_from_onnx():
    export, writer = Export(), Writer()
    export.config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    export.config.set_flag(trt.BuilderFlag.REFIT)
    export.config.num_compute_capabilities = 1
    export.config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    assert export.builder.build_serialized_network_to_stream(export.network, export.config, writer)

    engine = trt.Runtime(export.logger).deserialize_cuda_engine(Reader(writer.file.getvalue()))
    weights, images = {name: -value for name, value in WEIGHTS.items()}, randn(2, 32, 6, 6)
    refitter = trt.Refitter(engine, export.logger)
    assert trt.OnnxParserRefitter(refitter, export.logger).refit_from_bytes(classifier(weights))
    assert refitter.refit_cuda_engine()
    config = engine.create_runtime_config()
    cache = config.create_runtime_cache()
    assert config.set_runtime_cache(cache)
    config.cuda_graph_strategy = trt.CudaGraphStrategy.DISABLED
    assert_close(infer(engine, images, engine.create_execution_context(config)), classify(images, weights))
    assert config.create_runtime_cache().deserialize(cache.serialize())
    assert (b"sm_" in cache.serialize()) == (engine.device != "cpu")
    assert not export.logged(trt.Logger.WARNING)


def test_a_network_by_layers():
    builder, images = trt.Builder(Log()), randn(1, 32, 6, 6)
    network = builder.create_network(0)
    tensor = network.add_input(name="images", dtype=trt.float32, shape=trt.Dims4(-1, 32, 6, 6))
    kernel, bias = (trt.Weights(WEIGHTS[name].ravel()) for name in ("conv.weight", "conv.bias"))
    conv = network.add_convolution_nd(input=tensor, num_output_maps=64, kernel_shape=(3, 3), kernel=kernel, bias=bias)
    conv.stride_nd, conv.num_ranks = trt.DimsHW(1, 1), 1
    with pytest.raises(trt.Error, match="num_ranks: expected 1, got 2"):
        conv.num_ranks = 2
    relu = network.add_activation(conv.get_output(0), type=trt.ActivationType.RELU)
    pool = network.add_pooling_nd(relu.get_output(0), trt.PoolingType.AVERAGE, trt.DimsHW(4, 4))
    flat = network.add_shuffle(pool.get_output(0))
    flat.reshape_dims = trt.Dims2(0, int(np.prod(pool.get_output(0).shape[1:])))
    matrix = network.add_constant(trt.Dims2(10, 64), WEIGHTS["fc.weight"]).get_output(0)
    product = network.add_matrix_multiply(
        flat.get_output(0), trt.MatrixOperation.NONE, matrix, trt.MatrixOperation.TRANSPOSE
    )
    product.get_output(0).name = "logits"
    network.mark_output(tensor=product.get_output(0))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("images", images.shape, images.shape, (2, 32, 6, 6))
    config.add_optimization_profile(profile)
    assert_close(infer(builder.build_engine_with_config(network, config), images), classify(images))


def test_a_network_is_printed_layer_by_layer():
    network = trt.Builder(Log()).create_network(0)
    tensor = network.add_input("x", trt.float32, (2,))
    tensor.location = trt.TensorLocation.DEVICE
    with pytest.raises(trt.Error, match="only shape tensors"):
        tensor.location = trt.TensorLocation.HOST
    network.add_activation(tensor, trt.ActivationType.TANH)
    for _ in range(2):
        layer = network.get_layer(0)
        assert f"{layer.type:<22}{layer.get_output(0).dtype}" == "LayerType.ACTIVATION  DataType.FLOAT"
        layer.__class__ = trt.IActivationLayer
        assert str(layer.type) == "ActivationType.TANH"


def test_the_log_names_the_context_that_failed():
    export = Export()
    engine = export.engine()
    context = engine.create_execution_context(runtime_config=engine.create_runtime_config())
    context.name = "left camera"
    with pytest.raises(trt.Error):
        context.execute_async_v3(0)
    assert export.logged(trt.Logger.ERROR) == ["context 'left camera': input 'images' has no shape"]
