"""GraphDefs and SavedModels in camshaft.Session."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorflow_files import node, write_saved_model

import camshaft
from camshaft import Code, tf

ROOT = Path(__file__).parents[2]
Float, Int64, String = tf.DataType.Float, tf.DataType.Int64, tf.DataType.String
X = np.array([[1, 2], [3, 4]], np.float32)
INPUT = node("x", "Placeholder", dtype=Float, shape=tf.PartialShape([None, 2]))


@pytest.fixture
def saved(tmp_path):
    graph = tf.Graph()
    x = graph.placeholder(Float, tf.PartialShape([None, 2]), "x")
    scale = graph.add("VarHandleOp", name="scale", dtype=Float, shape=tf.PartialShape([2]))
    calls = graph.add("VarHandleOp", name="calls", dtype=Float, shape=tf.PartialShape([]))
    graph.add("Mul", x, graph.add("ReadVariableOp", scale, dtype=Float), name="y")
    counted = graph.add("AssignAddVariableOp", calls, graph.constant(1.0, Float))
    graph.add("ReadVariableOp", calls, name="count", dtype=Float, control_inputs=[counted])
    signatures = {"serving_default": ({"in": "x"}, {"out": "y"}), "count": ({}, {"calls": "count"})}
    return write_saved_model(tmp_path / "model", graph, signatures, {"scale": [2, 10], "calls": 5})


def fails(code, message):
    return pytest.raises(camshaft.Error, match=message, check=lambda error: error.code == code)


def test_saved_model_takes_its_signatures_names(saved, device):
    session = camshaft.Session(saved, device)
    assert [(info.name, info.shape) for info in session.inputs] == [("in", (None, 2))]
    assert session.metadata["signature count"] == "() -> (calls: float32[])"
    for runner in session, camshaft.Session(session.serialize(), device), camshaft.Session(saved / "saved_model.pb"):
        np.testing.assert_array_equal(runner.run({"in": X})["out"], X * [2, 10])


def test_variables_that_change_keep_their_state(saved, device):
    session = camshaft.Session(tf.open_saved_model(saved, "count"), device)
    reopened = camshaft.Session(session.serialize(), device)
    assert [runner.run({})["calls"] for runner in (session, session, reopened)] == [6, 7, 6]


def test_bundle_sees_an_assignment_to_a_variable_that_it_compiled_in(saved, device):
    bundle = tf.SavedModelBundle.load(saved, ["serve"], tf.SessionOptions(device=device))
    signature, graph = bundle.signatures["serving_default"], bundle.graph
    for scale in [2, 10], [3, 4], [5, 6]:
        if scale != [2, 10]:
            bundle.session.run(targets=[graph.add("AssignVariableOp", graph["scale"], graph.constant(scale, Float))])
        result = bundle.session.run(signature.outputs["out"], {signature.inputs["in"]: X})
        np.testing.assert_array_equal(result, X * scale)
    assert b"serving_default" in bundle.meta_graph_def


def test_a_product_without_a_declared_type_takes_its_operands():
    session = camshaft.Session(INPUT + node("y", "MatMul", "x", "x"))
    np.testing.assert_array_equal(session.run({"x": X}, ["y"])["y"], X @ X, strict=True)


def test_engine_keeps_a_signatures_input_that_has_a_default(tmp_path):
    graph = tf.Graph()
    x = graph.add("PlaceholderWithDefault", graph.constant(X), name="x", shape=tf.PartialShape([None, 2]))
    graph.add("Neg", x, name="y")
    session = camshaft.Session(write_saved_model(tmp_path, graph, {"negate": ({"x": "x"}, {"y": "y"})}))
    np.testing.assert_array_equal(session.run({})["y"], -X)
    np.testing.assert_array_equal(camshaft.Session(session.serialize()).run({"x": X[:1]})["y"], -X[:1])


def test_wrong_tags_and_signatures_list_the_right_ones(saved):
    with fails(Code.NotFound, "the tag sets are {'serve'}"):
        tf.open_saved_model(saved, tags=["train"])
    with fails(Code.NotFound, "choose one of 'count', 'serving_default'"):
        tf.open_saved_model(saved, "predict")


@pytest.mark.parametrize("file", ["variables.index", "variables.data-00000-of-00001"])
def test_damaged_or_missing_variables_are_named(saved, file):
    path = saved / "variables" / file
    data = bytearray(path.read_bytes())
    data[5] ^= 1
    path.write_bytes(data)
    with fails(Code.DataLoss, f"{file}' is damaged: .*checksum.*export"):
        camshaft.Session(saved)
    path.write_bytes(data[:3])
    with fails(Code.DataLoss, f"{file}' is damaged"):
        camshaft.Session(saved)
    path.unlink()
    with fails(Code.NotFound, f"{file}' is missing; copy or export"):
        camshaft.Session(saved)


def vocabulary_model(folder, file):
    graph = tf.Graph()
    table = graph.add("HashTableV2", key_dtype=String, value_dtype=Int64)
    path = graph.placeholder(String, name="path")
    graph.add("InitializeTableFromTextFileV2", table, path, name="init", key_index=-2, value_index=-1)
    words = graph.placeholder(String, tf.PartialShape([None]), "words")
    graph.add("LookupTableFindV2", table, words, graph.constant(-1, Int64), name="ids")
    (folder / "assets").mkdir(parents=True)
    (folder / "assets" / file).write_text("pear\napple\r\nfig\n")
    signatures = {"lookup": ({"words": "words"}, {"ids": "ids"})}
    return write_saved_model(folder, graph, signatures, initializer="init", assets={"path:0": file})


def test_table_is_filled_from_an_asset(tmp_path, device):
    engine = camshaft.Session(vocabulary_model(tmp_path, "words.txt")).serialize()
    assert list(camshaft.Session(engine, device).run({"words": ["fig", "kiwi", "apple"]})["ids"]) == [2, -1, 1]


def test_model_reads_no_file_outside_its_folder(tmp_path):
    with fails(Code.PermissionDenied, "only read files in its SavedModel folder"):
        camshaft.Session(vocabulary_model(tmp_path / "model", "../../words.txt"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("graph.pbtxt", b'node {\n  name: "x"\n  op: "Placeholder"\n}\n', "text format.*as_text=False"),
        ("model.keras", b"PK\x03\x04" + bytes(40), r"\.keras.*SavedModel"),
        ("model.h5", b"\x89HDF\r\n\x1a\n" + bytes(40), r"\.h5.*SavedModel"),
        ("cut.pb", (INPUT + node("y", "Neg", "x"))[:-2], "truncated"),
    ],
)
def test_other_files_are_told_what_they_are(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(camshaft.Error, match=message):
        camshaft.Session(tmp_path / name)


def test_batch_norm_is_folded_into_the_weights_before_it(device):
    weights, scale = np.arange(4, dtype=np.float32).reshape(1, 2, 1, 2), np.array([0, -3], np.float32)
    graph = node("x", "Placeholder", dtype=Float, shape=tf.PartialShape([1, 2, 2, 1]))
    graph += node("w", "Const", value=weights) + node("scale", "Const", value=scale)
    graph += node("conv", "Conv2D", "x", "w", strides=[1] * 4, padding="VALID") + node("y", "Mul", "conv", "scale")
    session = camshaft.Session(graph, device, profiling=True)
    assert list(session.run({"x": X.reshape(1, 2, 2, 1)})["y:0"].flat) == [0, -21, 0, -45]
    assert {record.op_type for record in session.profile} == {"Conv2D"}


def test_frozen_graph_shows_its_likely_inputs_and_outputs():
    extras = node("unused", "Placeholder", dtype=Float) + node("done", "NoOp")
    session = camshaft.Session(INPUT + node("a", "Neg", "x", T=Float) + node("y", "Abs", "a", T=Float) + extras)
    assert [[info.name for info in infos] for infos in (session.inputs, session.outputs)] == [["x:0"], ["y:0"]]
    np.testing.assert_array_equal(session.run({"x": X})["y:0"], X)
    np.testing.assert_array_equal(session.run({"a": -X[0]}, outputs=["y"])["y"], X[0])


def test_command_builds_an_old_graph_once_it_has_a_shape(command, tmp_path):
    (tmp_path / "old.pb").write_bytes(
        node("x", "Placeholder", dtype=Float, shape=tf.PartialShape([])) + node("y", "Neg", "x")
    )
    command("build", tmp_path / "old.pb", "-o", tmp_path / "new.engine", "--shape", "x=2x2")
    np.testing.assert_array_equal(camshaft.Session(tmp_path / "new.engine").run({"x:0": X})["y:0"], -X)
    np.testing.assert_array_equal(camshaft.Session(tmp_path / "new.engine").run({"x": X}, outputs=["y"])["y"], -X)
    np.save(tmp_path / "x.npy", X)
    for model in ("old.pb", "new.engine"):
        assert "matches" in command("check", model, "--input", "x=x.npy")
        assert "matches" in command("check", model, "--shape", "x=2x2")


def test_unknown_operations_matter_only_where_they_are_needed():
    session = camshaft.Session(INPUT + node("a", "Neg", "x") + node("b", "Frob", "a") + node("c", "Nicate", "b"))
    np.testing.assert_array_equal(session.run({"x": X}, outputs=["a"])["a"], -X)
    with fails(Code.Unimplemented, "lacks: Frob, Nicate.*plugin library"):
        session.run({"x": X})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (node("a", "Neg", "b") + node("b", "Neg", "a") + node("y", "Add", "x", "a"), "depends on itself"),
        (node("y", "Add", "x", "lost"), "no node named 'lost'"),
        (node("a", "Neg", "x") + node("y", "Neg", "a:3"), "gives no output 3"),
        (node("y", "Add", "x"), "number of inputs"),
        (node("y", "LeakyRelu", "x", alpha="steep"), "attribute 'alpha': expected float, got string"),
        (node("y", "Exit", "x"), "not directly inside a loop"),
    ],
)
def test_malformed_graphs_name_their_fault(nodes, message):
    with pytest.raises(camshaft.Error, match=message):
        camshaft.Session(INPUT + nodes).run({"x": X}, outputs=["y"])


def test_table_of_operations_is_up_to_date():
    script = ROOT / "scripts" / "tensorflow_operations.py"
    table = subprocess.run([sys.executable, script], capture_output=True, check=True, text=True).stdout
    assert (ROOT / "docs" / "tensorflow-operations.md").read_text() == table
