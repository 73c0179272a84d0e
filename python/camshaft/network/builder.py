"""Building engines from networks."""

from typing import Any

from camshaft._core import execution as _native
from camshaft._errors import Code, Error
from camshaft.network.allocators import IGpuAllocator, allocator_functions
from camshaft.network.caches import ITimingCache, cache_handle
from camshaft.network.calibration import IInt8Calibrator, calibrated, collect_samples, is_quantized
from camshaft.network.definition import INetworkDefinition
from camshaft.network.diagnostics import ILogger, Logger, Settable, log_function
from camshaft.network.engine import ICudaEngine, Runtime
from camshaft.network.enums import BuilderFlag, ComputeCapability, MemoryPoolType, ProfilingVerbosity
from camshaft.network.streams import IHostMemory, write_all
from camshaft.network.values import Dims, FlagSet, as_bytes, sizes

_LOWER_PRECISIONS = {BuilderFlag.FP16: "fp16", BuilderFlag.BF16: "bf16", BuilderFlag.TF32: "tf32"}
_REWRITES_AND_FUSION, _EVERY_OPTIMIZATION = 2, 3
_REFIT_NONE, _REFIT_ALL, _REFIT_MARKED = range(3)


class IProgressMonitor:
    """Subclass it to follow a build."""

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False cancels the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IOptimizationProfile(Settable):
    """The ranges of the inputs' shapes, and of the values of those that are shape tensors."""

    def __init__(self, builder: "Builder") -> None:
        self._inherit_reporting(builder)
        self._shapes: dict[str, list[list[int]]] = {}
        self._values: dict[str, list[list[int]]] = {}

    def set_shape(self, input: str, min: Any, opt: Any, max: Any) -> None:
        shapes = _rising(input, min, opt, max)
        if any(size < 0 for size in shapes[0]):
            raise Error(Code.InvalidArgument, f"input {input!r}: sizes cannot be negative, got {shapes[0]}")
        self._shapes[input] = shapes

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self._shapes.get(input, [])]

    def set_shape_input(self, input: str, min: Any, opt: Any, max: Any) -> None:
        self._values[input] = _rising(input, min, opt, max)

    def get_shape_input(self, input: str) -> list[list[int]]:
        return [list(values) for values in self._values.get(input, [])]


def _rising(name: str, *given: Any) -> list[list[int]]:
    lists = [sizes(values) for values in given]
    if len({len(values) for values in lists}) > 1 or not all(a <= b <= c for a, b, c in zip(*lists, strict=True)):
        raise Error(Code.InvalidArgument, f"input {name!r}: expected min <= opt <= max of one length, got {lists}")
    return lists


class IBuilderConfig(FlagSet, Settable):
    """`device` is where the engine opens fastest: a GPU if there is one, unless it is set to "cpu" or "cuda:N".

    `max_aux_streams` is -1 for no limit.
    """

    device: str
    builder_optimization_level: int
    profiling_verbosity: ProfilingVerbosity
    progress_monitor: IProgressMonitor | None
    max_aux_streams: int
    int8_calibrator: IInt8Calibrator | None

    def __init__(self, builder: "Builder") -> None:
        self._inherit_reporting(builder)
        self.reset()

    def reset(self) -> None:
        self.device = _native.preferred_device()
        self.flags = 0
        self.builder_optimization_level = 3
        self.profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
        self.progress_monitor = None
        self.max_aux_streams = -1
        self.int8_calibrator = None
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache: ITimingCache | None = None
        self._workspace_limit: int | None = None
        self._targets: list[ComputeCapability] = []
        self._profiles: list[IOptimizationProfile] = []

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        if pool != MemoryPoolType.WORKSPACE or not 0 <= pool_size < 2**64:
            raise Error(Code.InvalidArgument, f"expected the WORKSPACE pool and a size, got {pool!r} and {pool_size}")
        self._workspace_limit = int(pool_size)

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return 2**63 - 1 if self._workspace_limit is None else self._workspace_limit

    @property
    def num_compute_capabilities(self) -> int:
        return len(self._targets)

    @num_compute_capabilities.setter
    def num_compute_capabilities(self, count: int) -> None:
        self._targets = [self.get_compute_capability(index) for index in range(count)]

    def set_compute_capability(self, compute_capability: ComputeCapability, index: int = 0) -> bool:
        """Compiles for that GPU ahead of time, even on a machine that has none. Others compile for a first context."""
        if index < 0:
            raise Error(Code.OutOfRange, f"index of a compute capability: expected 0 or more, got {index}")
        self.num_compute_capabilities = max(len(self._targets), index + 1)
        self._targets[index] = compute_capability
        return True

    def get_compute_capability(self, index: int = 0) -> ComputeCapability:
        return self._targets[index] if 0 <= index < len(self._targets) else ComputeCapability.NONE

    def create_timing_cache(self, serialized_timing_cache: Any = b"") -> ITimingCache:
        cache = ITimingCache(self)
        if as_bytes(serialized_timing_cache):
            cache.deserialize(serialized_timing_cache)
        return cache

    def set_timing_cache(self, cache: ITimingCache | None, ignore_mismatch: bool = False) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        """Calibration batches have its `opt` shapes, and else those of the first profile."""
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def _calibration_samples(self, network: INetworkDefinition) -> dict[str, Any] | None:
        """None unless the build is to choose int8 ranges."""
        if not self.get_flag(BuilderFlag.INT8) or is_quantized(network):
            return None
        if self.int8_calibrator is None:
            raise Error(Code.InvalidArgument, "INT8 needs an int8_calibrator, or Quantize and Dequantize layers")
        if self._refit() != _REFIT_NONE or self.get_flag(BuilderFlag.STRIP_PLAN):
            raise Error(Code.InvalidArgument, "an engine whose int8 ranges come from a calibrator cannot be refitted")
        profile = self._calibration_profile or next(iter(self._profiles), None)
        shapes = {name: shapes[1] for name, shapes in profile._shapes.items()} if profile else {}
        return collect_samples(self.int8_calibrator, network.inputs, shapes, self.device)

    def _refit(self) -> int:
        refits_all = self.get_flag(BuilderFlag.REFIT) or self.get_flag(BuilderFlag.REFIT_IDENTICAL)
        if not self.get_flag(BuilderFlag.REFIT_INDIVIDUAL):
            return _REFIT_ALL if refits_all else _REFIT_NONE
        if refits_all:
            raise Error(Code.InvalidArgument, "REFIT_INDIVIDUAL excludes REFIT and REFIT_IDENTICAL")
        return _REFIT_MARKED

    def _settings(self, builder: "Builder", network: INetworkDefinition) -> dict[str, Any]:
        """As BuilderConfig in camshaft/builder.h has them."""
        named_gpus = [f"sm_{int(target)}" for target in self._targets if target > ComputeCapability.CURRENT]
        return {
            "device": "cuda" if named_gpus and self.device == "cpu" else self.device,
            "arch": named_gpus[0] if named_gpus else "",
            "more_archs": named_gpus[1:],
            "threads": builder.max_threads,
            "precision": next((name for flag, name in _LOWER_PRECISIONS.items() if self.get_flag(flag)), ""),
            "optimization": _EVERY_OPTIMIZATION if self.builder_optimization_level > 0 else _REWRITES_AND_FUSION,
            "tune": self.builder_optimization_level > 3,
            "profiles": [(profile._shapes, profile._values) for profile in self._profiles],
            "workspace_limit": self._workspace_limit,
            "refit": self._refit(),
            "strips_weights": self.get_flag(BuilderFlag.STRIP_PLAN),
            "forbids_run_time_allocation": self.get_flag(BuilderFlag.REQUIRE_USER_ALLOCATION),
            "synchronizes_steps": self.get_flag(BuilderFlag.DEBUG),
            "verbosity": int(ProfilingVerbosity(self.profiling_verbosity)),
            "progress": self.progress_monitor,
            "max_aux_streams": None if self.max_aux_streams == -1 else self.max_aux_streams,
            "streams_weights": self.get_flag(BuilderFlag.WEIGHT_STREAMING),
            "shows_unfused_tensors": network._shows_unfused_tensors,
            "kernel_cache": cache_handle(self._timing_cache),
            "allocator": allocator_functions(builder.gpu_allocator),
        }


class Builder(Settable):
    """`max_threads` is 0 for one to each core."""

    max_threads: int
    gpu_allocator: IGpuAllocator | None
    num_DLA_cores = 0

    def __init__(self, logger: ILogger | None = None) -> None:
        self.logger = logger or Logger()
        self.reset()

    def reset(self) -> None:
        self.max_threads = 0
        self.gpu_allocator = None

    @property
    def platform_has_fast_fp16(self) -> bool:
        return _native.preferred_device() != "cpu"

    platform_has_fast_int8 = True
    platform_has_tf32 = platform_has_fast_fp16

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(self)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile(self)

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        """If not, the reason is reported."""
        try:
            _native.check(network._handle, config._settings(self, network))
        except Error as error:
            self._report(error)
            return False
        return True

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        plan = _native.build(network._handle, config._settings(self, network), log_function(self.logger))
        if samples := config._calibration_samples(network):
            plan = calibrated(plan, samples, config.device, self.max_threads)
        return IHostMemory(plan)

    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: Any
    ) -> bool:
        write_all(writer, self.build_serialized_network(network, config))
        return True

    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        runtime = Runtime(self.logger, config.device)
        runtime.error_recorder, runtime.gpu_allocator = self.error_recorder, self.gpu_allocator
        return runtime.deserialize_cuda_engine(self.build_serialized_network(network, config))
