"""Quantizes models with ONNX Runtime's own tools, and times both runtimes on each resulting file."""

import argparse
import logging
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static

from accuracy import Arrays, WrongResult, relative_error
from comparison import CAMSHAFT, Case, Row, compare, make_parser
from export import CORES, Exporter, model_path
from models import MODELS, select
from runtimes import Workload, evaluate_as_written, open_camshaft, open_onnxruntime
from timing import time_interleaved

PEER = "onnxruntime"


class OneSample(CalibrationDataReader):
    def __init__(self, inputs: Arrays) -> None:
        self.remaining = iter([inputs])

    def get_next(self) -> Arrays | None:
        return next(self.remaining, None)


def static(source: Path, target: Path, inputs: Arrays, **settings: object) -> None:
    quantize_static(source, target, OneSample(inputs), **settings)


def dynamic(source: Path, target: Path, inputs: Arrays) -> None:
    quantize_dynamic(source, target)


SCHEMES: dict[str, Callable[[Path, Path, Arrays], None]] = {
    "qdq": partial(static, activation_type=QuantType.QUInt8, per_channel=True),
    "qdq-s8": partial(static, activation_type=QuantType.QInt8),
    "qlinear": partial(static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    "dynamic": dynamic,
}


def quantized_path(source: Path, scheme: str, inputs: Arrays) -> Path:
    target = source.with_suffix(f".{scheme}.onnx")
    if not target.exists():
        logging.disable(logging.WARNING)
        with TemporaryDirectory() as folder:  # The quantizer writes files of its own beside the source.
            SCHEMES[scheme](Path(shutil.copy(source, folder)), target, inputs)
    return target


def measure(arguments: argparse.Namespace, case: Case) -> Row:
    name, scheme = case.model.split(".")
    model = MODELS[name]
    sizes = model.sizes(case.batch, arguments.sequence)
    inputs = model.make_inputs(sizes)
    path = quantized_path(model_path(arguments.dir, name), scheme, inputs)
    workload = Workload(path, inputs, sizes, arguments.threads, "fp32")
    expected = evaluate_as_written(workload)
    unquantized = evaluate_as_written(
        Workload(model_path(arguments.dir, name), inputs, sizes, arguments.threads, "fp32")
    )

    def error_of(outputs: Arrays) -> float:
        return max(relative_error(outputs[output], array) for output, array in expected.items())

    # One code that rounds the other way sets off others in each later layer, up to the noise of quantization itself.
    limit = 1.5 * error_of(unquantized)
    row = Row(case)
    runs = {}
    for runtime, open_runtime in {CAMSHAFT: open_camshaft, PEER: open_onnxruntime}.items():
        with row.attempt(runtime):
            runner = open_runtime(workload)
            error = row.errors[runtime] = error_of(runner.name_outputs(runner.run()))
            if not error <= limit:
                raise WrongResult(f"error {error:.1e} exceeds {limit:.1e}")
            runs[runtime] = runner.run
    row.details["errors"] = "/".join(f"{error:.1e}" for error in row.errors.values())
    row.seconds = time_interleaved(runs, arguments.seconds)
    return row


def main() -> int:
    parser = make_parser(__doc__, table="cpu", precisions=["int8"])
    parser.set_defaults(models=["resnet50", "mobilenet_v2", "efficientnet_b0"])
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=["qdq", "qdq-s8", "qlinear"])
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--seconds", type=float, default=1.0, help="timing budget per file, shared by the runtimes")
    arguments = parser.parse_args()
    names = select(arguments.models)
    Exporter(arguments.dir).export_missing(names)
    cases = [Case(f"{name}.{scheme}", arguments.batch or 1) for name in names for scheme in arguments.schemes]
    return compare(partial(measure, arguments), cases, [PEER], lambda case: True, arguments)


if __name__ == "__main__":
    sys.exit(main())
