"""A model past a limit is refused in little time and memory, and one at the limit runs."""

import re
import resource

import numpy as np
import onnx
import pytest
from onnx import helper
from small_models import parse, untyped
from tensorflow_files import entries, field, node

import camshaft
from camshaft import tf

FLOAT = tf.DataType.Float


def nested_branches(depth):
    def length_delimited(number, payload):
        return bytes([number << 3 | 2]) + onnx.AttributeProto(s=payload).SerializeToString()[1:]

    # Protobuf refuses to nest this deep, so the layers are joined as bytes.
    def graph_of(node, level):
        return length_delimited(1, node) + onnx.GraphProto(output=[{"name": f"y{level}"}]).SerializeToString()

    leaf = graph_of(helper.make_node("Identity", ["x"], ["y0"]).SerializeToString(), 0)
    graph = leaf
    for level in range(1, depth + 1):
        node = helper.make_node("If", ["x"], [f"y{level}"]).SerializeToString()
        for name, branch in (("then_branch", graph), ("else_branch", leaf)):
            attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH).SerializeToString()
            node += length_delimited(5, attribute + length_delimited(6, branch))
        graph = graph_of(node, level)
    inputs = onnx.GraphProto(input=[helper.make_tensor_value_info("x", onnx.TensorProto.BOOL, [])])
    header = onnx.ModelProto(ir_version=10, opset_import=[{"version": 21}])
    return header.SerializeToString() + length_delimited(7, graph + inputs.SerializeToString())


def doubling_functions(levels):
    """2 ** levels nodes once its functions are inlined."""
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = [f"{header} f0 (x) => (y) {{ y = Sin(x) }}"]
    functions += [f"{header} f{i + 1} (x) => (y) {{ t = local.f{i}(x) y = local.f{i}(t) }}" for i in range(levels)]
    text = (
        f'<ir_version: 10, opset_import: ["" : 21, "local" : 1]> g (float x) => (float y) {{ y = local.f{levels}(x) }}'
    )
    return onnx.parser.parse_model("\n".join([text, *functions])).SerializeToString()


def huge_tensor():
    return parse("g () => (float[?, ?] y) { y = ConstantOfShape(shape) }", shape=np.array([2**24, 2**24]))


def rank_33():
    return parse(
        f"g (float[1] x) => (float[{','.join('1' * 33)}] y) {{ y = Reshape(x, shape) }}", shape=np.ones(33, int)
    )


def from_a_long_range(last):
    """A few bytes that ask for a billion numbers, only to use the first."""
    text = f"g (float[1] x) => (float[?] y) {{ all = Range(zero, end, one) first = Slice(all, start, stop) {last} }}"
    scalars = {name: np.int64(value) for name, value in {"zero": 0, "one": 1, "end": 2**30}.items()}
    return parse(text, **scalars, start=np.array([0]), stop=np.array([1]))


def too_many_nodes():
    header = onnx.ModelProto(ir_version=10, opset_import=[{"version": 21}]).SerializeToString()
    return header + field(7, field(1, helper.make_node("Sin", ["x"], ["x"]).SerializeToString()) * 5_000_001)


def tensorflow_functions(levels, calls):
    """Each function calls the one below it `calls` times in a row."""
    library = b""
    for level in range(levels + 1):
        op = f"F{level - 1}" if level else "Sin"
        values = ["x", *(f"call{i}:y:0" for i in range(calls))]
        body = b"".join(field(3, field(1, f"call{i}") + field(2, op) + field(3, values[i])) for i in range(calls))
        arguments = b"".join(field(tag, field(1, name) + field(3, int(FLOAT))) for tag, name in ((2, "x"), (3, "y")))
        library += field(1, field(1, field(1, f"F{level}") + arguments) + body + entries(4, {"y": values[-1]}))
    return (
        node("x", "Placeholder", dtype=FLOAT, shape=tf.PartialShape([1]))
        + node("y", f"F{levels}", "x")
        + field(2, library)
    )


def tensorflow_fill(sizes):
    return (
        node("sizes", "Const", value=np.int32(sizes))
        + node("one", "Const", value=np.float32(1))
        + node("y", "Fill", "sizes", "one")
    )


def tensorflow_constant(sizes):
    """A file may give one element for all of them."""
    tensor = field(1, int(FLOAT)) + field(2, b"".join(field(2, field(1, size)) for size in sizes)) + field(5, bytes(4))
    attributes = {"dtype": tf.AttrValue(FLOAT).serialize(), "value": field(8, tensor)}
    return field(1, field(1, "c") + field(2, "Const") + entries(5, attributes)) + node("y", "Neg", "c")


LIMITS = {
    "rank": (rank_33, "32"),
    "nesting": (lambda: nested_branches(65), "64"),
    "nodes": (too_many_nodes, "5000000"),
    "inlined nodes": (lambda: doubling_functions(40), "5000000"),
    "tensor": (huge_tensor, "bytes"),
    "axes": (lambda: from_a_long_range("y = ReduceSum(x, first)"), "small tensors"),
    "tensorflow rank": (lambda: tensorflow_fill([1] * 33), "32"),
    "tensorflow nesting": (lambda: tensorflow_functions(100, calls=1), "64"),
    "tensorflow nodes": (lambda: node("x", "NoOp") * 5_000_001, "5000000"),
    "tensorflow inlined nodes": (lambda: tensorflow_functions(40, calls=2), "5000000"),
    "tensorflow tensor": (lambda: tensorflow_fill([2**24] * 2), "bytes"),
    "tensorflow constant": (lambda: tensorflow_constant([2**24] * 2), "bytes"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


@pytest.mark.resources
def test_a_size_from_a_long_range_takes_no_memory(command, tmp_path):
    (tmp_path / "model").write_bytes(from_a_long_range("y = Expand(x, first)"))
    np.save(tmp_path / "x.npy", np.ones(1, np.float32))
    assert "float32[0]" in command("run", "model", "--input=x.npy", "--threads=1", preexec_fn=cap)


@pytest.mark.resources
@pytest.mark.parametrize(("model", "message"), LIMITS.values(), ids=LIMITS)
def test_a_model_past_a_limit_is_refused_quickly(command, tmp_path, model, message):
    (tmp_path / "model").write_bytes(model())
    assert re.search(message, command("bench", "model", "--runs=1", "--threads=1", preexec_fn=cap, status=1))


def test_models_at_the_limits_run():
    assert camshaft.Session(nested_branches(64)).run(np.array(True))["y64"]
    assert camshaft.Session(tensorflow_functions(60, calls=1)).run({"x": [0]}, outputs=["y"])["y"] == 0
    assert camshaft.Session(untyped("Transpose")).run(np.ones([2] + [1] * 31))["y"].shape == (1,) * 31 + (2,)
