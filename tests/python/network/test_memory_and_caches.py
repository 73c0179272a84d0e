"""Allocators, weight streaming and kernel caches. tests/cpp/network has what only a GPU shows of them."""

import gc
import json
import weakref

import numpy as np
import pytest
from network_harness import Net, assert_close, f32, randn, run
from test_engine_execution import add_perceptron

import camshaft as trt

Strategy = trt.ExecutionContextAllocationStrategy


class Ledger(trt.IGpuAllocator):
    def __init__(self, device):
        super().__init__()
        self.device, self.lent, self.refuses = device, {}, False

    def allocate(self, size, alignment, flags):
        if self.refuses:
            return None
        buffer = trt.DeviceBuffer(size, self.device)
        self.lent[buffer.ptr] = size
        return buffer

    def deallocate(self, memory):
        return self.lent.pop(memory) > 0


def load(net, allocator):
    runtime = trt.Runtime(net.log, net.device)
    runtime.gpu_allocator = allocator
    return runtime.deserialize_cuda_engine(net.plan())


def warnings_of(net):
    return [text for severity, text in net.log.lines if severity == trt.Logger.WARNING]


def test_an_allocator_supplies_the_memory_and_gets_all_of_it_back(net):
    function, ledger = add_perceptron(net, net.input(randn(3, 8), [0], name="x")), Ledger(net.device)
    engine = load(net, ledger)
    before = sum(ledger.lent.values())
    context = engine.create_execution_context()
    assert sum(ledger.lent.values()) - before >= engine.device_memory_size_v2 > 0
    assert_close(run(context, net.feeds)[0], function(net.feeds["x"]))
    del context, engine
    gc.collect()
    assert not ledger.lent


def test_a_refused_allocation_leaves_the_context_as_it_was(net):
    function, ledger = add_perceptron(net, net.input(randn(3, 8), [0], name="x")), Ledger(net.device)
    large = net.builder.create_optimization_profile()
    large.set_shape("x", (64, 8), (64, 8), (4096, 8))
    net.config.add_optimization_profile(large)
    context = load(net, ledger).create_execution_context(Strategy.ON_PROFILE_CHANGE)
    ledger.refuses = True
    with pytest.raises(trt.Error, match=r"the allocator gave no memory for \d+ bytes"):
        context.set_optimization_profile_async(1, 0)
    assert context.active_optimization_profile == 0
    assert_close(run(context, net.feeds)[0], function(net.feeds["x"]))


def test_a_temporary_allocator_serves_sizes_that_depend_on_data(net):
    positions = net.add_non_zero(
        net.add_unary(net.input(f32([1, 0, 2] + [0] * 97)), trt.UnaryOperation.NEG).get_output(0)
    )
    context, ledger = net.engine(positions).create_execution_context(), Ledger(net.device)
    context.temporary_allocator, ledger.refuses = ledger, True
    with pytest.raises(trt.Error, match="the allocator gave no memory"):
        run(context, net.feeds)
    ledger.refuses = False
    assert_close(run(context, net.feeds)[0], [[0, 2]])
    assert ledger.lent
    context.temporary_allocator = None
    assert_close(run(context, net.feeds)[0], [[0, 2]])


def test_the_weight_budget_is_fixed_while_there_are_contexts(net):
    function = add_perceptron(net, net.input(randn(3, 8), name="x"))
    with pytest.raises(trt.Error, match="not built for weight streaming"):
        net.engine().weight_streaming_budget_v2 = 0
    net.config.set_flag(trt.BuilderFlag.WEIGHT_STREAMING)
    engine = net.engine()
    size = engine.streamable_weights_size
    assert (size > 0) == (net.device != "cpu")
    assert engine.weight_streaming_budget_v2 == engine.get_weight_streaming_automatic_budget() == size
    for budget in (0, size + 1):
        engine.weight_streaming_budget_v2 = budget
        context = engine.create_execution_context()
        assert_close(run(context, net.feeds)[0], function(net.feeds["x"]))
        with pytest.raises(trt.Error, match="while the engine has contexts"):
            engine.weight_streaming_budget_v2 = 7
        assert engine.weight_streaming_budget_v2 == budget
        del context
        gc.collect()


def test_a_foreign_or_damaged_cache_is_passed_over_with_a_warning(net):
    whole = net.config.create_timing_cache(b"").serialize()
    assert not warnings_of(net)
    assert net.config.create_timing_cache(b"another product's cache").serialize() == whole
    add_perceptron(net, net.input(randn(3, 8)))
    cache = net.engine().create_runtime_config().create_runtime_cache()
    assert cache.deserialize(whole)
    for length in range(len(whole)):
        assert not cache.deserialize(whole[:length])
        assert not cache.deserialize(whole[:length] + bytes([whole[length] ^ 1]) + whole[length + 1 :])
    assert "expected a kernel cache" in warnings_of(net)[0]
    assert "damaged" in warnings_of(net)[-1]


def test_an_engine_holds_the_kernels_of_every_compute_capability():
    net = Net("cpu")
    layer = net.add_unary(net.input(f32([1, -2])), trt.UnaryOperation.NEG)
    net.config.num_compute_capabilities = 2
    net.config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    net.config.set_compute_capability(trt.ComputeCapability.SM120, 1)
    cache = net.config.create_timing_cache(b"")
    net.config.set_timing_cache(cache, ignore_mismatch=False)
    try:
        plan = net.plan(layer)
    except trt.Error as error:
        if "without a CUDA toolkit" not in error.message:
            raise
        pytest.skip(error.message)
    combined = net.config.create_timing_cache(b"")
    combined.combine(cache, ignore_mismatch=False)
    for holder in (plan, combined.serialize()):
        assert b"sm_89-" in holder and b"sm_120-" in holder
    assert_close(trt.Session(plan).run(net.feeds)[layer.get_output(0).name], [-1, 2])


class Collector(trt.IDebugListener):
    def __init__(self):
        self.seen = {}

    def process_debug_tensor(self, addr, location, type, shape, name, stream):
        assert location == trt.TensorLocation.HOST
        self.seen[name] = trt.copy_to_host(np.empty(shape, trt.nptype(type)), addr, device="cpu")


def test_unfused_tensors_can_be_watched_without_changing_the_kernels(net):
    x, kernel = randn(2, 4, 5, 6), randn(4, 4, 1, 1)
    tensor, want = net.input(x, [0]), {}
    for index in range(2):
        conv = net.add_convolution_nd(tensor, 4, (1, 1), kernel)
        tanh = net.add_activation(conv.get_output(0), trt.ActivationType.TANH)
        conv.name, tanh.name, tensor = f"conv {index}", f"tanh {index}", tanh.get_output(0)
        x = want[tanh.name] = np.tanh(np.einsum("nchw,mc->nmhw", x, kernel[..., 0, 0]))
    plain = net.engine(tensor)
    with pytest.raises(trt.Error, match="not marked"):
        plain.create_execution_context().unfused_tensors_debug_state = True
    net.mark_unfused_tensors_as_debug_tensors()
    assert not net.is_debug_tensor(tensor)
    context, collector = net.engine().create_execution_context(), Collector()
    listings = [
        json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
        for engine in (plain, context.engine)
    ]
    assert listings[0] == listings[1]
    context.set_debug_listener(collector)
    run(context, net.feeds)
    assert not collector.seen
    context.unfused_tensors_debug_state = True
    run(context, net.feeds)
    assert collector.seen.keys() == want.keys()
    for name, values in want.items():
        assert_close(collector.seen[name], values)


def test_what_an_output_allocator_returns_is_kept_alive(net):
    class Forgetful(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, memory, size, alignment):
            array = np.empty(size // 4, np.float32)
            self.given = weakref.ref(array)
            return array

    x, allocator = f32([1, -2]), Forgetful()
    context = net.engine(net.add_unary(net.input(x), trt.UnaryOperation.NEG)).create_execution_context()
    context.set_output_allocator(context.engine[1], allocator)
    context.execute_v2([x, None])
    assert_close(allocator.given(), -x)
