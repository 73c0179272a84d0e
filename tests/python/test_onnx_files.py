"""How models are stored: external data, sparse and narrow tensors, defaults, damage."""

import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import camshaft
from camshaft import ort
from camshaft.graph import load, supported_operators

WEIGHT = np.arange(3000, dtype=np.float32)


def model_of(nodes, inputs=(), **parts):
    declared = [helper.make_tensor_value_info(name, *kind) for name, *kind in inputs]
    return helper.make_model(helper.make_graph(nodes, "test", declared, [onnx.ValueInfoProto(name="y")], **parts))


def showing(weight):
    return model_of([helper.make_node("Identity", ["w"], ["y"])], initializer=[weight])


def external(**entries):
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=WEIGHT.shape, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    return showing(weight).SerializeToString()


def output_of(model):
    return camshaft.Session(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model).run({})["y"]


def test_external_data_is_found_through_links_and_at_odd_offsets(tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "snapshot").mkdir()
    for name, content in [("model.onnx", external(location="w.bin", offset=3)), ("w.bin", b"abc" + WEIGHT.tobytes())]:
        (tmp_path / "blobs" / name[::-1]).write_bytes(content)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name[::-1]}")
    np.testing.assert_array_equal(output_of(tmp_path / "snapshot" / "model.onnx"), WEIGHT)


def test_external_data_may_lie_beyond_four_gigabytes(tmp_path):
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(5 << 30)
        file.write(WEIGHT.tobytes())
    (tmp_path / "model.onnx").write_bytes(external(location="w.bin", offset=5 << 30))
    np.testing.assert_array_equal(output_of(tmp_path / "model.onnx"), WEIGHT)


def test_model_in_memory_needs_the_folder_of_its_external_data(tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    np.testing.assert_array_equal(output_of(load(external(location="w.bin"), tmp_path)), WEIGHT)
    with pytest.raises(camshaft.Error, match="'w.bin', but the model came from memory"):
        camshaft.Session(external(location="w.bin"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "a/../../w.bin"}, "outside"),
        ({"location": "/w.bin"}, "outside"),
        ({}, "no valid file name"),
        ({"location": "w.bin", "offset": 1}, "truncated"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "truncated"),
        ({"location": "w.bin", "offset": -1}, "expected a whole number, got '-1'"),
        ({"location": "w.bin", "length": 8}, "expected 12000, got 8"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, entries, message):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    (tmp_path / "model.onnx").write_bytes(external(**entries))
    with pytest.raises(camshaft.Error, match=f"tensor 'w'.*{message}"):
        camshaft.Session(tmp_path / "model.onnx")


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize(
    "code", [code for code in TensorProto.DataType.values() if code not in (0, TensorProto.STRING)]
)
def test_every_element_type_is_read(code, is_raw):
    values = np.array([1, 0.5, 1, 1, 0.5]).astype(helper.tensor_dtype_to_np_dtype(code))
    weight = numpy_helper.from_array(values, "w") if is_raw else helper.make_tensor("w", code, [5], values)
    result = output_of(showing(weight))
    assert result.dtype == values.dtype
    assert result.tobytes() == values.tobytes()


def test_negative_four_bit_weights_keep_their_sign():
    weight = numpy_helper.from_array(np.array([-8, 7, -1], ml_dtypes.int4), "w")
    model = model_of([helper.make_node("Cast", ["w"], ["y"], to=TensorProto.INT32)], initializer=[weight])
    assert output_of(model).tolist() == [-8, 7, -1]


def sparse(indices):
    parts = numpy_helper.from_array(np.array([5, 7], np.int32), "w"), numpy_helper.from_array(np.array(indices))
    return model_of(
        [helper.make_node("Neg", ["w"], ["y"])], sparse_initializer=[helper.make_sparse_tensor(*parts, [2, 3])]
    )


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weight_is_filled_in(indices):
    assert output_of(sparse(indices)).tolist() == [[0, -5, 0], [0, 0, -7]]


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1]])
def test_bad_sparse_indices_are_refused(indices):
    with pytest.raises(camshaft.Error, match="tensor 'w'.*sparse ind"):
        output_of(sparse(indices))


def test_engine_fixes_a_default_that_decides_its_form():
    inputs = [("x", TensorProto.FLOAT, [2, 2]), ("axes", TensorProto.INT64, [1])]
    nodes = [helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)]
    model = model_of(nodes, inputs, initializer=[numpy_helper.from_array(np.array([0]), "axes")])
    session = camshaft.Session(model.SerializeToString())
    x = np.array([[1, 2], [3, 4]], np.float32)
    assert session.run({"x": x, "axes": np.array([1])})["y"].tolist() == [3, 7]
    engine = camshaft.Session(session.serialize())
    assert [info.name for info in engine.inputs] == ["x"]
    assert engine.run(x)["y"].tolist() == [4, 6]


def test_only_the_ort_spelling_lets_axes_of_one_name_differ():
    inputs = [(name, TensorProto.FLOAT, ["n"]) for name in "ab"]
    model = model_of([helper.make_node("Concat", ["a", "b"], ["y"], axis=0)], inputs).SerializeToString()
    feed = {"a": WEIGHT[:1], "b": WEIGHT[1:3]}
    with pytest.raises(camshaft.Error, match="'n' is 1"):
        camshaft.Session(model).run(feed)
    session = ort.InferenceSession(model)
    assert session.run(None, feed)[0].tolist() == [0, 1, 2]
    assert session.get_inputs()[0].shape == ["n"]


def test_model_cut_anywhere_is_refused():
    whole = showing(numpy_helper.from_array(WEIGHT[:4], "w")).SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(camshaft.Error, match="truncated"):
            camshaft.Session(whole[:length])


def test_every_standard_operator_and_attribute_is_known():
    known = {(entry.domain, entry.name): set(entry.attributes) for entry in supported_operators()}
    schemas = onnx.defs.get_all_schemas_with_history()
    assert {schema.name for schema in schemas if (schema.domain, schema.name) not in known} == {
        "Gradient",
        "ImageDecoder",
    }
    for schema in schemas:
        if (schema.domain, schema.name) in known and (schema.name, schema.since_version) != ("Upsample", 1):
            assert set(schema.attributes) - {"consumed_inputs"} <= known[schema.domain, schema.name], schema.name


def test_manual_lists_the_operators_that_exist():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "onnx_operator_table.py")
    manual = script["MANUAL"].read_text()
    assert script["with_current_table"](manual) == manual
