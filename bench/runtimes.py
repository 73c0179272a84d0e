"""Camshaft and its CPU peers behind one interface. Each is imported on use, so only the chosen ones are needed."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accuracy import Arrays
from inputs import Sizes


@dataclass(frozen=True)
class Workload:
    path: Path
    inputs: Arrays
    sizes: Sizes
    threads: int
    precision: str


@dataclass(frozen=True)
class Runner:
    run: Callable[[], Any]  # All that is timed.
    name_outputs: Callable[[Any], Arrays]


def open_camshaft(workload: Workload) -> Runner:
    import camshaft

    session = camshaft.Session(str(workload.path), threads=workload.threads, precision=workload.precision)
    return Runner(lambda: session.run(workload.inputs), dict)


def open_onnxruntime(workload: Workload, optimize: bool = True) -> Runner:
    """Always fp32: ONNX Runtime has no bf16 mode on x86."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = workload.threads
    options.log_severity_level = 3
    if optimize:
        for axis, size in workload.sizes.items():  # Known sizes let it fold shape arithmetic and fuse more.
            options.add_free_dimension_override_by_name(axis, size)
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(workload.path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Runner(lambda: session.run(names, workload.inputs), lambda results: dict(zip(names, results, strict=True)))


def open_openvino(workload: Workload) -> Runner:
    # Importing OpenVINO's model converter reports usage over the network, and the runtime works without it.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(workload.path)
    model.reshape({name: list(array.shape) for name, array in workload.inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": workload.threads,
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may use fewer threads than the others.
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[workload.precision],
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return Runner(
        lambda: request.infer(workload.inputs, share_inputs=True, share_outputs=True),
        lambda results: {name: array for port, array in results.items() for name in port.get_names()},
    )


def evaluate_as_written(workload: Workload) -> Arrays:
    """What the file computes, by ONNX Runtime with no rewriting."""
    runner = open_onnxruntime(workload, optimize=False)
    return runner.name_outputs(runner.run())


PEERS: dict[str, Callable[[Workload], Runner]] = {"onnxruntime": open_onnxruntime, "openvino": open_openvino}
