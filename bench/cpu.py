"""Times Camshaft beside ONNX Runtime and OpenVINO on the CPU, after checking every runtime's result."""

import argparse
import sys
from functools import partial

from accuracy import require_close
from comparison import CAMSHAFT, Case, Row, compare, make_parser
from export import CORES, Exporter, model_path
from models import MODELS, select
from runtimes import PEERS, Workload, evaluate_as_written, open_camshaft
from timing import time_interleaved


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
