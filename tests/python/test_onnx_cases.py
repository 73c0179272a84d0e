"""Models on which an optimizer easily goes wrong, and files that must be refused."""

import os
from pathlib import Path

import numpy as np
import pytest
from onnx_data import read_data_sets

import camshaft

ROOT = Path(os.environ.get("CAMSHAFT_CASES", "missing"))
MODELS = sorted(path.parent.name for path in ROOT.glob("onnx/*/model.onnx"))
REFUSALS = [line.split("\t") for path in ROOT.glob("refuse/expected.tsv") for line in path.read_text().splitlines()]


def check(session, folder):
    for inputs, expected in read_data_sets(folder):
        outputs = session.run(inputs)
        assert list(outputs) == list(expected)
        for name, wanted in expected.items():
            if np.issubdtype(wanted.dtype, np.floating):
                rtol, atol = (1e-2, 1e-3) if wanted.dtype == np.float16 else (1e-3, 1e-5)
                np.testing.assert_allclose(outputs[name], wanted, rtol, atol, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(outputs[name], wanted, err_msg=name, strict=True)


@pytest.mark.parametrize("level", ["none", "basic", "extended", "all"])
@pytest.mark.parametrize("name", MODELS)
def test_model_gives_the_specified_values(cases, name, level, device):
    folder = cases / "onnx" / name
    check(camshaft.Session(folder / "model.onnx", device, optimization=level), folder)


@pytest.mark.parametrize("name", MODELS)
def test_saved_engine_gives_them_too(cases, name, device):
    folder = cases / "onnx" / name
    check(camshaft.Session(camshaft.Session(folder / "model.onnx", device).serialize(), device), folder)


@pytest.mark.parametrize(("name", "word"), REFUSALS)
def test_broken_file_is_refused_with_its_cause(cases, name, word):
    with pytest.raises(camshaft.Error, match=f"(?i){word}"):
        camshaft.Session(cases / "refuse" / name).serialize()
