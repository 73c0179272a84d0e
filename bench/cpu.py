"""Times Camshaft beside ONNX Runtime and OpenVINO on the CPU, after checking every runtime's result."""

import argparse
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median

from accuracy import require_close
from comparison import CAMSHAFT, Case, Row, compare, make_parser
from export import CORES, Exporter, model_path
from models import MODELS, select
from runtimes import PEERS, Workload, evaluate_as_written, open_camshaft

ROUNDS = 5
FEWEST_RUNS = 3


def wait_until_threads_sleep() -> None:
    """A runtime's workers spin for a while after a run, and would steal cores from the next runtime."""
    interval = 0.02
    for _ in range(50):
        before = time.process_time()
        time.sleep(interval)
        if time.process_time() - before < interval / 10:
            return


def median_time(run: Callable[[], object], budget: float) -> float:
    run()  # Wakes the threads and refills the caches.
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while (start := time.perf_counter()) < deadline or len(samples) < FEWEST_RUNS:
        run()
        samples.append(time.perf_counter() - start)
    return median(samples)


def time_interleaved(runs: Mapping[str, Callable[[], object]], budget: float) -> dict[str, float]:
    """The lowest of several medians. Taking turns exposes every runtime to the same noise."""
    medians: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            wait_until_threads_sleep()
            medians[name].append(median_time(run, budget / (ROUNDS * len(runs))))
    return {name: min(values) for name, values in medians.items()}


def measure(arguments: argparse.Namespace, case: Case) -> Row:
    model = MODELS[case.model]
    sizes = model.sizes(case.batch, arguments.sequence)
    path = model_path(arguments.dir, case.model)
    workload = Workload(path, model.make_inputs(sizes), sizes, arguments.threads, arguments.precision)
    expected = evaluate_as_written(workload)
    row = Row(case)
    runs = {}
    for name, open_runtime in ({CAMSHAFT: open_camshaft} | {peer: PEERS[peer] for peer in arguments.peers}).items():
        with row.attempt(name):
            runner = open_runtime(workload)
            row.errors[name] = require_close(runner.name_outputs(runner.run()), expected, arguments.precision)
            runs[name] = runner.run
    row.seconds = time_interleaved(runs, arguments.seconds)
    return row


def in_mean(case: Case) -> bool:
    return case.model != "tiny_mlp"  # It measures the cost of a call, not of arithmetic.


def main() -> int:
    parser = make_parser(__doc__, table="cpu", precisions=["fp32", "bf16"])
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="onnxruntime stays in fp32")
    parser.add_argument("--seconds", type=float, default=3.0, help="timing budget per model, shared by the runtimes")
    arguments = parser.parse_args()
    names = select(arguments.models)
    Exporter(arguments.dir).export_missing(names)
    cases = [Case(name, arguments.batch or 1) for name in names]
    return compare(partial(measure, arguments), cases, arguments.peers, in_mean, arguments)


if __name__ == "__main__":
    sys.exit(main())
