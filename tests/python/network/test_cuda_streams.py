"""What only a GPU can show. PyTorch supplies the streams, events and graphs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from network_harness import Net, assert_close, i32, randn
from test_engine_execution import Times, Watcher, add_perceptron

import camshaft as trt

if not os.environ.get("CAMSHAFT_TEST_CUDA"):
    pytest.skip("CAMSHAFT_TEST_CUDA is not set", allow_module_level=True)
torch = pytest.importorskip("torch")

# About half a second.
LONG_SLEEP_CYCLES = 10**9


class Bound:
    """A context with its input and output in PyTorch's memory, which has run once."""

    def __init__(self, marks_debug=False, strategy=trt.ExecutionContextAllocationStrategy.STATIC):
        net = Net("cuda")
        self.function = add_perceptron(net, net.input(randn(3, 8), [0], name="x"))
        large = net.builder.create_optimization_profile()
        large.set_shape("x", (11, 8), (64, 8), (64, 8))
        net.config.add_optimization_profile(large)
        if marks_debug:
            net.mark_debug(net.get_layer(1).get_output(0))
        engine = net.engine()
        self.context, self.stream = engine.create_execution_context(strategy), torch.cuda.Stream()
        if strategy == trt.ExecutionContextAllocationStrategy.USER_MANAGED:
            self.scratch = torch.empty(engine.device_memory_size_v2, dtype=torch.uint8, device="cuda")
            self.context.set_device_memory(self.scratch.data_ptr(), self.scratch.numel())
        self.bind(3)
        self.enqueue()
        self.check()

    def bind(self, rows):
        self.x, self.y = torch.randn(rows, 8, device="cuda"), torch.zeros(rows, 4, device="cuda")
        torch.cuda.synchronize()
        self.context.set_input_shape("x", self.x.shape)
        self.context.set_tensor_address("x", self.x.data_ptr())
        self.context.set_tensor_address("y", self.y.data_ptr())

    def enqueue(self):
        self.context.execute_async_v3(self.stream.cuda_stream)

    def delay_and_change_input(self):
        with torch.cuda.stream(self.stream):
            torch.cuda._sleep(LONG_SLEEP_CYCLES)
            self.x.add_(1)

    def capture(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            self.enqueue()
        return graph

    def check(self):
        torch.cuda.synchronize()
        assert_close(self.y.cpu().numpy(), self.function(self.x.cpu().numpy()))


@pytest.mark.parametrize("marks_debug", [False, True])
def test_enqueue_follows_the_stream_without_waiting_for_it(marks_debug):
    bound = Bound(marks_debug)
    # Loading a kernel, as the first use of PyTorch's does, would wait for the device.
    bound.delay_and_change_input()
    bound.enqueue()
    bound.check()
    bound.delay_and_change_input()
    bound.enqueue()
    assert not bound.stream.query()
    bound.check()


@pytest.mark.parametrize("strategy", trt.ExecutionContextAllocationStrategy)
def test_the_caller_can_capture_a_run(strategy):
    bound = Bound(strategy=strategy)
    assert bound.context.is_stream_capturable(bound.stream)
    graph = bound.capture()
    for _ in range(3):
        bound.x.normal_()
        graph.replay()
        bound.check()


def test_a_run_with_a_shape_tensor_can_be_captured():
    net = Net("cuda")
    shuffle = net.add_shuffle(net.input(randn(6), name="x"))
    shuffle.set_input(1, net.input(i32([2, 3]), name="sizes"))
    shuffle.second_transpose = (1, 0)
    context = net.engine(shuffle).create_execution_context()
    x, y, graph = torch.zeros(6, device="cuda"), torch.zeros(3, 2, device="cuda"), torch.cuda.CUDAGraph()
    context.execute_v2([x, net.feeds["sizes"], y])
    with torch.cuda.graph(graph):
        context.execute_async_v3(torch.cuda.current_stream())
    x.normal_()
    graph.replay()
    assert torch.equal(y, x.reshape(2, 3).T)


def test_nothing_persists_in_the_callers_scratch():
    bound = Bound(strategy=trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    for _ in range(3):
        bound.scratch.fill_(255)
        bound.bind(5)
        bound.enqueue()
        bound.check()


def test_two_profiles_and_auxiliary_streams():
    bound, spare = Bound(), [torch.cuda.Stream() for _ in range(2)]
    for profile, rows in [(1, 64), (0, 10), (1, 11)]:
        bound.context.set_optimization_profile_async(profile, bound.stream.cuda_stream)
        bound.context.set_aux_streams([stream.cuda_stream for stream in spare])
        bound.bind(rows)
        bound.enqueue()
        bound.check()


def test_the_input_consumed_event_waits_for_the_run():
    bound, event = Bound(), torch.cuda.Event()
    # PyTorch makes an event when it is first recorded.
    event.record()
    bound.context.set_input_consumed_event(event.cuda_event)
    want = bound.function(bound.x.cpu().numpy() + 1)
    bound.delay_and_change_input()
    torch.cuda.synchronize()
    with torch.cuda.stream(bound.stream):
        torch.cuda._sleep(LONG_SLEEP_CYCLES)
    bound.enqueue()
    assert not event.query()
    event.synchronize()
    bound.x.zero_()
    torch.cuda.synchronize()
    assert_close(bound.y.cpu().numpy(), want)


def test_deferred_profiles_do_not_wait_and_follow_a_captured_graph():
    bound = Bound()
    times = bound.context.profiler = Times()
    bound.context.enqueue_emits_profile = False
    for _ in range(2):
        torch.cuda.synchronize()
        bound.delay_and_change_input()
        bound.enqueue()
    assert not bound.stream.query()
    bound.context.report_to_profiler()
    graph = bound.capture()
    with torch.cuda.stream(bound.stream):
        graph.replay()
    bound.stream.synchronize()
    bound.context.report_to_profiler()
    assert len(times.names) == 2 * bound.context.engine.num_layers
    bound.check()


def test_debug_tensors_follow_the_stream():
    bound, watcher = Bound(marks_debug=True), Watcher()
    bound.context.set_debug_listener(watcher)
    bound.context.set_all_tensors_debug_state(True)
    bound.delay_and_change_input()
    bound.enqueue()
    bound.check()
    assert_close(watcher.seen["hidden"], bound.x.cpu().numpy() @ randn(8, 32))


# NVTX hands a tool its table of functions, where entries 9 and 11 open and close a range.
TRACER = r"""
#include <stdio.h>
typedef struct { size_t size; int (*functions)(int module, void**** table, unsigned* count); } Callbacks;
static int push(const char* name) { return printf("<%s>", name); }
static int pop(void) { return printf("</>") + fflush(stdout); }
int InitializeInjectionNvtx2(const Callbacks* (*exported)(unsigned)) {
  void*** table;
  unsigned count;
  exported(1)->functions(1, &table, &count);
  *table[9] = push, *table[11] = pop;
  return 1;
}
"""

TRACED = """
import camshaft as trt
from network_harness import Net, randn, run

net = Net("cuda")
net.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
layer = net.add_unary(net.input(randn(100)), trt.UnaryOperation.EXP)
layer.name = "growth"
context = net.engine(layer).create_execution_context()
for name in ("DETAILED", "NONE", "LAYER_NAMES_ONLY"):
    context.nvtx_verbosity = trt.ProfilingVerbosity[name]
    run(context, net.feeds)
    print(flush=True)
"""


def test_kernels_are_launched_within_nvtx_ranges(tmp_path):
    tracer = tmp_path / "tracer.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tracer, "-xc", "-"], input=TRACER, text=True, check=True)
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(tracer)}
    printed = subprocess.check_output(
        [sys.executable, "-c", TRACED],
        cwd=Path(__file__).parent,
        env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
        text=True,
    )
    assert printed.splitlines() == ["<growth: exp></>", "", "<growth></>"]
