"""Tiny ONNX models for testing everything around the compiler."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

DEMO = Path(__file__).parents[2] / "examples" / "demo"


def parse(text, opset=23, names=(), **weights):
    """A model in ONNX's text form. `names` go to its nodes in order."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "ai.onnx.ml" : 3]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    for node, name in zip(model.graph.node, names, strict=False):
        node.name = name
    return model.SerializeToString()


def untyped(op_type):
    """y = op(x), where x may have any type and shape."""
    node = helper.make_node(op_type, ["x"], ["y"])
    graph = helper.make_graph([node], op_type, [onnx.ValueInfoProto(name="x")], [onnx.ValueInfoProto(name="y")])
    return helper.make_model(graph).SerializeToString()


def relu(name="relu"):
    return parse("g (float[rows, columns] x) => (float[rows, columns] y) { y = Relu(x) }", names=[name])


WEIGHTS = np.random.default_rng(0).standard_normal((8, 8), np.float32)


def two_layers(names=("first", "activation", "second")):
    return parse(
        """g (float[batch, 8] x) => (float[batch, 8] y, float[batch, 8] hidden) {
            product = MatMul(x, w)
            hidden = Tanh(product)
            y = MatMul(hidden, w)
        }""",
        names=names,
        w=WEIGHTS,
    )


def two_layers_result(x):
    return np.tanh(x @ WEIGHTS) @ WEIGHTS


def counting_loop():
    """Adds one to x, `count` times."""
    return parse(
        """g (int64 count, float[1] x) => (float[1] y) {
            y = Loop(count, "", x) <body = step (int64 i, bool go, float[1] sum) => (bool again, float[1] next) {
                again = Identity(go)
                next = Add(sum, one)
            }>
        }""",
        one=np.ones(1, np.float32),
    )
