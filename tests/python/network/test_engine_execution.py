import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from network_harness import assert_close, download, f32, i32, randn, run, softmax, upload

import camshaft as trt

SUM, NONE = trt.ElementWiseOperation.SUM, trt.MatrixOperation.NONE


def named(layer, name):
    layer.name, layer.get_output(0).name = f"{name} layer", name
    return layer.get_output(0)


def add_perceptron(net, x):
    """Adds two products with a softmax between them, and gives the same as a NumPy function."""
    first, second = randn(8, 32), randn(32, 4)
    hidden = named(net.add_matrix_multiply(x, NONE, net.constant(first), NONE), "hidden")
    weights = net.add_softmax(hidden)
    weights.axes = 0b01
    net.mark_output(named(net.add_matrix_multiply(named(weights, "weights"), NONE, net.constant(second), NONE), "y"))
    return lambda array: softmax(array @ first, 0) @ second


@pytest.fixture
def perceptron(net):
    return add_perceptron(net, net.input(randn(3, 8), [0], name="x"))


@pytest.fixture
def adder(net):
    a, b = (net.add_input(name, trt.float32, [1]) for name in "ab")
    net.config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 20)
    return net.engine(named(net.add_elementwise(a, b, SUM), "c")).create_execution_context()


def test_adds_two_numbers(adder, device):
    a, b, c = (upload(f32([value]), device) for value in (2, 3, 0))
    adder.set_input_tensor_address("a", a.ptr)
    adder.set_input_tensor_address("b", b.ptr)
    adder.set_output_tensor_address("c", c.ptr)
    adder.execute_async_v3(0)
    trt.synchronize(0, device)
    assert download(c, [1], trt.float32) == 5
    assert adder.get_tensor_address("c") == c.ptr


def test_binding_errors_name_the_tensor_and_the_direction(adder, device):
    buffer = trt.DeviceBuffer(256, device)
    for name in ("not_a_tensor", "c"):
        with pytest.raises(trt.Error, match=f"cannot bind input '{name}'"):
            adder.set_input_tensor_address(name, buffer.ptr)
    for name in ("also_not_a_tensor", "a"):
        with pytest.raises(trt.Error, match=f"cannot bind output '{name}'"):
            adder.set_output_tensor_address(name, buffer.ptr)
    with pytest.raises(trt.Error, match="input 'a'.*aligned"):
        adder.set_tensor_address("a", buffer.ptr + 1)
    adder.set_tensor_address("a", buffer.ptr)
    for missing in ("input 'b'", "output 'c'"):
        with pytest.raises(trt.Error, match=f"{missing} has no address"):
            adder.execute_async_v3(0)
        adder.set_tensor_address("b", buffer.ptr)


def test_host_arrays_serve_on_every_device(adder):
    total = f32([0])
    adder.execute_v2([f32([2]), f32([3]), total])
    assert total == 5


def test_an_output_may_overwrite_an_input(net):
    x = randn(4, 4)
    layer = net.add_shuffle(net.input(x))
    layer.first_transpose = (1, 0)
    buffer = upload(x, net.device)
    net.engine(layer).create_execution_context().execute_v2([buffer, buffer])
    assert_close(download(buffer, x.shape, trt.float32), x.T)


def test_engine_queries(net, perceptron):
    net.network.name = "mlp"
    engine = net.engine()
    assert (engine.name, list(engine), engine.num_optimization_profiles, engine.refittable) == (
        "mlp",
        ["x", "y"],
        1,
        False,
    )
    assert [engine.get_tensor_mode(name).name for name in "xyz"] == ["INPUT", "OUTPUT", "NONE"]
    assert (engine.get_tensor_shape("y"), engine.get_tensor_dtype("y")) == ((-1, 4), trt.float32)
    assert engine.get_tensor_profile_shape("x", 0) == [(0, 8), (3, 8), (10, 8)]
    assert engine.get_engine_stat(trt.EngineStat.TOTAL_WEIGHTS_SIZE) >= 4 * (8 * 32 + 32 * 4)


def test_shapes_are_held_to_the_selected_profile(net, perceptron):
    large = net.builder.create_optimization_profile()
    large.set_shape("x", (20, 8), (20, 8), (20, 8))
    assert net.config.add_optimization_profile(large) == 1
    context = net.engine().create_execution_context()
    assert (context.get_tensor_shape("y"), context.get_max_output_size("y"), context.infer_shapes()) == (
        (-1, 4),
        -1,
        ["x"],
    )
    with pytest.raises(trt.Error, match="'x' has no shape"):
        context.execute_async_v3(0)
    for shape in [(20, 8), (2, 7), (8,)]:
        with pytest.raises(trt.Error, match=r"'x'.*\[0, 8\] to \[10, 8\]"):
            context.set_input_shape("x", shape)
    context.set_input_shape("x", (5, 8))
    assert (context.get_tensor_shape("y"), context.get_tensor_strides("y"), context.get_max_output_size("y")) == (
        (5, 4),
        (4, 1),
        80,
    )
    context.set_optimization_profile_async(1, 0)
    assert context.all_binding_shapes_specified and context.get_tensor_shape("y") == (20, 4)
    assert_close(run(context, {"x": randn(20, 8)})[0], perceptron(randn(20, 8)))
    with pytest.raises(trt.Error, match="no profile 2"):
        context.set_optimization_profile_async(2, 0)


def test_a_dynamic_input_needs_a_fitting_profile(net):
    net.mark(net.add_identity(net.add_input("x", trt.float32, (-1, 2))))
    assert not net.builder.is_network_supported(net.network, net.config)
    with pytest.raises(trt.Error, match="'x'.*no range"):
        net.plan()
    with pytest.raises(trt.Error, match="min <= opt <= max"):
        net.profile.set_shape("x", (2, 2), (1, 2), (3, 2))
    net.profile.set_shape("x", (1, 3), (1, 3), (3, 3))
    with pytest.raises(trt.Error, match=r"fit \[-1, 2\]"):
        net.plan()


def test_named_dimensions_must_agree(net):
    a, b = net.input(randn(2), [0], name="a"), net.input(randn(2), [0], name="b")
    for tensor in (a, b):
        tensor.set_dimension_name(0, "rows")
    context = net.engine(net.add_concatenation([a, b])).create_execution_context()
    with pytest.raises(trt.Error, match="rows"):
        run(context, {"a": randn(2), "b": randn(3)})


def test_shape_tensors_live_on_the_host(net):
    x, unread = randn(12), net.add_input("unread", trt.float32, (5,))
    shuffle = net.add_shuffle(net.input(x, name="x"))
    shuffle.set_input(1, net.add_input("sizes", trt.int32, (2,)))
    net.profile.set_shape_input("sizes", (1, 1), (3, 4), (6, 12))
    net.mark_output_for_shapes(named(net.add_shape(shuffle.get_output(0)), "shape"))
    engine = net.engine(named(shuffle, "y"), named(net.add_shape(unread), "five"))
    assert [name for name in engine if engine.is_shape_inference_io(name)] == ["sizes", "shape"]
    assert engine.get_tensor_profile_values(0, "sizes") == [[1, 1], [3, 4], [6, 12]]

    context, sizes, shape, y, five = (
        engine.create_execution_context(),
        i32([2, 6]),
        np.zeros(2, int),
        f32([0] * 12),
        np.zeros(1, int),
    )
    assert context.infer_shapes() == ["sizes"]
    context.set_tensor_address("sizes", sizes)
    context.set_tensor_address("shape", shape)
    assert (context.infer_shapes(), context.get_tensor_shape("y"), list(shape)) == ([], (2, 6), [2, 6])
    sizes[:] = 4, 3
    context.execute_v2([0, upload(x, net.device), sizes, shape, y, five])
    assert (context.get_tensor_shape("y"), list(shape), list(y), five) == ((4, 3), [4, 3], list(x), 5)
    sizes[:] = 12, 1
    with pytest.raises(trt.Error, match=r"'sizes'.*\[6, 12\]"):
        context.execute_async_v3(0)


def test_an_output_whose_size_depends_on_data_can_be_bound_at_its_largest(net):
    x = f32([0, 1, 0, 2])
    context = net.engine(named(net.add_non_zero(net.input(x)), "y")).create_execution_context()
    assert (context.get_tensor_shape("y"), context.get_max_output_size("y")) == ((1, -1), 16)
    y = trt.DeviceBuffer(16, net.device)
    context.execute_v2([upload(x, net.device), y])
    assert_close(download(y, context.get_tensor_shape("y"), trt.int32), [[1, 3]])
    assert not context.is_stream_capturable(0)
    net.config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    with pytest.raises(trt.Error, match="'y layer'.*depends on data"):
        net.plan()


FORMATS = {"CHW2": 2, "HWC8": 8, "CHW4": 4, "CHW32": 32, "DHWC8": 8, "CDHW32": 32, "HWC": 1, "HWC16": 16, "DHWC": 1}


@pytest.mark.parametrize(("name", "vector"), FORMATS.items())
def test_formats(net, name, vector):
    def stored(x):
        x = np.pad(x, [(0, 0), (0, -3 % vector)] + [(0, 0)] * (x.ndim - 2))
        return np.ascontiguousarray(
            np.moveaxis(x.reshape(2, -1, vector, *x.shape[2:]), 2, -1) if name[0] == "C" else np.moveaxis(x, 1, -1)
        )

    x = randn(2, 3, *[2] * ("D" in name), 4, 5)
    tensor = net.input(x, [0], name="x")
    layer = net.add_softmax(tensor)
    layer.axes = 0b10
    tensor.allowed_formats = named(layer, "y").allowed_formats = 1 << trt.TensorFormat[name]
    engine = net.engine(layer)
    context, y = engine.create_execution_context(), np.ones_like(stored(x))
    context.set_input_shape("x", x.shape)
    context.execute_v2([stored(x), y])
    assert_close(y, stored(softmax(x, 1)))
    assert (engine.get_tensor_format("y").name, engine.get_tensor_components_per_element("y")) == (name, vector)
    assert (context.get_tensor_shape("y"), context.get_tensor_strides("y")[0]) == (x.shape, y[0].size // vector)
    tensor.allowed_formats = 1 << trt.TensorFormat.DLA_LINEAR
    with pytest.raises(trt.Error, match="'x'.*DLA"):
        net.plan()


def test_contexts_can_share_the_callers_scratch(net, perceptron):
    engine = net.engine()
    contexts = [engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED) for _ in range(2)]
    with pytest.raises(trt.Error, match="scratch"):
        run(contexts[0], net.feeds)
    needed = contexts[0].update_device_memory_size_for_shapes()
    assert 0 < needed <= engine.device_memory_size_v2
    scratch = trt.DeviceBuffer(needed, net.device)
    for context in contexts:
        scratch.copy_from_host(np.full(needed, 255, np.uint8))
        context.set_device_memory(scratch.ptr, needed)
        assert_close(run(context, net.feeds)[0], perceptron(net.feeds["x"]))
    contexts[0].set_device_memory(scratch.ptr, needed - 1)
    with pytest.raises(trt.Error, match=f"scratch.*{needed}"):
        run(contexts[0], net.feeds)


@pytest.mark.parametrize("strategy", ["STATIC", "ON_PROFILE_CHANGE"])
def test_eight_threads_share_one_engine(net, perceptron, strategy):
    engine = net.engine()

    def work(rows):
        context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy[strategy])
        for seed in range(10):
            x = randn(rows, 8, seed=seed)
            assert_close(run(context, {"x": x})[0], perceptron(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 9)))


class Times(trt.IProfiler):
    def __init__(self):
        self.names = []

    def report_layer_time(self, layer_name, ms):
        assert ms >= 0
        self.names.append(layer_name)


@pytest.mark.parametrize("verbosity", trt.ProfilingVerbosity)
def test_profiler_and_inspector(net, perceptron, verbosity):
    net.config.profiling_verbosity = verbosity
    net.get_layer(1).metadata = 'say "hi"'
    engine = net.engine()
    context, inspector = engine.create_execution_context(), engine.create_engine_inspector()
    with pytest.raises(trt.Error, match="no profiler"):
        context.report_to_profiler()
    immediate = context.profiler = Times()
    run(context, net.feeds)
    deferred = context.profiler = Times()
    context.enqueue_emits_profile = False
    run(context, net.feeds)
    assert not deferred.names
    context.report_to_profiler()
    assert deferred.names == immediate.names and len(deferred.names) == engine.num_layers

    inspector.execution_context = context
    text = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
    if verbosity == trt.ProfilingVerbosity.NONE:
        assert (text, immediate.names[0]) == ("", "0")
        return
    layers = json.loads(text)["Layers"]
    assert "hidden layer" in immediate.names[0] and "hidden layer" in inspector.get_layer_information(
        0, trt.LayerInformationFormat.ONELINE
    )
    if verbosity == trt.ProfilingVerbosity.DETAILED:
        assert (layers[0]["Metadata"], layers[-1]["Outputs"]) == ('say "hi"', [{"Dimensions": [3, 4]}])
    else:
        assert layers == immediate.names


class Watcher(trt.IDebugListener):
    def __init__(self):
        self.seen = {}

    def process_debug_tensor(self, addr, location, type, shape, name, stream):
        self.seen[name] = np.empty(shape, trt.nptype(type))
        trt.copy_to_host(self.seen[name], addr, stream, "cpu" if location == trt.TensorLocation.HOST else "cuda")


def test_debug_tensors(net, perceptron):
    net.mark_debug(net.get_layer(1).get_output(0))
    context, watcher = net.engine().create_execution_context(), Watcher()
    context.set_debug_listener(watcher)
    run(context, net.feeds)
    assert not watcher.seen and not context.get_debug_state("hidden")
    context.set_tensor_debug_state("hidden", True)
    run(context, net.feeds)
    assert_close(watcher.seen["hidden"], net.feeds["x"] @ randn(8, 32))
    with pytest.raises(trt.Error, match="'weights' is not"):
        context.set_tensor_debug_state("weights", True)


def test_debug_sync_logs_each_step(net, perceptron):
    net.config.set_flag(trt.BuilderFlag.DEBUG)
    context = net.engine().create_execution_context()
    net.log.lines.clear()
    run(context, net.feeds)
    assert context.debug_sync and len(net.log.lines) == context.engine.num_layers


def test_the_input_consumed_event_is_a_flag_on_the_cpu(net, perceptron):
    context, event = (
        trt.Runtime(net.log, "cpu").deserialize_cuda_engine(net.plan()).create_execution_context(),
        threading.Event(),
    )
    context.set_input_consumed_event(event)
    run(context, net.feeds)
    assert event.is_set() and context.get_input_consumed_event() is event


def test_engines_are_self_contained_and_checked(net, perceptron):
    plan, runtime, x = net.plan(), trt.Runtime(net.log, net.device), net.feeds["x"]
    assert plan == net.plan()
    assert_close(trt.Session(plan, net.device).run(x)["y"], perceptron(x))
    again = runtime.deserialize_cuda_engine(io.BytesIO(runtime.deserialize_cuda_engine(plan).serialize()))
    assert_close(run(again.create_execution_context(), net.feeds)[0], perceptron(x))
    assert runtime.get_engine_validity(plan[: runtime.engine_header_size]) == (trt.EngineValidity.VALID, 0)
    assert runtime.get_engine_validity(b"junk" * 9) == (trt.EngineValidity.INVALID, 32)
    for damaged in (b"", b"junk" * 9, plan[:100], plan[:-1], plan[:200] + bytes([plan[200] ^ 1]) + plan[201:]):
        with pytest.raises(trt.Error):
            runtime.deserialize_cuda_engine(damaged)


class Progress(trt.IProgressMonitor):
    def __init__(self, goes_on):
        self.goes_on, self.open, self.steps = goes_on, [], []

    def phase_start(self, phase_name, parent_phase, num_steps):
        assert num_steps >= 1 and parent_phase == (self.open[-1] if self.open else None)
        self.open.append(phase_name)

    def step_complete(self, phase_name, step):
        self.steps.append((phase_name, step))
        return self.goes_on

    def phase_finish(self, phase_name):
        assert self.open.pop() == phase_name


def test_a_progress_monitor_follows_and_cancels_a_build(net, perceptron):
    following = net.config.progress_monitor = Progress(True)
    net.plan()
    cancelling = net.config.progress_monitor = Progress(False)
    with pytest.raises(trt.Error) as caught:
        net.plan()
    assert caught.value.code == trt.Code.Cancelled
    assert len(following.steps) > len(cancelling.steps) == 1 and following.open == cancelling.open == []


@pytest.mark.parametrize("built", trt.ProfilingVerbosity)
def test_traces_cannot_say_more_than_the_engine_knows(net, perceptron, built):
    net.config.profiling_verbosity = built
    context = net.engine().create_execution_context()
    assert context.nvtx_verbosity == built
    rising = [trt.ProfilingVerbosity[name] for name in ("NONE", "LAYER_NAMES_ONLY", "DETAILED")]
    for verbosity in rising[: rising.index(built) + 1]:
        context.nvtx_verbosity = verbosity
    for verbosity in rising[rising.index(built) + 1 :]:
        with pytest.raises(trt.Error, match="cannot exceed"):
            context.nvtx_verbosity = verbosity
    assert context.nvtx_verbosity == built


def test_settings_for_a_gpu_are_checked_on_every_device(net, perceptron):
    net.config.max_aux_streams = -2
    with pytest.raises(trt.Error, match="auxiliary streams: expected 0 or more, got -2"):
        net.plan()
    net.config.max_aux_streams = 2
    context = net.engine().create_execution_context()
    assert (context.engine.num_aux_streams, context.persistent_cache_limit) == (0, 0)
    for streams in ([0], [8, 8]):
        with pytest.raises(trt.Error, match="distinct and not the default"):
            context.set_aux_streams(streams)
    with pytest.raises(trt.Error, match="expected a number of bytes, got -1"):
        context.persistent_cache_limit = -1
    context.persistent_cache_limit = 1 << 20
    assert_close(run(context, net.feeds)[0], perceptron(net.feeds["x"]))
