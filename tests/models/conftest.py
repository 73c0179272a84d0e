import sys
from pathlib import Path

import numpy as np
import pytest

# The benchmarks and these tests hold results to one definition of "right".
sys.path.append(str(Path(__file__).parents[2] / "bench"))


@pytest.fixture
def random():
    return np.random.default_rng(0)
