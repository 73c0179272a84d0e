"""Compiled GPU kernels and tuning choices, to carry from one build or process to the next."""

from typing import Any

from camshaft._core import execution as _native
from camshaft._errors import Error
from camshaft.network.diagnostics import ILogger, Reporter
from camshaft.network.streams import IHostMemory
from camshaft.network.values import as_bytes


class KernelCache(Reporter):
    def __init__(self, parent: Reporter) -> None:
        self._inherit_reporting(parent)
        self._handle = _native.KernelCache()

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._handle.serialize())

    def deserialize(self, blob: Any) -> bool:
        """A cache only saves time, so one that is damaged, stale or TensorRT's is passed over with a warning."""
        data = as_bytes(blob)
        try:
            self._handle.load(data)
        except Error as error:
            self.logger.log(ILogger.Severity.WARNING, f"the cache is not used: {error.message}")
            return False
        return True

    def reset(self) -> bool:
        self._handle.clear()
        return True


class ITimingCache(KernelCache):
    """A build takes the kernels and tuning choices that it finds here, and adds its own."""

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool = False) -> bool:
        """Nothing can mismatch, since each entry names its GPU."""
        self._handle.add(input_cache._handle)
        return True


class IRuntimeCache(KernelCache):
    """An engine's first context compiles the kernels that neither the engine nor this holds. This gains them all."""


def cache_handle(cache: KernelCache | None) -> _native.KernelCache | None:
    return None if cache is None else cache._handle
