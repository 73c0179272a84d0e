"""A Camshaft session whose every result is compared with ONNX Runtime's."""

import numpy as np
import onnxruntime
from model_cache import MODELS

import camshaft
from accuracy import require_close


class CheckedSession:
    def __init__(self, path_or_bytes):
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self.oracle = onnxruntime.InferenceSession(path_or_bytes, options, providers=["CPUExecutionProvider"])
        self.session = camshaft.Session(path_or_bytes)
        self.compilations_after_first_run = None

    @classmethod
    def of(cls, name):
        return cls(str(MODELS[name].fetch()))

    def run(self, **inputs):
        """Returns Camshaft's outputs, having checked them all."""
        names = [output.name for output in self.oracle.get_outputs()]
        expected = dict(zip(names, self.oracle.run(names, inputs), strict=True))
        got = self.session.run(inputs)
        assert set(got) == set(expected)
        for name, reference in expected.items():
            if isinstance(reference, np.ndarray) and reference.dtype != object:
                assert got[name].dtype == reference.dtype, name
        require_close(as_arrays(got), as_arrays(expected))
        if self.compilations_after_first_run is None:
            self.compilations_after_first_run = self.session.compilations
        return got

    @property
    def recompilations(self):
        return self.session.compilations - self.compilations_after_first_run

    def empty_cache(self, batch):
        """The past_key_values inputs of a decoder that has seen nothing."""
        past = [value for value in self.oracle.get_inputs() if value.name.startswith("past_key_values")]
        return {value.name: np.zeros((batch, value.shape[1], 0, value.shape[3]), np.float32) for value in past}


def as_arrays(outputs):
    """Splits each sequence of maps, which is what ZipMap gives, into an array of keys and one of values."""
    arrays = {}
    for name, output in outputs.items():
        if isinstance(output, np.ndarray):
            arrays[name] = output
        else:
            arrays[f"{name} keys"] = np.array([sorted(row) for row in output])
            arrays[f"{name} values"] = np.array([[row[key] for key in sorted(row)] for row in output])
    return arrays
