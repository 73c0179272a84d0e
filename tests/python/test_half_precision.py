import numpy as np
import onnxruntime
from small_models import parse

import camshaft

WIDTH = 128
LAYERS = 3


def block(i):
    """A T5 block: RMS norms before unscaled attention and before a feed-forward layer."""

    def norm(result, x):
        return f"""{result}_square = Mul({x}, {x})
            {result}_mean = ReduceMean({result}_square, last)
            {result}_root = Sqrt({result}_mean)
            {result} = Div({x}, {result}_root)"""

    return f"""
        {norm(f"n{i}", f"x{i}")}
        q{i} = MatMul(n{i}, query{i})
        k{i} = Transpose <perm = [0, 2, 1]> (n{i})
        scores{i} = MatMul(q{i}, k{i})
        masked{i} = Add(scores{i}, mask)
        shares{i} = Softmax(masked{i})
        mixed{i} = MatMul(shares{i}, n{i})
        attended{i} = MatMul(mixed{i}, out{i})
        y{i} = Add(x{i}, attended{i})
        {norm(f"m{i}", f"y{i}")}
        wide{i} = MatMul(m{i}, up{i})
        active{i} = Relu(wide{i})
        fed{i} = MatMul(active{i}, down{i})
        x{i + 1} = Add(y{i}, fed{i})
        {norm("result", f"x{LAYERS}") if i == LAYERS - 1 else ""}"""


def test_a_residual_stream_beyond_float16_stays_finite(device):
    random = np.random.default_rng(0)
    scales = {"query": 0.1, "out": 1e3, "up": 100, "down": 2e3}
    weights = {
        f"{name}{i}": random.standard_normal((WIDTH, WIDTH), np.float32) * np.float32(scale / np.sqrt(WIDTH))
        for name, scale in scales.items()
        for i in range(LAYERS)
    }
    signature = f"g (float[b, s, {WIDTH}] x0, float[s] mask) => (float[b, s, {WIDTH}] result, float[b, s, {WIDTH}] y1)"
    text = f"{signature} {{ {''.join(map(block, range(LAYERS)))} }}"
    model = parse(text, last=np.array([-1]), **weights)
    mask = np.where(np.arange(40) < 33, 0, np.finfo(np.float32).min).astype(np.float32)
    inputs = {"x0": random.standard_normal((2, 40, WIDTH), np.float32), "mask": mask}

    expected, stream = onnxruntime.InferenceSession(model).run(None, inputs)
    assert np.abs(stream).max() > 65504
    got = camshaft.Session(model, device, precision="fp16").run(inputs)["result"]
    assert np.linalg.norm(got - expected) / np.linalg.norm(expected) < 2e-2
