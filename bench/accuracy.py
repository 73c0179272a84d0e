"""How far a result may be from its reference."""

from collections.abc import Mapping

import numpy as np

Arrays = dict[str, np.ndarray]

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 3e-2}


class WrongResult(AssertionError):
    pass


def relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    """Relative L2 error; the absolute one where the reference is all zeros."""
    reference = expected.astype(np.float64)
    return float(np.linalg.norm(got - reference) / (np.linalg.norm(reference) or 1.0))


def require_close(got: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray], precision: str = "fp32") -> float:
    """Holds each expected output to the precision's tolerance, or to equality if it is not a float.

    Returns the largest error.
    """
    worst = 0.0
    for name, reference in expected.items():
        if name not in got:
            raise WrongResult(f"output '{name}' is missing")
        output = got[name]
        if output.shape != reference.shape:
            raise WrongResult(f"output '{name}': expected shape {reference.shape}, got {output.shape}")
        if reference.dtype.kind != "f":
            if not np.array_equal(output, reference):
                raise WrongResult(f"output '{name}': expected {reference}, got {output}")
            continue
        error = relative_error(output, reference)
        if not error <= TOLERANCES[precision]:  # Written so that NaN fails.
            raise WrongResult(f"output '{name}': {precision} error {error:.1e} exceeds {TOLERANCES[precision]:.0e}")
        worst = max(worst, error)
    return worst
