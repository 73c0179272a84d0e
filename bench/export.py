"""Exports benchmark models as NAME.onnx, with example inputs in NAME.npz, and checks each against PyTorch."""

import argparse
import io
import os
import sys
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from torch import nn

from accuracy import require_close
from isolation import Failure, run_isolated
from models import CHOICES, CHOICES_IN_BRIEF, MODELS, Model, select
from runtimes import Workload, evaluate_as_written

CORES = len(os.sched_getaffinity(0))
PAGE_SIZE = 4096


def model_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.onnx"


class WeightsAsInputs(nn.Module):
    """Hides a network's parameters from the exporter. The tracer knows them again when they come as extra inputs."""

    def __init__(self, network: nn.Module, input_count: int) -> None:
        super().__init__()
        self.call = lambda inputs: network(*inputs[:input_count])

    def forward(self, *inputs_and_weights: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(inputs_and_weights)


def attach_external_weights(graph: onnx.GraphProto, weights: Mapping[str, torch.Tensor], data_path: Path) -> None:
    """Turns the graph inputs that stand for weights into initializers stored in one side file."""
    with data_path.open("wb") as data:
        for value in [value for value in graph.input if value.name in weights]:
            graph.input.remove(value)
            array = weights[value.name].detach().numpy()
            offset = data.seek(-data.tell() % PAGE_SIZE, os.SEEK_CUR)
            data.write(array.data)
            tensor = graph.initializer.add(
                name=value.name,
                dims=array.shape,
                data_type=value.type.tensor_type.elem_type,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            for key, entry in {"location": data_path.name, "offset": offset, "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(entry))


def declare_output_shapes(graph: onnx.GraphProto, model: Model) -> None:
    """The tracer invents a symbol for every fixed size that it cannot infer."""
    for value, output in zip(graph.output, model.outputs, strict=True):
        value.CopyFrom(onnx.helper.make_tensor_value_info(output.name, value.type.tensor_type.elem_type, output.axes))


def write_with_torchscript(model: Model, network: nn.Module, path: Path) -> None:
    # A decoder's weights bypass the exporter, which would copy gigabytes several times and untie the embedding.
    external = dict(network.named_parameters()) if model.is_decoder else {}
    serialized = io.BytesIO()
    torch.onnx.export(
        WeightsAsInputs(network, len(model.inputs)).eval() if external else network,
        (*model.tracing_inputs(), *external.values()),
        serialized,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=17,
        input_names=[*(tensor.name for tensor in model.inputs), *external],
        output_names=[tensor.name for tensor in model.outputs],
        dynamic_axes={tensor.name: tensor.dynamic_axes for tensor in model.inputs},
    )
    proto = onnx.load_from_string(serialized.getvalue())
    declare_output_shapes(proto.graph, model)
    if external:
        attach_external_weights(proto.graph, external, path.with_suffix(".onnx.data"))
    path.write_bytes(proto.SerializeToString())


def write_with_dynamo(model: Model, network: nn.Module, path: Path) -> None:
    example = model.tracing_inputs()
    shapes = torch.export.ShapesCollection()
    for value, tensor in zip(example, model.inputs, strict=True):
        shapes[value] = dict.fromkeys(tensor.dynamic_axes, torch.export.Dim.DYNAMIC)
    torch.onnx.export(
        network,
        example,
        path,
        dynamo=True,
        verbose=False,
        input_names=[tensor.name for tensor in model.inputs],
        output_names=[tensor.name for tensor in model.outputs],
        dynamic_shapes=shapes.dynamic_shapes(network, example),
        external_data=model.is_decoder,
    )


@dataclass(frozen=True)
class Exporter:
    folder: Path
    jobs: int = 1
    dynamo: bool = False
    check_on: str | None = "cpu"

    def export(self, name: str) -> str:
        """Writes one model, which appears in the folder only after it passes the check. Returns a line of report."""
        warnings.simplefilter("ignore")  # The tracer warns at every Python branch; the check is what settles them.
        start = time.perf_counter()
        threads = max(1, CORES // self.jobs)
        torch.set_num_threads(threads)
        model = MODELS[name]
        network = model.build()
        inputs = model.make_inputs(model.defaults)
        with TemporaryDirectory(dir=self.folder) as staging:
            path = model_path(Path(staging), name)
            with torch.no_grad():
                (write_with_dynamo if self.dynamo else write_with_torchscript)(model, network, path)
            np.savez(path.with_suffix(".npz"), allow_pickle=False, **inputs)
            verdict = "not checked"
            if self.check_on:
                exported = evaluate_as_written(Workload(path, inputs, model.defaults, threads, "fp32"))
                verdict = f"error {require_close(exported, model.evaluate(network, inputs, self.check_on)):.1e}"
            for file in sorted(Path(staging).iterdir(), key=lambda file: file == path):  # The model goes last.
                file.replace(self.folder / file.name)
        return f"{time.perf_counter() - start:.1f} s, {verdict}"

    def export_all(self, names: list[str]) -> bool:
        """Returns whether every export succeeded."""
        self.folder.mkdir(parents=True, exist_ok=True)
        succeeded = True
        for name, result in run_isolated(self.export, names, self.jobs):
            if isinstance(result, Failure):
                succeeded = False
                print(f"export {name}: FAILED, {result.reason}", flush=True)
            else:
                print(f"export {name}: {result}", flush=True)
        return succeeded

    def export_missing(self, names: list[str]) -> None:
        self.export_all([name for name in names if not model_path(self.folder, name).exists()])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"tables or models (default: cpu): {CHOICES_IN_BRIEF}")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--jobs", type=int, default=1, help="models exported at once")
    parser.add_argument("--dynamo", action="store_true", help="use the slower torch.export-based exporter")
    parser.add_argument("--device", default="cpu", help="where PyTorch runs for the check, such as cuda")
    parser.add_argument("--no-check", action="store_true")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in CHOICES]:
        parser.error(f"unknown models {', '.join(unknown)}; choose from {CHOICES_IN_BRIEF}")
    exporter = Exporter(
        arguments.out, arguments.jobs, arguments.dynamo, None if arguments.no_check else arguments.device
    )
    return 0 if exporter.export_all(select(arguments.names or ["cpu"])) else 1


if __name__ == "__main__":
    sys.exit(main())
