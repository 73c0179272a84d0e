import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("CAMSHAFT_BUILD", Path(__file__).parents[2] / "build")).absolute()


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
