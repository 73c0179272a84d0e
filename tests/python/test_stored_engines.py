"""Engine files that earlier releases wrote keep giving the results that they gave then."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tensorflow_files import fields

import camshaft
from camshaft import _core

FOLDER = Path(__file__).parents[1] / "data" / "engines"
ARCHIVES = sorted(FOLDER.glob("*.zip"))
# Composites that a pass makes for one target, after the portable program is put aside.
NEVER_STORED = {"float8_matmul", "integer_grouped_conv", "minifloat_block_matmul"}
CASES = {f"{path.stem}/{case.name}": case for path in ARCHIVES for case in zipfile.Path(path).iterdir()}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_stored_engine_gives_its_results(command, tmp_path, case):
    for file in case.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    command("run", "model.engine", "--inputs", "inputs.npz", "--output", "results.npz")
    results, expected = np.load(tmp_path / "results.npz"), np.load(tmp_path / "outputs.npz")
    assert list(results) == list(expected)
    for name, result in results.items():
        if result.dtype.kind in "fc":
            np.testing.assert_allclose(result, expected[name], rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(result, expected[name], strict=True)


def test_a_stored_engine_takes_a_map():
    session = camshaft.Session(FOLDER / "version_1" / "map_input.engine")
    assert session.run({"x": {"c": 3.0, "a": 1.0}})["y"].tolist() == [[1, 0, 3]]


def names_in_graph(graph):
    """Of operations, functions and attributes. docs/engine-format.md gives the field numbers."""
    for node in map(fields, fields(graph).get(2, [])):
        yield from (name.decode() for name in [*node[1], *node.get(2, [b"add"]), *node.get(3, [])])
        yield from ("." + fields(attribute)[1][0].decode() for attribute in node.get(5, []))
        for region in node.get(6, []):
            yield from names_in_graph(region)


def names_in_engine(file):
    engine = file.read_bytes()
    (contents_size,) = struct.unpack_from("<Q", engine, 16)
    program = fields(engine[32 : 32 + contents_size])[1][0]
    return names_in_graph(fields(program)[5][0])


def test_every_operation_is_in_a_stored_engine():
    files = [*(case / "model.engine" for case in CASES.values()), *FOLDER.glob("*/*.engine")]
    stored = {name for file in files for name in names_in_engine(file)}
    storable = {name for name in _core.operation_names() if not name.startswith("plugin ")} - NEVER_STORED
    assert sorted((storable | {".keeps_float32", ".refit_name"}) - stored) == []
