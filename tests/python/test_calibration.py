import pickle

import numpy as np
import pytest
from small_models import parse

import camshaft

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return (RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


NETWORK = parse(
    """g (float[batch, 32, 6, 6] x) => (float[batch, 64] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, first)
        b = Relu(a)
        c = Conv <strides = [2, 2]> (b, second)
        d = Flatten(c)
        y = MatMul(d, third)
    }""",
    names=["first", "relu", "second", "flatten", "third"],
    first=weights(32, 32, 3, 3),
    second=weights(32, 32, 3, 3),
    third=weights(64, 128).T.copy(),
)


def inputs(count):
    """One channel is far wider than the others, as in a transformer's residual stream."""
    x = RANDOM.standard_normal((count, 32, 6, 6), np.float32)
    x[:, 3] *= 10
    return {"x": x}


def error_on_unseen_inputs(session):
    unseen = inputs(16)
    expected = camshaft.Session(NETWORK).run(unseen)["y"]
    return np.linalg.norm(session.run(unseen)["y"] - expected) / np.linalg.norm(expected)


def test_int8_quantizes_every_layer_and_shrinks_the_engine(device):
    session = camshaft.Session(NETWORK, device, precision="int8", calibration=inputs(64))
    assert session.calibration.layers == [("first", "int8"), ("second", "int8"), ("third", "int8")]
    assert 1e-3 < error_on_unseen_inputs(session) < 4e-2
    if device == "cpu":  # An engine for a GPU also holds machine code.
        assert len(session.serialize()) < 0.4 * len(NETWORK)


@pytest.mark.parametrize("tolerance", [1e-5, 3e-3, 2e-2, 0.2])
def test_the_tolerance_holds_on_unseen_inputs(device, tolerance):
    session = camshaft.Session(NETWORK, device, calibration=inputs(64), tolerance=tolerance)
    assert session.calibration.error <= tolerance
    assert error_on_unseen_inputs(session) <= tolerance
    if tolerance == 0.2:
        assert "fp32" not in dict(session.calibration.layers).values()


def test_a_gpu_takes_int8_for_large_layers_alone(device):
    if device == "cpu":
        pytest.skip("needs CAMSHAFT_TEST_CUDA")
    model = parse(
        "g (float[2048, 1024] x) => (float[2048, 64] y) { a = MatMul(x, large) b = Relu(a) y = MatMul(b, small) }",
        names=["large", "relu", "small"],
        large=weights(2048, 1024).T.copy(),
        small=weights(64, 2048).T.copy(),
    )
    samples = {"x": RANDOM.standard_normal((2, 2048, 1024), np.float32)}
    session = camshaft.Session(model, device, calibration=samples, tolerance=0.05)
    assert session.calibration.layers == [("large", "int8"), ("small", "fp16")]
    assert session.calibration.error <= 0.05


def test_a_loose_tolerance_also_rounds_the_picture_and_the_skip_connections():
    model = parse(
        """g (float[batch, 3, 12, 12] x) => (float[batch, 32, 4, 4] y) {
            a = Conv(x, stem)
            b = Relu(a)
            skip = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
            c = Conv <pads = [1, 1, 1, 1]> (skip, inner)
            d = Add(c, skip)
            e = Conv(d, last)
            y = Add(e, d)
        }""",
        stem=weights(32, 3, 5, 5),
        inner=weights(32, 32, 3, 3),
        last=weights(32, 32, 1, 1),
    )
    samples, unseen = ({"x": RANDOM.standard_normal((count, 3, 12, 12), np.float32)} for count in (64, 8))
    expected = camshaft.Session(model).run(unseen)["y"]
    for options, first in [({"tolerance": 0.1}, "int8"), ({"precision": "int8"}, "bf16")]:
        session = camshaft.Session(model, calibration=samples, **options)
        assert [precision for _, precision in session.calibration.layers] == [first, "int8", "int8"]
        assert np.linalg.norm(session.run(unseen)["y"] - expected) < 0.04 * np.linalg.norm(expected)


def test_the_choices_survive_saving_and_pickling():
    session = camshaft.Session(NETWORK, calibration=inputs(16), tolerance=1e-2)
    x = inputs(3)
    for copy in [camshaft.Session(session.serialize()), pickle.loads(pickle.dumps(session))]:
        np.testing.assert_array_equal(copy.run(x)["y"], session.run(x)["y"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "calibration samples go with"),
        ({"calibration": inputs(4)}, "calibration samples go with"),
        ({"calibration": inputs(1), "tolerance": 0.1}, "expected at least 2.*got 1"),
        ({"calibration": {"z": np.zeros(4)}, "tolerance": 0.1}, "expected 'x', got 'z'"),
        ({"calibration": {"x": np.zeros(4)}, "tolerance": 0.1}, r"expected float32\[batch, 32, 6, 6\]"),
        ({"calibration": inputs(4), "tolerance": -1}, "expected 0 or more, got -1"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(camshaft.Error, match=message):
        camshaft.Session(NETWORK, **options)


def test_the_command_reports_its_choices(command, tmp_path):
    (tmp_path / "model.onnx").write_bytes(NETWORK)
    np.savez(tmp_path / "samples.npz", **inputs(16))
    printed = command("build", "model.onnx", "-o", "small.engine", "--tolerance", 0.2, "--calibration", "samples.npz")
    assert "int8  third" in printed
    assert error_on_unseen_inputs(camshaft.Session(tmp_path / "small.engine")) < 0.2
    assert "need --calibration" in command("run", "model.onnx", "--precision", "int8", status=2)
