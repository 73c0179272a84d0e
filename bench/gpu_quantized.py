"""Times networks on a GPU in fp16 and in each quantized format. Weights are random: this says nothing of accuracy."""

import argparse
import json
import math
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

BLOCK = 32
CODES = {"int8": np.int8, "fp8": ml_dtypes.float8_e4m3fn}
BITS = {"w4": 4, "w8": 8, "fp32-w4": 4}
IN_FLOAT32 = ["fp32", "fp32-w4", "calibrated"]


class Network:
    """An ONNX graph. With BITS only weights are quantized; with CODES, what they multiply too."""

    def __init__(self, path: Path, format: str) -> None:
        self.path, self.format = path, format
        self.real = np.dtype(np.float32 if format in IN_FLOAT32 else np.float16)
        self.graph = helper.make_graph([], path.stem, [], [])

    def node(self, kind: str, *inputs: str, outputs: int = 1, **attributes: Any) -> Any:
        names = [f"{kind}{len(self.graph.node)}.{i}" for i in range(outputs)]
        self.graph.node.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def input(self, *shape: int) -> str:
        self.graph.input.append(
            helper.make_tensor_value_info(
                f"x{len(self.graph.input)}", helper.np_dtype_to_tensor_dtype(self.real), shape
            )
        )
        return self.graph.input[-1].name

    def constant(self, value: np.ndarray) -> str:
        self.graph.initializer.append(numpy_helper.from_array(value, f"w{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name

    def random(self, dtype: Any, magnitude: float, *shape: int) -> str:
        """Tensors of one kind overlap in one file, which keeps it small. On the GPU each has its own memory."""
        dtype = np.dtype(dtype)
        tensor = self.graph.initializer.add(name=f"w{len(self.graph.initializer)}", dims=shape)
        tensor.data_type, tensor.data_location = helper.np_dtype_to_tensor_dtype(dtype), onnx.TensorProto.EXTERNAL
        pool = self.path.with_suffix(f".{dtype}-{magnitude}")
        offset, length = 64 * len(self.graph.initializer), math.prod(shape) * dtype.itemsize
        values = np.random.default_rng(0).uniform(0 if dtype == np.uint8 else -magnitude, magnitude, 1 << 18)
        with pool.open("ab") as file:
            piece = values.astype(dtype).tobytes()
            while file.tell() < offset + length:
                file.write(piece)
        for key, value in {"location": pool.name, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor.name

    def rounded(self, x: str) -> str:
        if self.format not in CODES:
            return x
        coding = self.constant(np.array(0.03, self.real)), self.constant(np.zeros((), CODES[self.format]))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *coding), *coding)

    def weights(self, axis: int, *shape: int) -> str:
        if self.format not in CODES:
            return self.random(self.real, 0.04, *shape)
        codes, scales = self.random(CODES[self.format], 127, *shape), self.random(self.real, 6e-4, shape[axis])
        return self.node("DequantizeLinear", codes, scales, axis=axis)

    def linear(self, x: str, terms: int, columns: int) -> str:
        if self.format not in BITS:
            return self.node("MatMul", x, self.weights(1, terms, columns))
        bits = BITS[self.format]
        codes = self.random(np.uint8, 255, columns, terms // BLOCK, BLOCK * bits // 8)
        scales = self.random(self.real, 0.14 / 2**bits, columns, terms // BLOCK)
        sizes = {"K": terms, "N": columns, "bits": bits, "block_size": BLOCK}
        return self.node("MatMulNBits", x, codes, scales, domain="com.microsoft", **sizes)

    def conv(self, x: str, channels: int, filters: int, size: int, stride: int = 1) -> str:
        operands = self.weights(0, filters, channels, size, size), self.random(self.real, 0.04, filters)
        return self.node("Conv", x, *operands, strides=[stride] * 2, pads=[size // 2] * 4)

    def norm(self, x: str, width: int) -> str:
        return self.node("RMSNormalization", x, self.random(self.real, 1, width))

    def save(self, outputs: list[str]) -> None:
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        self.path.write_bytes(helper.make_model(self.graph, opset_imports=opsets).SerializeToString())


def llama1b(net: Network, tokens: int) -> list[str]:
    """The shape of Llama 3.2 1B, with 128 tokens in its cache."""
    x, cos, sin, caches = net.input(1, tokens, 2048), net.input(1, tokens, 32), net.input(1, tokens, 32), []
    for _ in range(16):
        h = net.norm(x, 2048)
        q, k = (net.node("RotaryEmbedding", net.linear(h, 2048, n * 64), cos, sin, num_heads=n) for n in (32, 8))
        past = [net.input(1, 8, 128, 64) for _ in range(2)]
        for cache in net.graph.input[-2:]:
            cache.type.tensor_type.shape.dim[2].dim_param = "past"
        heads = {"q_num_heads": 32, "kv_num_heads": 8}
        h, *present = net.node("Attention", q, k, net.linear(h, 2048, 512), "", *past, outputs=3, **heads)
        caches += present
        x = net.node("Add", x, net.linear(h, 2048, 2048))
        h = net.norm(x, 2048)
        gate = net.linear(h, 2048, 8192)
        h = net.node("Mul", net.node("Mul", gate, net.node("Sigmoid", gate)), net.linear(h, 2048, 8192))
        x = net.node("Add", x, net.linear(h, 8192, 2048))
    return [net.linear(net.norm(x, 2048), 2048, 128256), *caches]


def mlp(net: Network, rows: int) -> list[str]:
    """Four feed-forward layers of 2048 by 8192."""
    x = net.input(rows, 2048)
    for _ in range(4):
        x = net.linear(net.rounded(net.node("Relu", net.linear(net.rounded(x), 2048, 8192))), 8192, 2048)
    return [x]


def resnet50(net: Network, batch: int) -> list[str]:
    def relu(x: str) -> str:
        return net.rounded(net.node("Relu", x))

    x, channels = relu(net.conv(net.rounded(net.input(batch, 3, 224, 224)), 3, 64, 7, 2)), 64
    x = net.rounded(net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            h = relu(net.conv(relu(net.conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block > 0 else net.rounded(net.conv(x, channels, 4 * width, 1, stride))
            x, channels = relu(net.node("Add", net.conv(h, width, 4 * width, 1), shortcut)), 4 * width
    return [net.linear(net.rounded(net.node("Flatten", net.node("GlobalAveragePool", x))), channels, 1000)]


ROWS: dict[str, tuple[Callable[[Network], list[str]], list[str]]] = {
    "llama1b-1": (partial(llama1b, tokens=1), ["fp16", "w8", "w4", "fp32", "fp32-w4"]),
    "llama1b-64": (partial(llama1b, tokens=64), ["fp16", "w4"]),
    "mlp-4096": (partial(mlp, rows=4096), ["fp16", "w4", "int8", "fp8"]),
    "resnet50-1": (partial(resnet50, batch=1), ["fp16", "int8"]),
    "resnet50-64": (partial(resnet50, batch=64), ["fp16", "int8", "calibrated"]),
}


def calibrate(program: str, net: Network) -> Path:
    shape = [dim.dim_value for dim in net.graph.input[0].type.tensor_type.shape.dim]
    samples, engine = net.path.with_suffix(".npz"), net.path.with_suffix(".engine")
    np.savez(samples, x0=np.random.default_rng(0).standard_normal((2, *shape), np.float32))
    words = ["--device", "cuda", "--precision", "int8", "--calibration", str(samples), "-o", str(engine)]
    subprocess.run([program, "build", net.path, *words], stdout=subprocess.PIPE, check=True)
    return engine


def export(program: str, folder: Path, row: str, format: str) -> list[str]:
    """Gives the arguments that time it."""
    net = Network(folder / f"{row}-{format}.onnx", format)
    net.save(ROWS[row][0](net))
    caches = [value.name for value in net.graph.input if value.type.tensor_type.shape.dim[-2].dim_param]
    shapes = [f"--shape={name}=1x8x128x64" for name in caches]
    model = calibrate(program, net) if format == "calibrated" else net.path
    precision = [] if format in IN_FLOAT32 else ["--precision", "fp16"]
    return [str(model), "--device", "cuda", *precision, "--in-place", "--runs", "100", "--json", *shapes]


def bench(program: str, words: list[str]) -> float:
    report = subprocess.run([program, "bench", *words], stdout=subprocess.PIPE, check=True).stdout
    return float(json.loads(report)["latency_us"]["p50"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"of {', '.join(ROWS)}")
    parser.add_argument("--camshaft", default="camshaft", metavar="PROGRAM")
    arguments = parser.parse_args()
    cases = [(row, format) for row in arguments.rows for format in ROWS[row][1]]
    with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        commands = list(pool.map(lambda case: export(arguments.camshaft, Path(folder), *case), cases))
        list(pool.map(partial(bench, arguments.camshaft), commands))  # Compiles all the kernels side by side.
        for (row, format), words in zip(cases, commands, strict=True):
            print(f"{row:12} {format:10} {bench(arguments.camshaft, words):8.0f} us")


if __name__ == "__main__":
    main()
