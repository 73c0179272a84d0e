"""Runs one node in Camshaft and in ONNX Runtime, and compares."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import camshaft

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)
RANDOM = np.random.default_rng(0)


@dataclass
class Weight:
    """An input that is stored in the model."""

    array: np.ndarray


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, shape).astype(dtype)


def listed(array):
    return array.ravel().tolist()


def case(op_type, *inputs, outputs=1, domain="", opset=22, atol=1e-5, attributes=None, **more):
    """None skips an input. `outputs` is a count, or says of each whether it is wanted."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    wanted = [
        f"y{i}" if is_wanted else ""
        for i, is_wanted in enumerate([1] * outputs if isinstance(outputs, int) else outputs)
    ]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    feeds = {name: np.asarray(value) for name, value in given.items() if not isinstance(value, Weight)}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, wanted, domain=domain, **(attributes or {}), **more)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in wanted if name],
        [numpy_helper.from_array(np.asarray(value.array), name) for name, value in given.items() if name not in feeds],
    )
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
    model = helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid(*entry) for entry in versions.items()]
    )
    return pytest.param(model, feeds, atol, id=op_type)


def compare(model, feeds, atol, device):
    content = model.SerializeToString()
    expected = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, feeds)
    results = camshaft.Session(content, device).run(feeds)
    for (name, result), wanted in zip(results.items(), expected, strict=True):
        if isinstance(wanted, list):
            assert result == wanted
            continue
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype == object:
            assert result.tolist() == wanted.tolist()
        else:
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), 1e-4, atol, err_msg=name)
