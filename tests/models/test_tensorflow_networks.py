import os
from pathlib import Path

import pytest

pytest.importorskip("tensorflow")

import camshaft
from accuracy import require_close
from keras_networks import FROZEN, NETWORKS, SAVED, export, make_input, open_in_tensorflow

CACHE = Path(os.environ.get("CAMSHAFT_MODEL_CACHE", "~/.cache/camshaft-models")).expanduser()


@pytest.mark.parametrize("form", [FROZEN, SAVED])
@pytest.mark.parametrize("name", NETWORKS)
def test_keras_network_matches_tensorflow_and_saves(name, form, tmp_path):
    folder = export(name, CACHE)
    oracle = open_in_tensorflow(folder)
    session = camshaft.Session(folder / form)
    session.save(tmp_path / "model.engine")
    [declared] = session.inputs
    for runner, batch in [(session, 1), (session, 3), (camshaft.Session(tmp_path / "model.engine"), 2)]:
        x = make_input(declared.shape, batch)
        [result] = runner.run({declared.name: x}).values()
        require_close({"y": result}, {"y": oracle(x)}, "fp32")
