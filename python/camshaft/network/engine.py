"""Loading engines and looking into them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from camshaft._core import execution as _native
from camshaft._errors import Code, Error
from camshaft.network import enums
from camshaft.network.allocators import IGpuAllocator, allocator_functions
from camshaft.network.caches import IRuntimeCache
from camshaft.network.context import IExecutionContext
from camshaft.network.diagnostics import ILogger, Logger, Settable, log_function
from camshaft.network.streams import IHostMemory, read_all
from camshaft.network.values import DataType, Dims, FlagSet, as_bytes, byte_count, type_named

_Strategy = enums.ExecutionContextAllocationStrategy


class _Binding(NamedTuple):
    name: str
    is_input: bool
    dtype: str
    shape: list[int]
    is_shape_tensor: bool
    format: int
    format_description: str
    vectorized_axis: int
    vector_size: int
    aliased_input: str


class ISerializationConfig(FlagSet):
    pass


class IRuntimeConfig(Settable):
    """A context takes its settings when it is created."""

    cuda_graph_strategy = enums.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE

    def __init__(self, engine: "ICudaEngine") -> None:
        self._inherit_reporting(engine)
        self._strategy = _Strategy.STATIC
        self._cache: IRuntimeCache | None = None

    def create_runtime_cache(self) -> IRuntimeCache:
        return IRuntimeCache(self)

    def set_runtime_cache(self, cache: IRuntimeCache | None) -> bool:
        self._cache = cache
        return True

    def get_runtime_cache(self) -> IRuntimeCache | None:
        return self._cache

    def set_execution_context_allocation_strategy(self, strategy: _Strategy) -> None:
        self._strategy = strategy

    def get_execution_context_allocation_strategy(self) -> _Strategy:
        return self._strategy


class ICudaEngine(Settable):
    """An engine on its `device`, which may be the CPU. Any number of threads may use it."""

    device: str
    # Kernels read streamed weights where they lie.
    weight_streaming_scratch_memory_size = 0

    def __init__(self, runtime: "Runtime", handle: _native.Engine) -> None:
        self._inherit_reporting(runtime)
        self.device, self._handle = runtime.device, handle
        self._bindings = {row[0]: _Binding(*row) for row in handle.bindings()}
        self._names = list(self._bindings)

    def _binding(self, name: str) -> _Binding:
        if name not in self._bindings:
            raise Error(Code.NotFound, f"the engine has no input or output {name!r}: it has {self._names}")
        return self._bindings[name]

    @property
    def name(self) -> str:
        return self._handle.name

    @property
    def num_io_tensors(self) -> int:
        return len(self._names)

    @property
    def num_layers(self) -> int:
        return len(self._handle.layers())

    @property
    def num_optimization_profiles(self) -> int:
        return self._handle.profile_count

    @property
    def num_aux_streams(self) -> int:
        return self._handle.aux_stream_count

    @property
    def refittable(self) -> bool:
        return self._handle.is_refittable

    @property
    def profiling_verbosity(self) -> enums.ProfilingVerbosity:
        return enums.ProfilingVerbosity(self._handle.verbosity)

    @property
    def device_memory_size_v2(self) -> int:
        return self._handle.scratch_bytes(None)

    def get_device_memory_size_for_profile_v2(self, profile_index: int) -> int:
        return self._handle.scratch_bytes(profile_index)

    device_memory_size = device_memory_size_v2
    get_device_memory_size_for_profile = get_device_memory_size_for_profile_v2

    @property
    def streamable_weights_size(self) -> int:
        return self._handle.streamable_weight_bytes

    @property
    def weight_streaming_budget_v2(self) -> int:
        return self._handle.weight_budget

    @weight_streaming_budget_v2.setter
    def weight_streaming_budget_v2(self, budget: int) -> None:
        self._handle.set_weight_budget(byte_count(budget, "weight budget"))

    def get_weight_streaming_automatic_budget(self) -> int:
        return self._handle.automatic_weight_budget()

    def get_engine_stat(self, stat: enums.EngineStat) -> int:
        is_total = stat == enums.EngineStat.TOTAL_WEIGHTS_SIZE
        return self._handle.weight_bytes if is_total else self._handle.stripped_weight_bytes

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> str:
        return self._names[index]

    def get_tensor_name(self, index: int) -> str:
        if not 0 <= index < len(self._names):
            raise Error(Code.OutOfRange, f"there is no input or output {index}: there are {len(self._names)}")
        return self._names[index]

    def get_tensor_mode(self, name: str) -> enums.TensorIOMode:
        if name not in self._bindings:
            return enums.TensorIOMode.NONE
        return enums.TensorIOMode.INPUT if self._bindings[name].is_input else enums.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: str) -> DataType:
        return type_named(self._binding(name).dtype)

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._binding(name).shape)

    def get_tensor_location(self, name: str) -> enums.TensorLocation:
        return enums.TensorLocation(self.is_shape_inference_io(name) or self.device == "cpu")

    def is_shape_inference_io(self, name: str) -> bool:
        return self._binding(name).is_shape_tensor

    def get_tensor_format(self, name: str, profile_index: int = 0) -> enums.TensorFormat:
        return enums.TensorFormat(self._binding(name).format)

    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        return self._binding(name).format_description

    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return self._binding(name).vectorized_axis

    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return self._binding(name).vector_size

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return max(self.get_tensor_dtype(name).bits // 8, 1)

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        return [Dims(shape) for shape in self._handle.profile_range(name, profile_index, False)]

    def get_tensor_profile_values(self, profile_index: Any, name: Any) -> list[list[int]]:
        """TensorRT's releases take the two in either order."""
        if isinstance(profile_index, str):
            profile_index, name = name, profile_index
        return self._handle.profile_range(name, profile_index, True)

    def get_aliased_input_tensor(self, name: str) -> str | None:
        return self._binding(name).aliased_input or None

    def is_debug_tensor(self, name: str) -> bool:
        return name in self._handle.debug_tensors

    def create_runtime_config(self) -> IRuntimeConfig:
        return IRuntimeConfig(self)

    def create_execution_context(
        self, strategy: _Strategy | IRuntimeConfig = _Strategy.STATIC, runtime_config: IRuntimeConfig | None = None
    ) -> IExecutionContext:
        if isinstance(strategy, IRuntimeConfig):
            config = strategy
        elif runtime_config is not None:
            config = runtime_config
        else:
            config = IRuntimeConfig(self)
            config.set_execution_context_allocation_strategy(strategy)
        return IExecutionContext(self, config)

    def create_execution_context_without_device_memory(self) -> IExecutionContext:
        return self.create_execution_context(_Strategy.USER_MANAGED)

    def create_engine_inspector(self) -> "EngineInspector":
        return EngineInspector(self)

    def create_serialization_config(self) -> ISerializationConfig:
        return ISerializationConfig()

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._handle.serialize(False))

    def serialize_with_config(self, config: ISerializationConfig) -> IHostMemory:
        return IHostMemory(self._handle.serialize(config.get_flag(enums.SerializationFlag.EXCLUDE_WEIGHTS)))


class EngineInspector(Settable):
    """With `execution_context` set, dynamic sizes are those of its inputs."""

    execution_context: IExecutionContext | None = None

    def __init__(self, engine: ICudaEngine) -> None:
        self._inherit_reporting(engine)
        self._engine = engine

    def _layers(self) -> list[Any]:
        verbosity = self._engine.profiling_verbosity
        layers = (self.execution_context or self._engine)._handle.layers()
        if verbosity != enums.ProfilingVerbosity.DETAILED:
            return ["" if verbosity == enums.ProfilingVerbosity.NONE else name for name, *_ in layers]
        return [
            {
                "Name": name,
                "LayerType": operation,
                "Outputs": [{"Dimensions": shape} for shape in shapes],
                "Sources": [{"Name": source[0], "Type": source[1], "Parameters": source[2]} for source in sources],
                "Metadata": "\x1f".join(source[3] for source in sources if source[3]),
            }
            for name, operation, sources, shapes in layers
        ]

    def get_layer_information(self, layer_index: int, format: enums.LayerInformationFormat) -> str:
        layers = self._layers()
        if not 0 <= layer_index < len(layers):
            raise Error(Code.OutOfRange, f"there is no layer {layer_index}: there are {len(layers)}")
        layer = layers[layer_index]
        return json.dumps(layer) if layer and format == enums.LayerInformationFormat.JSON else _one_line(layer)

    def get_engine_information(self, format: enums.LayerInformationFormat) -> str:
        if self._engine.profiling_verbosity == enums.ProfilingVerbosity.NONE:
            return ""
        if format == enums.LayerInformationFormat.JSON:
            return json.dumps({"Layers": self._layers(), "Bindings": list(self._engine)}, indent=1)
        return "\n".join(["Layers:", *map(_one_line, self._layers()), "", "Bindings:", *self._engine])


def _one_line(layer: str | dict[str, Any]) -> str:
    return layer if isinstance(layer, str) else ", ".join(f"{key}: {value}" for key, value in layer.items())


class Runtime(Settable):
    """Engines open on `device`: a GPU if there is one, unless it is "cpu" or "cuda:N"."""

    engine_header_size: int = _native.HEADER_BYTES
    device: str
    max_threads = 0
    gpu_allocator: IGpuAllocator | None = None

    def __init__(self, logger: ILogger | None = None, device: str | None = None) -> None:
        self.logger = logger or Logger()
        self.device = device or _native.preferred_device()

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine:
        """Takes bytes, a stream reader, or a file that is open for reading."""
        plan, allocator = read_all(serialized_engine), allocator_functions(self.gpu_allocator)
        return ICudaEngine(
            self, _native.deserialize(plan, self.device, self.max_threads, log_function(self.logger), allocator)
        )

    def get_engine_validity(self, serialized_engine: Any) -> tuple[enums.EngineValidity, int]:
        """What the header alone tells, with a mask of EngineInvalidityDiagnostics."""
        reasons = (
            0,
            enums.EngineInvalidityDiagnostics.VERSION_MISMATCH,
            enums.EngineInvalidityDiagnostics.MALFORMED_ENGINE,
        )
        reason = reasons[_native.check_header(as_bytes(serialized_engine))]
        return enums.EngineValidity.INVALID if reason else enums.EngineValidity.VALID, int(reason)
