"""The onnx package's own backend tests. docs/onnx.md lists those that fail, and is read here so that it stays true."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner
from onnx_data import read_data_sets

import camshaft
from camshaft import onnx_backend

MANUAL = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
KNOWN_FAILURES = re.findall(r"`(test_[\w*]+)`", MANUAL)


def collect():
    stored = [kind.name for kind in Path(DATA_DIR).iterdir() if kind.name.startswith(("simple", "pytorch"))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = [test for kind in ["node", *stored] for test in load_model_tests(kind=kind)]
    return sorted(tests, key=lambda test: test.name)


def is_known_failure(test):
    return any(re.fullmatch(pattern.replace("*", ".*"), test.name) for pattern in KNOWN_FAILURES)


def as_value(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def check(test, device):
    if test.model is None:
        folder = Path(test.model_dir)
        model = onnx.load(folder / "model.onnx")
        data_sets = [(inputs, list(outputs.values())) for inputs, outputs in read_data_sets(folder)]
    else:
        model = test.model
        data_sets = [([as_value(x) for x in inputs], outputs) for inputs, outputs in test.data_sets]
    prepared = onnx_backend.prepare(model, device.upper())
    for inputs, expected in data_sets:
        Runner.assert_similar_outputs([as_value(y) for y in expected], prepared.run(inputs), test.rtol, test.atol)


TESTS = collect()


@pytest.mark.parametrize("test", [test for test in TESTS if not is_known_failure(test)], ids=lambda test: test.name)
def test_passes(test, device):
    check(test, device)


@pytest.mark.parametrize("test", [test for test in TESTS if is_known_failure(test)], ids=lambda test: test.name)
def test_fails_as_the_manual_says(test):
    with pytest.raises((AssertionError, TypeError, camshaft.Error)):
        check(test, "cpu")


def test_manual_gives_the_right_count():
    passing = sum(not is_known_failure(test) for test in TESTS)
    assert f"{passing:,} of the {len(TESTS):,}" in MANUAL
    assert passing >= 0.98 * len(TESTS)
