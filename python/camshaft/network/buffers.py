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
        _native.copy(self.ptr, self.device, address_of(source), "cpu", self._size_of(source), address_of(stream))

    def copy_to_host(self, array: NDArray[Any], stream: Any = 0) -> NDArray[Any]:
        """Fills `array`, and returns it."""
        if not array.flags.writeable:
            raise Error(Code.InvalidArgument, "the array to copy to is read-only")
        _native.copy(address_of(array), "cpu", self.ptr, self.device, self._size_of(array), address_of(stream))
        return array

    def _size_of(self, array: NDArray[Any]) -> int:
        if array.nbytes > self.nbytes or array.dtype.hasobject:
            raise Error(
                Code.InvalidArgument,
                f"expected up to {self.nbytes} bytes of numbers, got {array.nbytes} of {array.dtype}",
            )
        return array.nbytes


def synchronize(stream: Any = 0, device: str | None = None) -> None:
    """Waits for the work on a stream."""
    _native.synchronize(device or _native.preferred_device(), address_of(stream))
