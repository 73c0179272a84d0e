"""Times from opening a file to the first result, each time in a new process: `start_up.py MODEL.onnx...`.

Each model's inputs lie beside it, in MODEL.npz.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

import camshaft

PROCESSES = 3


def first_result_ms(path: Path, inputs_file: Path, is_peer: bool) -> float:
    onnxruntime.disable_telemetry_events()
    inputs = dict(np.load(inputs_file))
    start = time.perf_counter()
    if is_peer:
        peer = onnxruntime.InferenceSession(path)
        peer.run(None, inputs)
    else:
        session = camshaft.Session(path)
        session.run(inputs)
    return (time.perf_counter() - start) * 1e3


def best_of_fresh_processes(path: Path, inputs_file: Path, is_peer: bool = False) -> float:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return min(pool.submit(first_result_ms, path, inputs_file, is_peer).result() for _ in range(PROCESSES))


def main() -> None:
    print("| Model | Engine | ONNX file | ONNX Runtime |\n|---|---|---|---|")
    for model in map(Path, sys.argv[1:]):
        inputs_file = model.with_suffix(".npz")
        with TemporaryDirectory() as folder:
            engine = Path(folder) / "model.engine"
            camshaft.Session(model).save(engine)
            times = [best_of_fresh_processes(path, inputs_file) for path in (engine, model)]
        times.append(best_of_fresh_processes(model, inputs_file, is_peer=True))
        print(f"| {model.stem} |", *(f"{ms:.0f} |" for ms in times), flush=True)


if __name__ == "__main__":
    main()
