"""Times Keras networks in TensorFlow, and in Camshaft as a frozen graph, as a SavedModel and through ONNX."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import tensorflow as tf

import camshaft
from accuracy import require_close
from keras_networks import FROZEN, NETWORKS, ONNX, SAVED, export, make_input, open_in_tensorflow
from timing import time_interleaved

PEER = "tensorflow"
FORMS = {"frozen": FROZEN, "saved": SAVED, "onnx": ONNX}


def measure(folder: Path, arguments: argparse.Namespace) -> dict[str, float]:
    sessions = {form: camshaft.Session(folder / file, threads=arguments.threads) for form, file in FORMS.items()}
    x = make_input(sessions["saved"].inputs[0].shape, arguments.batch)
    runs: dict[str, Callable[[], object]] = {PEER: partial(open_in_tensorflow(folder), tf.constant(x))}
    expected = {"y": np.asarray(runs[PEER]())}
    for form, session in sessions.items():
        runs[form] = partial(session.run, {session.inputs[0].name: x})
        require_close(dict(zip(expected, runs[form]().values(), strict=True)), expected, "fp32")
    return time_interleaved(runs, arguments.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    default = os.environ.get("CAMSHAFT_BENCH_MODELS", Path(__file__).parents[1] / "build" / "models")
    parser.add_argument("--dir", type=Path, default=default, help="missing models are exported here first")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=4.0, help="timing budget per model")
    arguments = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(arguments.threads)
    tf.config.threading.set_inter_op_parallelism_threads(arguments.threads)

    print(f"{'ms':<16}", *(f"{name:>10}" for name in (PEER, *FORMS, "speedup", "over onnx")))
    speedups = []
    for name in arguments.models:
        seconds = measure(export(name, arguments.dir), arguments)
        slower = max(seconds["frozen"], seconds["saved"])
        speedups.append(seconds[PEER] / slower)
        times = (f"{time * 1e3:>10.2f}" for time in seconds.values())
        print(f"{name:<16}", *times, f"{speedups[-1]:>9.2f}x {slower / seconds['onnx']:>9.2f}x", flush=True)
    print(f"geometric mean, taking the slower of frozen and saved: {geometric_mean(speedups):.2f}x")


if __name__ == "__main__":
    main()
