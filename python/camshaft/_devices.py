import numpy as np

from camshaft._core import to_device
from camshaft._errors import Error


def is_available(device: str) -> bool:
    """Whether "cpu", "cuda" or "cuda:N" can run models here."""
    try:
        to_device(np.zeros(1, np.float32), device)
    except Error:
        return False
    return True
