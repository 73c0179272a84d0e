"""Running an engine on memory that is bound by address."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from camshaft._core import execution as _native
from camshaft._errors import Code, Error
from camshaft.network.allocators import IGpuAllocator, allocator_functions
from camshaft.network.caches import cache_handle
from camshaft.network.diagnostics import Settable
from camshaft.network.enums import CudaGraphStrategy, ProfilingVerbosity, TensorIOMode, TensorLocation
from camshaft.network.values import DataType, Dims, address_of, byte_count, sizes, type_named

if TYPE_CHECKING:
    from camshaft.network.engine import ICudaEngine, IRuntimeConfig


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError


class Profiler(IProfiler):
    """Prints each time."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:.6f}ms")


class IDebugListener:
    def process_debug_tensor(
        self, addr: int, location: TensorLocation, type: DataType, shape: Dims, name: str, stream: int
    ) -> bool | None:
        """The data is ready, and valid during the call. False fails the run."""
        raise NotImplementedError


class IOutputAllocator:
    """Define `notify_shape`, and one of the other two."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> Any:
        raise NotImplementedError

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class ICommunicator:
    """Subclass it to join ranks over a transport of your own."""

    rank: int
    size: int

    def exchange(self, peers: list[int], outgoing: list[Any], incoming: list[Any]) -> None:
        """Sends outgoing[i] to rank peers[i], which may be this one, and fills incoming[i] with what that sends here.

        Each is an array that is valid during the call, or None for nothing to send or to receive.
        """
        raise NotImplementedError


class IExecutionContext(Settable):
    """One thread at a time may use it. An array or tensor may stand for its address, and is then kept alive."""

    engine: "ICudaEngine"
    runtime_config: "IRuntimeConfig"
    name = ""

    def __init__(self, engine: "ICudaEngine", runtime_config: "IRuntimeConfig") -> None:
        self._inherit_reporting(engine)
        self.engine, self.runtime_config = engine, runtime_config
        self._handle = engine._handle.create_context(
            runtime_config.get_execution_context_allocation_strategy(),
            CudaGraphStrategy(runtime_config.cuda_graph_strategy) == CudaGraphStrategy.WHOLE_GRAPH_CAPTURE,
            cache_handle(runtime_config.get_runtime_cache()),
        )
        self._bound: dict[str, Any] = {}
        self._allocated: dict[str, Any] = {}
        self._scratch: Any = None
        self._event: Any = None
        self._aux_streams: list[Any] = []
        self._allocators: dict[str, IOutputAllocator | None] = {}
        self._temporary_allocator: IGpuAllocator | None = None
        self._profiler: IProfiler | None = None
        self._listener: IDebugListener | None = None
        self._emits_profile = True

    def _report(self, error: Error) -> None:
        super()._report(Error(error.code, f"context {self.name!r}: {error.message}") if self.name else error)

    def get_runtime_config(self) -> "IRuntimeConfig":
        return self.runtime_config

    @property
    def active_optimization_profile(self) -> int:
        return self._handle.profile

    def set_optimization_profile_async(self, profile_index: int, stream_handle: Any = 0) -> bool:
        self._handle.profile = profile_index
        return True

    def set_input_shape(self, name: str, shape: Any) -> bool:
        self._handle.set_input_shape(name, sizes(shape))
        return True

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self._handle.missing_shapes()

    @property
    def all_shape_inputs_specified(self) -> bool:
        return not self._handle.missing_shape_values()

    def infer_shapes(self) -> list[str]:
        """Gives the inputs that are still missing. If there are none, it writes the shape outputs."""
        missing = self._handle.missing_shapes() + self._handle.missing_shape_values()
        if not missing:
            self._handle.infer_shapes()
        return missing

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._handle.shape(name))

    def get_tensor_strides(self, name: str) -> Dims:
        return Dims(self._handle.strides(name))

    def get_max_output_size(self, name: str) -> int:
        size = self._handle.max_output_bytes(name) if self.engine.get_tensor_mode(name) == TensorIOMode.OUTPUT else None
        return -1 if size is None else size

    def _bind(self, name: str, memory: Any, is_input: bool) -> bool:
        self._handle.set_address(name, address_of(memory), is_input)
        self._bound[name] = memory
        return True

    def set_tensor_address(self, name: str, memory: Any) -> bool:
        return self._bind(name, memory, self.engine._binding(name).is_input)

    def set_input_tensor_address(self, name: str, memory: Any) -> bool:
        return self._bind(name, memory, True)

    def set_output_tensor_address(self, name: str, memory: Any) -> bool:
        return self._bind(name, memory, False)

    def get_tensor_address(self, name: str) -> int:
        return self._handle.address(name)

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        if (allocator := output_allocator) is None:
            self._handle.set_output_allocator(name, None, None)
        else:
            held = self._allocated

            def allocate(output: str, *request: int) -> int:
                held[output] = allocator.reallocate_output_async(output, *request)
                return address_of(held[output])

            self._handle.set_output_allocator(
                name, allocate, lambda output, shape: allocator.notify_shape(output, Dims(shape))
            )
        self._allocators[name] = output_allocator
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(name)

    @property
    def temporary_allocator(self) -> IGpuAllocator | None:
        return self._temporary_allocator

    @temporary_allocator.setter
    def temporary_allocator(self, allocator: IGpuAllocator | None) -> None:
        self._handle.set_temporary_allocator(allocator_functions(allocator))
        self._temporary_allocator = allocator

    def update_device_memory_size_for_shapes(self) -> int:
        return self._handle.scratch_bytes()

    def set_device_memory(self, memory: Any, size: int | None = None) -> None:
        self._handle.set_scratch(address_of(memory), size)
        self._scratch = memory

    @property
    def device_memory(self) -> int:
        return address_of(self._scratch)

    @device_memory.setter
    def device_memory(self, memory: Any) -> None:
        self.set_device_memory(memory)

    def execute_async_v3(self, stream_handle: Any = 0) -> bool:
        self._handle.enqueue(address_of(stream_handle))
        if isinstance(self._event, threading.Event):
            self._event.set()
        return True

    def synchronize(self) -> None:
        """Waits for the last run, and raises what went wrong on the device."""
        self._handle.synchronize()

    def execute_v2(self, bindings: Sequence[Any]) -> bool:
        if len(bindings) != self.engine.num_io_tensors:
            raise Error(Code.InvalidArgument, f"addresses: expected {self.engine.num_io_tensors}, got {len(bindings)}")
        for name, memory in zip(self.engine, bindings, strict=True):
            self.set_tensor_address(name, memory)
        self.execute_async_v3(0)
        self.synchronize()
        return True

    def is_stream_capturable(self, stream: Any = 0) -> bool:
        return self._handle.is_capturable()

    def set_input_consumed_event(self, event: Any) -> bool:
        """A CUDA event on a GPU, and a threading.Event on the CPU."""
        is_on_cpu = self.engine.device == "cpu"
        if event and isinstance(event, threading.Event) != is_on_cpu:
            raise Error(
                Code.InvalidArgument, f"expected a {'threading.Event' if is_on_cpu else 'CUDA event'}, got {event!r}"
            )
        self._handle.set_input_consumed_event(0 if is_on_cpu else address_of(event))
        self._event = event
        return True

    def get_input_consumed_event(self) -> Any:
        return self._event

    def set_aux_streams(self, aux_streams: Sequence[Any]) -> None:
        """For the next run. Those beyond the engine's `num_aux_streams` go unused."""
        self._handle.set_aux_streams([address_of(stream) for stream in aux_streams])
        self._aux_streams = list(aux_streams)

    @property
    def persistent_cache_limit(self) -> int:
        return self._handle.persistent_cache_limit

    @persistent_cache_limit.setter
    def persistent_cache_limit(self, size: int) -> None:
        self._handle.persistent_cache_limit = byte_count(size, "persistent_cache_limit")

    @property
    def nvtx_verbosity(self) -> ProfilingVerbosity:
        return ProfilingVerbosity(self._handle.trace_verbosity)

    @nvtx_verbosity.setter
    def nvtx_verbosity(self, verbosity: ProfilingVerbosity) -> None:
        self._handle.trace_verbosity = int(ProfilingVerbosity(verbosity))

    def set_communicator(self, communicator: _native.Communicator | ICommunicator | Any) -> bool:
        """Also takes a capsule that holds an `ncclComm_t`, or None."""
        self._handle.set_communicator(communicator)
        return True

    @property
    def profiler(self) -> IProfiler | None:
        return self._profiler

    @profiler.setter
    def profiler(self, profiler: IProfiler | None) -> None:
        self._handle.set_profiler(None if profiler is None else profiler.report_layer_time)
        self._profiler = profiler

    @property
    def enqueue_emits_profile(self) -> bool:
        return self._emits_profile

    @enqueue_emits_profile.setter
    def enqueue_emits_profile(self, emits: bool) -> None:
        self._emits_profile = bool(emits)
        self._handle.set_enqueue_emits_profile(self._emits_profile)

    def report_to_profiler(self) -> bool:
        self._handle.report_to_profiler()
        return True

    @property
    def debug_sync(self) -> bool:
        return self._handle.debug_sync

    @debug_sync.setter
    def debug_sync(self, is_on: bool) -> None:
        self._handle.debug_sync = bool(is_on)

    def set_debug_listener(self, listener: IDebugListener | None) -> bool:
        def listen(address: int, dtype: str, shape: list[int], name: str, stream: int, is_on_host: bool) -> None:
            arguments = (address, TensorLocation(is_on_host), type_named(dtype), Dims(shape), name, stream)
            if listener is not None and listener.process_debug_tensor(*arguments) is False:
                raise Error(Code.Aborted, f"the debug listener failed on tensor {name!r}")

        self._handle.set_debug_listener(None if listener is None else listen)
        self._listener = listener
        return True

    def get_debug_listener(self) -> IDebugListener | None:
        return self._listener

    def set_tensor_debug_state(self, name: str, flag: bool) -> bool:
        self._handle.set_debug_state(name, bool(flag))
        return True

    def get_debug_state(self, name: str) -> bool:
        return self._handle.debug_state(name)

    @property
    def unfused_tensors_debug_state(self) -> bool:
        return self._handle.unfused_debug_state

    @unfused_tensors_debug_state.setter
    def unfused_tensors_debug_state(self, flag: bool) -> None:
        self._handle.unfused_debug_state = bool(flag)

    def set_all_tensors_debug_state(self, flag: bool) -> bool:
        for name in self.engine._handle.debug_tensors:
            self.set_tensor_debug_state(name, flag)
        return True
