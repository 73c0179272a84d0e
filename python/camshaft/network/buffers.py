"""Enough of a device to run an engine with no CUDA package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from camshaft._core import execution as _native
from camshaft._errors import Code, Error
from camshaft.network.values import address_of


class DeviceBuffer:
    """Bytes on a GPU if there is one, unless `device` says otherwise. Copies follow the work on `stream`, and wait."""

    def __init__(self, nbytes: int, device: str | None = None) -> None:
        self.nbytes, self.device = nbytes, device or _native.preferred_device()
        self._memory = _native.Memory(self.device, nbytes)

    @property
    def ptr(self) -> int:
        return self._memory.address

    def __int__(self) -> int:
        return self.ptr

    def copy_from_host(self, array: Any, stream: Any = 0) -> None:
        source = np.asarray(array, order="C")
        self._require_room(source)
        _native.copy(self.ptr, self.device, address_of(source), "cpu", source.nbytes, address_of(stream))

    def copy_to_host(self, array: NDArray[Any], stream: Any = 0) -> NDArray[Any]:
        """Fills `array`, and returns it."""
        self._require_room(array)
        return copy_to_host(array, self.ptr, stream, self.device)

    def _require_room(self, array: NDArray[Any]) -> None:
        if array.nbytes > self.nbytes or array.dtype.hasobject:
            raise Error(
                Code.InvalidArgument,
                f"expected up to {self.nbytes} bytes of numbers, got {array.nbytes} of {array.dtype}",
            )


def copy_to_host(array: NDArray[Any], address: Any, stream: Any = 0, device: str | None = None) -> NDArray[Any]:
    """Fills `array` from an address on a device, such as a debug listener gets, and returns it."""
    if not array.flags.writeable or array.dtype.hasobject:
        raise Error(Code.InvalidArgument, "expected a writable array of numbers to copy to")
    source = address_of(address), device or _native.preferred_device()
    _native.copy(address_of(array), "cpu", *source, array.nbytes, address_of(stream))
    return array


def synchronize(stream: Any = 0, device: str | None = None) -> None:
    """Waits for the work on a stream."""
    _native.synchronize(device or _native.preferred_device(), address_of(stream))
