"""Checks Camshaft against PyTorch on a GPU, then compares its device time with PyTorch at its best.

The "recorded" column comes from best_pytorch.csv: fp16 on an H100 80GB HBM3 with PyTorch 2.11, the fastest of eager,
default and max-autotune compilation in a CUDA graph. On any other card, only --peer gives a fair comparison.
"""

import argparse
import csv
import fcntl
import json
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from accuracy import Arrays, WrongResult, require_close
from comparison import CAMSHAFT, Case, Row, compare, make_parser
from export import CORES, Exporter, model_path
from models import MODELS, select
from torch_peer import DTYPES, TIMED_RUNS, CapturedNetwork

RECORDED = "recorded"
PYTORCH = "pytorch"


def recorded_seconds() -> dict[Case, float]:
    with Path(__file__).with_name("best_pytorch.csv").open() as file:
        return {Case(row["model"], int(row["batch"])): float(row["best_us"]) / 1e6 for row in csv.DictReader(file)}


@contextmanager
def hold_gpu(folder: Path, alone: bool) -> Iterator[None]:
    """Rows compile and check side by side, but each is timed alone. A file lock is freed even if its holder crashes."""
    with (folder / "gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
        fcntl.flock(lock, fcntl.LOCK_UN)  # Forked compile workers may still hold the file open.


def run_camshaft(arguments: argparse.Namespace, *words: str | Path) -> str:
    command = [arguments.camshaft, *words, "--device", "cuda", "--precision", arguments.precision]
    finished = subprocess.run(command, capture_output=True, text=True, check=False, timeout=arguments.timeout)
    if finished.returncode != 0:
        raise RuntimeError(f"camshaft {words[0]} ended with status {finished.returncode}: {finished.stderr}")
    return finished.stdout


def build_tuned_engine(arguments: argparse.Namespace, path: Path, inputs: Arrays, engine: Path) -> Path:
    shapes = [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in inputs.items()]
    run_camshaft(arguments, "build", path, "-o", engine, "--tune", *shapes)
    return engine


def check_camshaft(path: Path, precision: str, inputs: Arrays, expected: Arrays, replays: int) -> float:
    import camshaft

    session = camshaft.Session(str(path), device="cuda", precision=precision)
    first = session.run(inputs)
    error = require_close(first, expected, precision)
    for replay in range(1, replays + 1):
        for name, output in session.run(inputs).items():
            if output.tobytes() != first[name].tobytes():
                raise WrongResult(f"output '{name}' changed on replay {replay}")
    return error


def measure(arguments: argparse.Namespace, scratch: Path, case: Case) -> Row:
    torch.set_num_threads(max(1, CORES // arguments.jobs))
    model = MODELS[case.model]
    precision = arguments.precision
    path = model_path(arguments.dir, case.model)
    inputs = model.make_inputs(model.sizes(case.batch, arguments.sequence), arguments.seed)
    inputs_file = scratch / f"{case.model}-{case.batch}.npz"
    np.savez(inputs_file, allow_pickle=False, **inputs)
    network = model.build()
    row = Row(case)
    if precision == "fp16" and arguments.sequence is None and case in (recorded := recorded_seconds()):
        row.seconds[RECORDED] = recorded[case]

    if arguments.tune:
        with hold_gpu(arguments.dir, alone=True):
            timed_path = build_tuned_engine(arguments, path, inputs, inputs_file.with_suffix(".engine"))
    else:
        timed_path = path

    with hold_gpu(arguments.dir, alone=False):
        expected = model.evaluate(network, inputs, "cuda")
        for checked, file in {"fp32": path, precision: timed_path}.items():
            replays = arguments.replays if checked == precision else 0
            with row.attempt(f"{CAMSHAFT} {checked}"):
                row.errors[f"{CAMSHAFT} {checked}"] = check_camshaft(file, checked, inputs, expected, replays)
        if arguments.peer:
            with row.attempt(PYTORCH):
                peer = CapturedNetwork(network, inputs, precision, arguments.peer_mode)
                row.errors[PYTORCH] = require_close(model.name_outputs(peer.outputs), expected, precision)

    with hold_gpu(arguments.dir, alone=True):
        if f"{CAMSHAFT} {precision}" in row.errors:
            with row.attempt(f"{CAMSHAFT} bench"):
                words = ["--inputs", str(inputs_file), "--in-place", "--runs", str(TIMED_RUNS), "--json"]
                report = json.loads(run_camshaft(arguments, "bench", timed_path, *words))
                row.details = {key: report[key] for key in ("kernels", "host_steps", "build_seconds", "latency_us")}
                row.seconds[CAMSHAFT] = report["latency_us"]["p50"] / 1e6
        if PYTORCH in row.errors:
            row.seconds[PYTORCH] = peer.median_seconds()
    return row


def choose_cases(choices: list[str], batch: int | None) -> list[Case]:
    """The whole GPU table includes its large-batch rows; a model asked for by name runs at one batch size."""
    cases = [Case(name, batch or 1) for name in select(choices)]
    if "gpu" in choices and batch is None:
        cases += [case for case in recorded_seconds() if case not in cases]
    return cases


def main() -> int:
    parser = make_parser(__doc__, table="gpu", precisions=list(DTYPES))
    parser.add_argument("--peer", action="store_true", help="also measure PyTorch now")
    parser.add_argument("--peer-mode", choices=["default", "max-autotune-no-cudagraphs", "eager"], default="default")
    parser.add_argument("--tune", action="store_true", help="check and time an engine built with --tune")
    parser.add_argument("--replays", type=int, default=20, help="further runs that must give identical bits")
    parser.add_argument("--seed", type=int, default=secrets.randbits(32), help="of the inputs (default: fresh)")
    parser.add_argument("--jobs", type=int, default=min(CORES, 11), help="models prepared at once")
    parser.add_argument("--camshaft", default="camshaft", metavar="PROGRAM")
    arguments = parser.parse_args()
    # Each export meets PyTorch below, through Camshaft's fp32 result.
    Exporter(arguments.dir, arguments.jobs, check_on=None).export_missing(select(arguments.models))
    print(f"input seed {arguments.seed}")
    with TemporaryDirectory() as scratch:
        return compare(
            partial(measure, arguments, Path(scratch)),
            choose_cases(arguments.models, arguments.batch),
            [RECORDED, PYTORCH] if arguments.peer else [RECORDED],
            lambda case: case.batch == (arguments.batch or 1),
            arguments,
            arguments.jobs,
        )


if __name__ == "__main__":
    sys.exit(main())
