"""Published and generated TensorFlow models, against the outputs that TensorFlow computed for them."""

import os
from pathlib import Path

import numpy as np
import pytest

import camshaft

FOLDER = Path(os.environ.get("CAMSHAFT_CASES", "")) / "tensorflow"
NAMES = sorted(file.parent.name for file in FOLDER.glob("*/inputs.npz"))


def assert_matches(results, expected):
    for name, wanted in expected.items():
        got = results[name]
        assert got.shape == wanted.shape, name
        if wanted.dtype.kind == "S":
            assert [text.encode() if isinstance(text, str) else text for text in got.flat] == list(wanted.flat), name
            continue
        assert got.dtype == wanted.dtype, name
        if wanted.dtype.kind in "fc":
            rtol, atol = (1e-2, 1e-3) if wanted.dtype == np.float16 else (1e-3, 1e-5)
            np.testing.assert_allclose(got, wanted, rtol, atol * float(np.abs(wanted).max(initial=1)), err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def load(folder):
    model = folder / "model.pb" if (folder / "model.pb").exists() else folder / "saved_model"
    return model, dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "outputs.npz"))


@pytest.mark.parametrize("name", NAMES)
def test_case(cases, name, device):
    model, inputs, expected = load(cases / "tensorflow" / name)
    assert_matches(camshaft.Session(model, device).run(inputs, outputs=list(expected)), expected)


@pytest.mark.parametrize(
    "name",
    [
        "cppflow_frozen_keras",
        "generated_keras_cnn_saved",
        "generated_keras_gru_frozen",
        "guesslang",
        "tfnet_keras_lstm",
    ],
)
def test_engine_file_needs_no_other(cases, name, device):
    model, inputs, expected = load(cases / "tensorflow" / name)
    assert_matches(camshaft.Session(camshaft.Session(model).serialize(), device).run(inputs), expected)


@pytest.mark.parametrize("name", ["generated_keras_gru_frozen", "tfnet_keras_lstm", "dl4j_atrous_conv"])
def test_spelled_out_layers_become_one_step(cases, name):
    model, inputs, expected = load(cases / "tensorflow" / name)
    session = camshaft.Session(model, profiling=True)
    session.run(inputs, outputs=list(expected))
    executed = {record.op_type for record in session.profile}
    assert executed & {"While", "StatelessWhile", "Conv2D"}
    assert not executed & {"TensorListGetItem", "SpaceToBatchND", "BatchToSpaceND"}
