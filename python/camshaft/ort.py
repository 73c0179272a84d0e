"""ONNX Runtime's Python spelling of a session: `import camshaft.ort as onnxruntime`."""

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import camshaft

# The release whose interface this follows. Packages compare it to choose their calls.
__version__ = "1.23.0"

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """The first three take effect. The rest tune what Camshaft does not have, and exist because callers set them."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_mem_reuse: bool = True
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


class RunOptions:
    def __init__(self) -> None:
        self.cancellation = camshaft.CancellationToken()

    @property
    def terminate(self) -> bool:
        return self.cancellation.is_cancelled

    @terminate.setter
    def terminate(self, stop: bool) -> None:
        (self.cancellation.cancel if stop else self.cancellation.reset)()


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _describe(info: camshaft.TensorInfo) -> NodeArg:
    element = "undefined" if info.dtype is None else _ONNX_TYPE_NAMES.get(info.dtype.name, info.dtype.name)
    spelling = f"tensor({element.replace('_', '')})"
    if info.kind != "tensor":
        spelling = f"{info.kind[:3]}({spelling})"
    shape = list(info.shape or ()) if info.kind == "tensor" else []
    return NodeArg(info.name, f"optional({spelling})" if info.is_optional else spelling, shape)


def _device_name(device_type: str, device_id: int) -> str:
    return "cpu" if device_type == "cpu" else f"{device_type}:{device_id}"


class OrtValue:
    """An array on the host or on a GPU."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @staticmethod
    def ortvalue_from_numpy(array: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        on_host = device_type == "cpu"
        return OrtValue(array if on_host else camshaft.to_device(array, _device_name(device_type, device_id)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return OrtValue.ortvalue_from_numpy(np.zeros(shape, element_type), device_type, device_id)

    def numpy(self) -> np.ndarray:
        return np.asarray(self.array)

    def shape(self) -> list[int]:
        return list(self.array.shape)

    def device_name(self) -> str:
        return "cuda" if isinstance(self.array, camshaft.DeviceArray) else "cpu"


class IOBinding:
    def __init__(self) -> None:
        self.binding = camshaft.IoBinding()
        # Where each output is wanted, in the order of binding.
        self.devices: dict[str, str] = {}

    def bind_cpu_input(self, name: str, array: np.ndarray) -> None:
        self.binding.bind_input(name, array)

    def bind_ortvalue_input(self, name: str, value: OrtValue) -> None:
        self.binding.bind_input(name, value.array)

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        self.devices[name] = _device_name(device_type, device_id)

    def bind_ortvalue_output(self, name: str, value: OrtValue) -> None:
        self.binding.bind_output(name, value.array)
        self.devices.setdefault(name, "")

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(self.binding.output(name)) for name in self.devices]

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.binding.clear_inputs()

    def clear_binding_outputs(self) -> None:
        for name in self.devices:
            self.binding.take_output(name)
        self.devices.clear()


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._model = path_or_bytes
        self._options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self._open(self._model, _choose_device(providers or [_CPU], provider_options or []))
        self._inputs = self.session.inputs

    def _open(self, model: Any, device: str) -> None:
        level = int(self._options.graph_optimization_level)
        self.session = camshaft.Session(
            model,
            device,
            self._options.intra_op_num_threads,
            optimization=("none", "basic", "extended", "all")[min(level, 3)],
            memory_pool=self._options.enable_mem_reuse,
        )
        self._output_names = [output.name for output in self.session.outputs]

    def get_providers(self) -> list[str]:
        return [_CPU] if self.session.device == "cpu" else [_CUDA, _CPU]

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(info) for info in self._inputs if not info.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_describe(info) for info in self._inputs if info.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(info) for info in self.session.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        pairs = self.session.metadata
        for key in ("producer_version", "ir_version", "opsets"):
            pairs.pop(key, None)
        producer, graph, domain, description, version = (
            pairs.pop(key, "") for key in ("producer_name", "graph_name", "domain", "doc_string", "model_version")
        )
        return ModelMetadata(producer, graph, domain, description, int(version) if version.isdigit() else 0, pairs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        feed, session = _unwrap(input_feed), self.session
        try:
            results = session.run(feed, output_names, _token(run_options))
        except camshaft.Error:
            if _named_axes_agree(session.inputs, feed):
                raise
            # ONNX Runtime does not hold axes with one name to one size, and some exported models count on that.
            self._open(_without_axis_names(self._model), session.device)
            results = self.session.run(feed, output_names, _token(run_options))
        values = (results[name] for name in output_names or self._output_names)
        return [value.numpy() if isinstance(value, camshaft.DeviceArray) else value for value in values]

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def finish(future: Future[dict[str, Any]]) -> None:
            error = future.exception()
            results = [] if error else [future.result()[name] for name in output_names or self._output_names]
            callback(results, user_data, str(error or ""))

        self.session.run_async(_unwrap(input_feed), output_names, _token(run_options)).add_done_callback(finish)

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        # An output that was bound to no buffer gets a new one, so earlier results stay as they are.
        unbuffered = {name: device for name, device in iobinding.devices.items() if device}
        for name in unbuffered:
            iobinding.binding.take_output(name)
        on_device = any(device != "cpu" for device in unbuffered.values())
        self.session.run_with_binding(iobinding.binding, list(iobinding.devices), _token(run_options), on_device)


def _token(options: RunOptions | None) -> camshaft.CancellationToken | None:
    return options.cancellation if options else None


def _unwrap(feed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.array if isinstance(value, OrtValue) else value for name, value in feed.items()}


def _named_axes_agree(inputs: Sequence[camshaft.TensorInfo], feed: Mapping[str, Any]) -> bool:
    sizes: dict[str, int] = {}
    return all(
        sizes.setdefault(axis, size) == size
        for info in inputs
        for axis, size in zip(info.shape or (), getattr(feed.get(info.name), "shape", ()), strict=False)
        if isinstance(axis, str)
    )


def _without_axis_names(source: str | bytes | os.PathLike[str]) -> camshaft.graph.Model:
    model = camshaft.graph.load(source)
    for value in model.graph.inputs:
        if isinstance(value, camshaft.graph.Value) and value.shape:
            value.shape = [None if isinstance(axis, str) else axis for axis in value.shape]
    return model


def _choose_device(providers: Sequence[Provider], options: Sequence[Mapping[str, Any]]) -> str:
    """The first of the providers that can run here."""
    for position, provider in enumerate(providers):
        name, own_options = (provider, {}) if isinstance(provider, str) else provider
        if name == _CPU:
            return "cpu"
        if name == _CUDA and _CUDA in get_available_providers():
            return f"cuda:{(options[position] if position < len(options) else own_options).get('device_id', 0)}"
    raise camshaft.Error(camshaft.Code.Unavailable, f"expected one of {get_available_providers()}, got {providers}")


def get_available_providers() -> list[str]:
    return [_CUDA, _CPU] if camshaft.is_available("cuda") else [_CPU]


def get_all_providers() -> list[str]:
    return [_CUDA, _CPU]


def get_device() -> str:
    return "GPU" if camshaft.is_available("cuda") else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Camshaft logs nothing, which satisfies every severity."""
