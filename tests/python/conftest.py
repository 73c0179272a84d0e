import os
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("CAMSHAFT_BUILD", Path(__file__).parents[2] / "build"))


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
