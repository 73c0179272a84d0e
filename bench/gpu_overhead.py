"""Measures what the host adds to a GPU run: a call from Python with CUDA tensors, and the first run at a new size."""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

import camshaft

CALLS = 500


def microseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def steady(call: Callable[[], object], calls: int = CALLS) -> float:
    return median(microseconds(call) for _ in range(calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="NAME.onnx with a dynamic batch, beside its inputs in NAME.npz")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--lengths", type=int, nargs="+", default=[], help="new sizes for axis 1 of every input")
    parser.add_argument("--camshaft", default="camshaft", metavar="PROGRAM")
    arguments = parser.parse_args()
    example = arguments.model.with_suffix(".npz")
    bench = [arguments.camshaft, "bench", arguments.model, "--inputs", example, "--json", "--runs", str(CALLS)]
    report = json.loads(subprocess.check_output([*bench, "--device", "cuda", "--precision", arguments.precision]))
    print(f"on the device: {report['latency_us']['p50']:.1f} us")

    session = camshaft.Session(arguments.model, device="cuda", precision=arguments.precision)
    arrays = dict(np.load(example))
    tensors = {name: torch.from_numpy(array).cuda() for name, array in arrays.items()}
    binding = camshaft.IoBinding()
    for name, tensor in tensors.items():
        binding.bind_input(name, tensor)
    print(f"with a binding: {steady(partial(session.run_with_binding, binding)):.1f} us")
    print(f"with CUDA tensors: {steady(partial(session.run, tensors)):.1f} us")
    print(f"with NumPy arrays: {steady(partial(session.run, arrays)):.1f} us")

    def report_first_runs(size: str, resized: dict[str, torch.Tensor]) -> None:
        run = partial(session.run, resized)
        torch.cuda.synchronize()
        first, second = microseconds(run), microseconds(run)
        print(f"{size}: first run {first:.0f} us, second {second:.0f} us, then {steady(run, 20):.0f} us")

    for length in arguments.lengths:
        resized = {name: x[:, torch.arange(length) % x.shape[1]] for name, x in tensors.items()}
        report_first_runs(f"length {length}", resized)
    for batch in (2, 3, 5, 4):
        report_first_runs(f"batch {batch}", {name: torch.cat([x] * batch) for name, x in tensors.items()})


if __name__ == "__main__":
    main()
