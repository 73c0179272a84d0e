import pytest
from network_harness import Net


@pytest.fixture
def net(device):
    return Net(device)
