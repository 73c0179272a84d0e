import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_models import DEMO, counting_loop, parse, relu, two_layers, two_layers_result, untyped

import camshaft
from camshaft import Code

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
FOREVER = {"count": 2**62, "x": [0.0]}


def assert_right(y, x=X):
    np.testing.assert_allclose(y, two_layers_result(x), atol=1e-5)


def test_the_demo_reads_its_digits(device):
    results = camshaft.Session(DEMO / "digits.onnx", device).run(np.load(DEMO / "digits.npz"))
    assert results["digit"].tolist() == list(range(10))


def test_inputs_and_outputs_are_described():
    session = camshaft.Session(two_layers())
    assert [(x.name, x.dtype, x.shape) for x in session.inputs] == [("x", np.float32, ("batch", 8))]
    assert [y.name for y in session.outputs] == list(session.run(X)) == ["y", "hidden"]
    assert list(session.run(X, outputs=["hidden"])) == ["hidden"]


def test_new_sizes_need_no_compilation(device):
    session = camshaft.Session(two_layers(), device)
    for batch in (3, 1, 0, 2):
        assert_right(session.run(X[:batch])["y"], X[:batch])
    assert session.compilations == 1


@pytest.mark.parametrize("memory_pool", [True, False])
@pytest.mark.parametrize("optimization", ["none", "basic", "extended", "all"])
def test_settings_do_not_change_results(device, optimization, memory_pool):
    session = camshaft.Session(two_layers(), device, optimization=optimization, memory_pool=memory_pool)
    for _ in range(2):
        assert_right(session.run(X)["y"])


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        ({"z": X}, None, ["'z'", "'x'"]),
        ({}, None, ["'x'"]),
        ({"x": X.astype(np.float64)}, None, ["'x'", "float32", "float64"]),
        ({"x": X[:, :5]}, None, ["'x'", "8", "5"]),
        ({"x": X[0]}, None, ["'x'", "[8]"]),
        ({"x": None}, None, ["'x'"]),
        ({"x": X}, ["w"], ["'w'", "'hidden'"]),
        ({"x": X}, "y", ["list of names"]),
    ],
)
def test_a_wrong_run_says_what_was_expected_and_what_came(inputs, outputs, words):
    session = camshaft.Session(two_layers())
    with pytest.raises(camshaft.Error) as raised:
        session.run(inputs, outputs)
    assert all(word in str(raised.value) for word in words), raised.value
    assert_right(session.run(X)["y"])


@pytest.mark.parametrize(
    ("model", "options", "code", "word"),
    [
        ("absent.onnx", {}, Code.NotFound, "absent.onnx"),
        ("a\0b", {}, Code.InvalidArgument, "NUL"),
        (None, {}, Code.InvalidArgument, "NoneType"),
        (relu(), {"device": "tpu"}, Code.InvalidArgument, "tpu"),
        (relu(), {"device": "cuda:99"}, Code.Unavailable, "(?i)cuda"),
        (relu(), {"precision": "fp7"}, Code.InvalidArgument, "fp7"),
        (relu(), {"optimization": "most"}, Code.InvalidArgument, "most"),
        (relu(), {"threads": -2}, Code.InvalidArgument, "-2"),
    ],
    ids=lambda value: "model" if isinstance(value, bytes) else None,
)
def test_a_wrong_session_is_refused(model, options, code, word):
    with pytest.raises(camshaft.Error, match=word) as raised:
        camshaft.Session(model, **options)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.code, str(copy)) == (code, str(raised.value))


def test_every_form_of_a_model_opens_and_pickles(device, tmp_path):
    (tmp_path / "model.onnx").write_bytes(two_layers())
    camshaft.Session(two_layers()).save(tmp_path / "model.engine")
    engine = (tmp_path / "model.engine").read_bytes()
    for model in (tmp_path / "model.onnx", str(tmp_path / "model.engine"), two_layers(), engine, bytearray(engine)):
        session = pickle.loads(pickle.dumps(camshaft.Session(model, device, threads=1)))
        assert session.device.startswith(device)
        assert_right(session.run(X)["y"])


def test_threads_share_a_session(device):
    session = camshaft.Session(two_layers(), device)
    batches = [X[: 1 + i % 3] * i / 100 for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, results in zip(batches, pool.map(session.run, batches), strict=True):
            assert_right(results["y"], x)


def test_profiling_is_off_by_default():
    session = camshaft.Session(relu())
    session.run(X)
    assert session.profile is None


def test_profile_records_accumulate(device):
    session = camshaft.Session(relu("relu_profiled"), device, profiling=True)
    session.run([[-1, 2, -3]])
    session.run(X)
    records = [(record.node_name, record.op_type, record.output_shapes) for record in session.profile]
    assert records == [("relu_profiled", "Relu", [[1, 3]]), ("relu_profiled", "Relu", [[3, 8]])]
    assert all(record.seconds > 0 for record in session.profile)
    session.clear_profile()
    assert session.profile == []


@pytest.mark.parametrize("optimization", ["none", "all"])
def test_every_node_is_profiled_whether_or_not_it_was_fused(device, optimization):
    session = camshaft.Session(two_layers(), device, optimization=optimization, profiling=True)
    session.run(X)
    assert [record.node_name for record in session.profile] == ["first", "activation", "second"]


def test_an_output_is_taken_and_put_back_without_a_copy():
    binding = camshaft.IoBinding()
    buffer = np.array([[1, 2]], np.float32)
    binding.bind_output("out", buffer)
    taken = binding.take_output("out")
    assert taken.tolist() == [[1, 2]]
    assert binding.take_output("out") is None
    binding.bind_output("out", taken)
    binding.output("out")[0, 0] = 5
    assert buffer.tolist() == [[5, 2]]


def test_a_binding_lists_and_clears_its_names():
    binding = camshaft.IoBinding()
    binding.bind_input("x", X)
    binding.bind_output("y", X.copy())
    assert (binding.input_names, binding.output_names) == (["x"], ["y"])
    binding.clear_inputs()
    assert (binding.input_names, binding.output_names) == ([], ["y"])
    binding.clear()
    assert binding.output("y") is None


def test_a_bound_output_is_filled_in_place(device):
    binding = camshaft.IoBinding()
    y = np.zeros((1, 3), np.float32)
    binding.bind_input("x", np.float32([[-1, 3, -2]]))
    binding.bind_output("y", y)
    camshaft.Session(relu(), device).run_with_binding(binding)
    assert y.tolist() == [[0, 3, 0]]
    assert np.shares_memory(binding.output("y"), y)


def test_a_bound_output_of_another_shape_is_replaced_and_others_are_added(device):
    session = camshaft.Session(two_layers(), device)
    binding = camshaft.IoBinding()
    small = np.zeros((1, 8), np.float32)
    binding.bind_input("x", X)
    binding.bind_output("y", small)
    session.run_with_binding(binding)
    assert_right(binding.output("y"))
    assert binding.output_names == ["hidden", "y"]
    assert not small.any()
    session.run(X[:1])
    assert not small.any()


def test_one_array_may_be_bound_as_input_and_output(device):
    x = X[:, :3].copy()
    binding = camshaft.IoBinding()
    binding.bind_input("x", x)
    binding.bind_output("y", x)
    camshaft.Session(untyped("Transpose"), device).run_with_binding(binding)
    np.testing.assert_array_equal(x, X[:, :3].T)


@pytest.mark.parametrize("buffer", [X.copy().T, np.frombuffer(bytes(4), np.float32), [0.0]])
def test_an_output_that_cannot_be_filled_in_place_is_refused(buffer):
    with pytest.raises(camshaft.Error, match="to write into"):
        camshaft.IoBinding().bind_output("y", buffer)


@pytest.mark.parametrize("memory_pool", [True, False])
def test_memory_statistics(device, memory_pool):
    model = parse(
        "g (float[n, n] x) => (float[n, n] y) { a = MatMul(x, x) b = MatMul(a, a) y = MatMul(b, b) }",
    )
    session = camshaft.Session(model, device, memory_pool=memory_pool)
    x = np.eye(64, dtype=np.float32)
    session.run(x)
    first = session.memory_statistics
    session.run(x)
    second = session.memory_statistics
    assert first.allocations > 0 and first.peak_bytes >= 2 * x.nbytes
    assert second.peak_bytes == first.peak_bytes
    assert (second.allocations == first.allocations) == (second.reuses > first.reuses) == memory_pool
    assert (second.current_bytes > 0) == memory_pool


def test_asynchronous_runs_give_results_and_errors(device):
    session = camshaft.Session(two_layers(), device)
    futures = [session.run_async(X[:batch]) for batch in (1, 2, 3)]
    for batch, future in enumerate(futures, 1):
        assert_right(future.result(timeout=60)["y"], X[:batch])
    assert isinstance(session.run_async({"z": X}).exception(timeout=60), camshaft.Error)


def test_a_token_stops_a_loop(device):
    session = camshaft.Session(counting_loop(), device)
    token = camshaft.CancellationToken()
    future = session.run_async(FOREVER, cancellation=token)
    time.sleep(0.05)
    assert session.run({"count": 3, "x": [0.0]})["y"] == 3
    token.cancel()
    assert future.exception(timeout=60).code == Code.Cancelled


def test_a_sessions_token_stops_all_its_runs_until_it_is_reset(device):
    session = camshaft.Session(counting_loop(), device)
    futures = [session.run_async(FOREVER), session.run_async(FOREVER, cancellation=camshaft.CancellationToken())]
    time.sleep(0.05)
    session.cancellation.cancel()
    assert [future.exception(timeout=60).code for future in futures] == [Code.Cancelled] * 2
    session.cancellation.reset()
    assert session.run({"count": 2, "x": [0.0]})["y"] == 2


def test_a_sequence_of_mixed_ranks_has_no_shape():
    text = "g (float[2] a, float[2, 2] b) => (seq(float[]) y) { y = SequenceConstruct(a, b) }"
    session = camshaft.Session(camshaft.Session(parse(text)).serialize())
    assert session.outputs[0].shape is None
    assert [item.shape for item in session.run({"a": [1, 2], "b": [[1, 2], [3, 4]]})["y"]] == [(2,), (2, 2)]
