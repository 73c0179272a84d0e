"""Building engines from networks."""

from typing import Any, BinaryIO

from camshaft._core import execution as _native
from camshaft._errors import Code, Error
from camshaft.network.definition import INetworkDefinition
from camshaft.network.diagnostics import ILogger, Logger, Reporter, log_function
from camshaft.network.enums import BuilderFlag, ComputeCapability, MemoryPoolType, ProfilingVerbosity
from camshaft.network.values import Dims, sizes

_LOWER_PRECISIONS = {BuilderFlag.FP16: "fp16", BuilderFlag.BF16: "bf16", BuilderFlag.TF32: "tf32"}
_REWRITES_AND_FUSION, _EVERY_OPTIMIZATION = 2, 3
_REFIT_NONE, _REFIT_ALL, _REFIT_MARKED = range(3)


class IHostMemory(bytes):
    """The bytes of an engine."""

    @property
    def nbytes(self) -> int:
        return len(self)

    def __enter__(self) -> "IHostMemory":
        return self

    def __exit__(self, *exception: object) -> None:
        """It is freed with its last reference."""


class FlagSet:
    flags = 0

    def set_flag(self, flag: int) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: int) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: int) -> bool:
        return bool(self.flags >> flag & 1)


class IProgressMonitor:
    """Subclass it to follow a build."""

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False cancels the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IOptimizationProfile(Reporter):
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


class IBuilderConfig(FlagSet, Reporter):
    """`device` is where the engine opens fastest: a GPU if there is one, unless it is set to "cpu" or "cuda:N"."""

    def __init__(self, builder: "Builder") -> None:
        self._inherit_reporting(builder)
        self.reset()

    def reset(self) -> None:
        self.device: str = _native.preferred_device()
        self.flags = 0
        self.builder_optimization_level = 3
        self.profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
        self.progress_monitor: IProgressMonitor | None = None
        # An upper limit, which engines meet by using the caller's stream alone.
        self.max_aux_streams = 0
        self._workspace_limit: int | None = None
        self._target = ComputeCapability.NONE
        self._profiles: list[IOptimizationProfile] = []

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        if pool != MemoryPoolType.WORKSPACE or not 0 <= pool_size < 2**64:
            raise Error(Code.InvalidArgument, f"expected the WORKSPACE pool and a size, got {pool!r} and {pool_size}")
        self._workspace_limit = int(pool_size)

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return 2**63 - 1 if self._workspace_limit is None else self._workspace_limit

    def set_compute_capability(self, compute_capability: ComputeCapability, index: int = 0) -> bool:
        """Compiles for that GPU ahead of time, even on a machine that has none. Others compile when they load."""
        if index == 0:
            self._target = compute_capability
        return True

    def get_compute_capability(self, index: int = 0) -> ComputeCapability:
        return self._target if index == 0 else ComputeCapability.NONE

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def _refit(self) -> int:
        refits_all = self.get_flag(BuilderFlag.REFIT) or self.get_flag(BuilderFlag.REFIT_IDENTICAL)
        if not self.get_flag(BuilderFlag.REFIT_INDIVIDUAL):
            return _REFIT_ALL if refits_all else _REFIT_NONE
        if refits_all:
            raise Error(Code.InvalidArgument, "REFIT_INDIVIDUAL excludes REFIT and REFIT_IDENTICAL")
        return _REFIT_MARKED

    def _settings(self, threads: int) -> dict[str, Any]:
        """As BuilderConfig in camshaft/builder.h has them."""
        is_for_named_gpu = self._target > ComputeCapability.CURRENT
        return {
            "device": "cuda" if is_for_named_gpu and self.device == "cpu" else self.device,
            "arch": f"sm_{int(self._target)}" if is_for_named_gpu else "",
            "threads": threads,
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
        }


class Builder(Reporter):
    """`max_threads` is 0 for one to each core."""

    def __init__(self, logger: ILogger | None = None) -> None:
        self.logger = logger or Logger()
        self.reset()

    def reset(self) -> None:
        self.max_threads = 0

    @property
    def platform_has_fast_fp16(self) -> bool:
        return _native.preferred_device() != "cpu"

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(self)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile(self)

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        """If not, the reason is reported."""
        try:
            _native.check(network._handle, config._settings(self.max_threads))
        except Error as error:
            self._report(error)
            return False
        return True

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        return IHostMemory(
            _native.build(network._handle, config._settings(self.max_threads), log_function(self.logger))
        )

    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: BinaryIO
    ) -> bool:
        writer.write(self.build_serialized_network(network, config))
        return True
