"""The spellings of other interfaces: ONNX's Backend, and ONNX Runtime, which is the oracle for its own."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from small_models import counting_loop, parse, two_layers, two_layers_result

import camshaft.onnx_backend as backend
import camshaft.ort

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)


@pytest.fixture
def providers(device):
    return [(f"{device.upper()}ExecutionProvider", {})]


def test_the_backend_takes_lists_dicts_and_single_arrays(device):
    assert backend.supports_device(device.upper()) and not backend.supports_device("CUDA:99")
    model = backend.prepare(onnx.load_from_string(two_layers()), device.upper())
    for inputs in ([X], {"x": X}, X):
        results = model.run(inputs)
        assert results["y"] is results[0]
        np.testing.assert_allclose(results[0], two_layers_result(X), atol=1e-5)


def test_the_backend_runs_one_node(device):
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = backend.run_node(node, [X, np.float32(0.5)], device.upper())
    np.testing.assert_array_equal(y, np.minimum(X, 0.5))


def test_a_model_is_described_as_onnx_runtime_describes_it():
    model = onnx.load_from_string(
        parse(
            """g (double[n, 2, ?] x, string[1] text, seq(int64[2]) list, double[1] bias) =>
                (double[n, 2, ?] y, string[1] same, int64 count) {
                y = Add(x, bias)
                same = Identity(text)
                count = SequenceLength(list)
            }""",
            bias=np.ones(1),
        )
    )
    model.producer_name, model.model_version = "maker", 7
    onnx.helper.set_model_props(model, {"character": "a\nb"})

    def describe(runtime):
        session = runtime.InferenceSession(model.SerializeToString())
        groups = (session.get_inputs(), session.get_overridable_initializers(), session.get_outputs())
        meta = session.get_modelmeta()
        arguments = [[(argument.name, argument.type, argument.shape) for argument in group] for group in groups]
        return arguments, meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map

    assert describe(camshaft.ort) == describe(onnxruntime)


def test_results_come_in_the_order_asked_for(providers):
    options = camshaft.ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = camshaft.ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = camshaft.ort.InferenceSession(two_layers(), options, ["CoreMLExecutionProvider", *providers])
    assert session.get_providers()[0] == providers[0][0]
    y, hidden = session.run(None, {"x": X})
    np.testing.assert_allclose(y, two_layers_result(X), atol=1e-5)
    np.testing.assert_allclose(session.run(["hidden", "y"], {"x": X}), [hidden, y], atol=1e-6)


def test_io_binding(device, providers):
    session = camshaft.ort.InferenceSession(two_layers(), providers=providers)
    binding = session.io_binding()
    y = camshaft.ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, device)
    binding.bind_ortvalue_input("x", camshaft.ort.OrtValue.ortvalue_from_numpy(X, device))
    binding.bind_output("hidden", device)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y.numpy(), two_layers_result(X), atol=1e-5)
    hidden = binding.get_outputs()[0]
    first = binding.copy_outputs_to_cpu()[0]
    binding.bind_cpu_input("x", -X)
    session.run_with_iobinding(binding)
    assert hidden.device_name() == device
    np.testing.assert_array_equal(hidden.numpy(), first)


def test_terminate_stops_an_asynchronous_run():
    options = camshaft.ort.RunOptions()
    calls = queue.Queue()
    session = camshaft.ort.InferenceSession(counting_loop())
    session.run_async(None, {"count": 2**62, "x": [0.0]}, lambda *arguments: calls.put(arguments), "mine", options)
    options.terminate = True
    results, user_data, error = calls.get(timeout=60)
    assert (results, user_data) == ([], "mine") and "cancel" in error
