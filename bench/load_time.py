"""Shows how the time and memory of opening an ONNX model grow with its number of nodes: `load_time.py [NODES]...`."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper

import camshaft

WIDTH = 8


def residual_network(node_count: int) -> onnx.ModelProto:
    """Blocks of ten nodes with weights of their own, shape arithmetic and a skip connection."""
    nodes, weights = [], []
    for block in range(node_count // 10):
        x, y = f"x{block}", f"x{block + 1}"
        w, b, *inner = (f"{name}{block}_" for name in "wbcdefghijk")
        weights += [numpy_helper.from_array(np.full((WIDTH, WIDTH), 1 / (block + 9), np.float32), w)]
        weights += [numpy_helper.from_array(np.full(WIDTH, block, np.float32), b)]
        steps = [("MatMul", [x, w]), ("Add", [inner[0], b]), ("Relu", [inner[1]]), ("Transpose", [inner[2]])]
        steps += [("Shape", [x]), ("Reshape", inner[3:5]), ("Softmax", [inner[5]]), ("Mul", [inner[6], x])]
        steps += [("Add", [inner[7], x]), ("Tanh", [inner[8]])]
        nodes += [helper.make_node(*step, [output]) for step, output in zip(steps, [*inner, y], strict=True)]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH]) for name in ("x0", y))
    return helper.make_model(helper.make_graph(nodes, "residual", [x], [y], weights))


def peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def measure(path: Path) -> tuple[float, float]:
    before, start = peak_megabytes(), time.process_time()
    camshaft.Session(path, threads=1).run(np.ones((2, WIDTH), np.float32))
    return time.process_time() - start, peak_megabytes() - before


def main() -> None:
    print("| Nodes | Open and run once (s) | Memory (MB) |\n|---|---|---|")
    for node_count in map(int, sys.argv[1:] or ["10000", "30000", "100000"]):
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
            path = Path(folder) / "model.onnx"
            onnx.save(residual_network(node_count), path)
            seconds, megabytes = fresh_process.submit(measure, path).result()
        print(f"| {node_count:,} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
