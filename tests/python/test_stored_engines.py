"""Engine files that earlier releases wrote keep giving the results that they gave then."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

ARCHIVES = sorted((Path(__file__).parents[1] / "data" / "engines").glob("*.zip"))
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
