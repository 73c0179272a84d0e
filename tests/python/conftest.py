import hashlib
import os
import subprocess
from pathlib import Path

import pytest

import camshaft

BUILD = Path(os.environ.get("CAMSHAFT_BUILD", Path(__file__).parents[2] / "build")).absolute()


class SeedKeepingSession(camshaft.Session):
    """Writes out the models that it opens from memory, for the fuzzers to start from."""

    __module__, __qualname__ = "camshaft", "Session"  # For pickle.
    folder = Path(os.environ.get("CAMSHAFT_SEEDS", "")).absolute()

    def __init__(self, model, *arguments, **options):
        seed = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        if isinstance(seed, bytes):
            # An ONNX model starts with its version, and a GraphDef with a node.
            suffix = {b"\x08": "onnx", b"C": "engine"}.get(seed[:1], "pb")
            (self.folder / f"{hashlib.sha1(seed).hexdigest()}.{suffix}").write_bytes(seed)
        super().__init__(model, *arguments, **options)


if "CAMSHAFT_SEEDS" in os.environ:
    SeedKeepingSession.folder.mkdir(parents=True, exist_ok=True)
    camshaft.Session = SeedKeepingSession


@pytest.fixture(params=["cpu", "cuda"] if os.environ.get("CAMSHAFT_TEST_CUDA") else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def cases():
    """The folder of test models that are kept outside the repository."""
    if not os.environ.get("CAMSHAFT_CASES"):
        pytest.skip("CAMSHAFT_CASES is not set")
    return Path(os.environ["CAMSHAFT_CASES"])


@pytest.fixture(scope="session")
def build_folder():
    return BUILD


@pytest.fixture
def command(tmp_path):
    """Runs `camshaft` in the test's folder, and checks its exit status."""

    def run(*words, status=0, **options):
        finished = subprocess.run(
            [BUILD / "bin" / "camshaft", *map(str, words)], cwd=tmp_path, capture_output=True, text=True, **options
        )
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished.stdout + finished.stderr if status else finished.stdout

    return run
